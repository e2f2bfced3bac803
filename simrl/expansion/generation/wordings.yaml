# The wordings of generated scenarios. Only held-out domains use those under `held_out`.
# A $name is filled in by the generator, and a {name} by the scenario.

tools:
  get:
    train: [Get one $noun by its $key., Returns all fields of a $noun., Show the details of a $noun., Read a $noun record.]
    held_out: [Everything that is on file for one $noun., Retrieve a single $noun.]
  find:
    train: [Find a $noun by its $field., Search the $plural for an exact $field., Gives the id of the $noun with this $field.]
    held_out: [Resolve a $field to its $noun., Look a $noun up when only its $field is known.]
  list:
    train: [List the $plural that have this $field., Returns the $plural with a given $field., Filter the $plural by $field., Get the $plural of a $field., Show a $field's $plural., Find the $plural in one $field.]
    held_out: [Enumerate the $plural under one $field., Which $plural belong to a $field.]
  set:
    train: [Set the $field of a $noun., Change a $noun's $field., Gives one $noun a new $field.]
    held_out: [Overwrite the $field that is stored for a $noun., Record another $field for a $noun.]
  set many:
    train: [Set the $field of several $plural., Change the $field of $plural in bulk., Gives each of these $plural a new $field.]
    held_out: [Overwrite the $field for a batch of $plural., Record one $field for all the listed $plural.]
  update:
    train: [Update a $noun. Fields that are left out stay as they are., Change some fields of a $noun., Edit a $noun.]
    held_out: [Patch a $noun with the values that are given., Save changes to one $noun.]
  act:
    train: [$verb a $noun., "$verb one $noun, by $key.", Marks a $noun as $value.]
    held_out: [Use this to $verb a single $noun., Puts a $noun in the state $value.]
  act many:
    train: [$verb several $plural., $verb $plural., $verb the given $plural., "$verb $plural by their ${key}s.", Marks $plural as $value.]
    held_out: [Use this to $verb a batch of $plural., Puts the listed $plural in the state $value.]
  assign:
    train: [Give a $noun another $field., Assign a $noun to a $field., Moves a $noun to the $field that is given.]
    held_out: [Attach a $noun to a different $field., Hand one $noun over to a $field.]
  assign many:
    train: [Give several $plural another $field., Assign $plural to a $field., Moves $plural to another $field.]
    held_out: [Attach a batch of $plural to a different $field., Hand the listed $plural over to a $field.]
  increase:
    train: [Add to the $field of a $noun., Increase a $noun's $field by some amount., Raises the $field of one $noun.]
    held_out: [Top up the $field that a $noun has., Count a $noun's $field up.]
  delete:
    train: [Delete a $noun., Removes one $noun for good., Erase a $noun by its $key.]
    held_out: [Take a $noun off the records., Purge a single $noun.]
  delete many:
    train: [Delete several $plural., Delete $plural., Removes $plural for good., "Erase $plural by their ${key}s."]
    held_out: [Take a batch of $plural off the records., Purge the listed $plural.]
  create:
    train: [Create a $noun., Adds a new $noun and returns its id., Register a new $noun.]
    held_out: [Put one more $noun on file., Open a record for a $noun.]
  count:
    train: [How many $plural there are in all., Returns the total number of $plural.]
    held_out: [The size of the whole collection of $plural.]
  renew:
    train: [Get a new access token., Renews the session when it has expired., Sign in again.]
    held_out: [Replace credentials that are no longer accepted.]

phrases:
  by id:
    train: [$noun $key, the $noun with id $key, $noun $key, "$noun #$key"]
    held_out: [the $noun filed under $key, the $noun whose id is $key]
  by key:
    train: [$key, $key, $noun $key, the $key $noun, the $noun "$key"]
    held_out: ["the $noun listed as '$key'", "$key, the $noun,"]
  by name:
    train: ['the $noun "$name"', the $noun named $name, the $noun called "$name", the $noun with the $field "$name"]
    held_out: [the $noun known as "$name", "the $noun listed as '$name'"]
  by category:
    train:
      - every $noun whose $field is {group}
      - all $plural with the $field {group}
      - each $noun that has $field "{group}"
      - all {group} $plural
      - every {group} $noun
      - the $plural that are {group}
      - all our $plural in the {group} $field
      - everything in the {group} $field
      - the $plural of the {group} $field
    held_out: ["any $noun that shows {group} as its $field", "the $plural filed under the $field '{group}'"]
  by parent:
    train: [every $noun of $parent, all $plural that belong to $parent, all the $plural for $parent, each $noun from $parent, the $plural of $parent]
    held_out: [whichever $plural are attached to $parent]
  max:
    train: [highest, largest, most]
    held_out: [greatest]
  min:
    train: [lowest, smallest, least]
    held_out: [minimum]
  answer:
    train: [Answer with the $what alone., Reply with just the $what., The $what only., "Give only the $what, and no other words."]
    held_out: [Say nothing but the $what., The bare $what is all that I want back.]

requests:
  set:
    train: ["Set the $field of $target to {value}.", "Change the $field of $target to {value}.", 'For $target, the $field should be "{value}".']
    held_out: ["Make {value} the $field of $target.", "We got the $field of $target wrong: it has to read {value}."]
  set category:
    train: ["Mark $target as {value}.", "Switch the $field of $target to {value}.", "Give $target the {value} $field."]
    held_out: ["From now on, treat $target as {value}."]
  copy:
    train: [Give $target the same $field as $other., Copy the $field of $other to $target.]
    held_out: ["Whatever $field is on file for $other, $target should have it too."]
  act:
    train: [$verb $target., $verb $target., "Can you $verb $target?", $verb $target now., We have to $verb $target., Mark $target as $value.]
    held_out: [It is time to $verb $target., "Would you mind going in to $verb $target?"]
  assign:
    train: [Assign $target to $parent., Move $target to $parent., Give $target to $parent., Put $target under $parent.]
    held_out: ["From today, $parent is to have $target.", Hand $target over to $parent.]
  increase:
    train: ["Add {amount} to the $field of $target.", "Increase the $field of $target by {amount}.", "Raise the $field of $target by {amount}."]
    held_out: ["The $field of $target goes up by {amount}. Record that.", "Put {amount} more on the $field of $target."]
  delete:
    train: [Delete $target., Remove $target., Erase $target for good.]
    held_out: [Get rid of $target., Take $target off the records.]
  create:
    train: ['Create a $noun named "{name}" with the $field {value}.', 'Add a new $noun, "{name}". Its $field is {value}.']
    held_out: ["Put a $noun on file as '{name}', with {value} for its $field."]
  ask:
    train: ["What is the $field of $target?", Tell me the $field of $target., Look up the $field of $target.]
    held_out: ["Which $field do we have for $target?", I cannot remember the $field of $target.]
  ask parent:
    train: ["What is the $field of the $link of $target?", "Find the $link of $target. What is its $field?"]
    held_out: ["Take $target, and see which $link it has. I need that one's $field."]
  count:
    train: [Count $target., "If you count $target, how many are there?"]
    held_out: [Tally up $target.]
  extreme:
    train: ["What is the $most $field among $target?", Look at $target. Tell me the $most $field.]
    held_out: ["Go over $target, and report the $most $field that you see."]
  which:
    train: ["Among $target, which has the $most $field?", "Look at $target. Which one has the $most $field?"]
    held_out: ["Go over $target, and pick the one with the $most $field."]

# status|code|text, which one of the formats puts together. No text has a double quote, since a format may be JSON.
errors:
  formats:
    train:
      - $text
      - $status $text
      - "Error: $text"
      - "HTTP $status: $text"
      - "$CODE: $text"
      - '{"error": "$text"}'
      - '{"error": "$code", "message": "$text"}'
      - '{"ok": false, "status": $status, "detail": "$text"}'
      - '{"error": {"code": $status, "type": "$code", "message": "$text"}}'
      - "Tool call failed ($code). $text"
      - '{"success": false, "reason": "$text"}'
      - "[$status] $code - $text"
    held_out:
      - '{"errors": [{"status": "$status", "title": "$text"}]}'
      - "ApiException(status=$status): $text"
      - '<fault code="$CODE">$text</fault>'
      - "!! $text ($code/$status)"
  passing:
    train:
      - 500|internal_error|Internal server error.
      - 502|bad_gateway|Bad gateway.
      - 503|unavailable|The service is temporarily unavailable. Try again.
      - 503|overloaded|Too many jobs are running right now.
      - 500|db_locked|The database is locked.
      - 500|deadlock|A deadlock was detected, and nothing was changed.
      - 502|connection_reset|The connection was reset by the peer.
      - 503|restarting|The server is restarting. Please retry.
      - 500|unknown|Something went wrong.
      - 503|no_backend|No backend could take the request.
      - 409|busy|The record is busy. Repeat the request.
      - 500|io_error|A read from the disk failed.
      - 502|dns|The name of the upstream host did not resolve.
      - 503|pool_exhausted|There is no free connection in the pool.
      - 500|worker_crashed|The worker exited unexpectedly.
    held_out:
      - 503|leader_election|The cluster is choosing a new leader.
      - 500|hiccup|We hit a snag. Another attempt usually works.
      - 502|proxy_fault|The proxy got an invalid answer.
      - 503|shedding|This request was dropped to reduce load.
      - 500|serialization|The transaction could not be serialized.
  throttled:
    train:
      - 429|rate_limited|Too many requests. Retry after {retry_after} seconds.
      - 429|throttled|Slow down, and wait {retry_after} s.
      - 429|quota|The quota is used up. It resets in {retry_after} seconds.
      - 503|maintenance|Down for maintenance for {retry_after} more seconds.
      - 429|burst_limit|Rate limit exceeded. Try again in {retry_after}s.
    held_out:
      - 429|cooldown|This client is on a cooldown of {retry_after} seconds.
      - 503|paused|Intake is paused. Come back when {retry_after} seconds have passed.
  dead_end:
    train:
      - 410|gone|This API was shut down for good.
      - 403|suspended|This account is suspended.
      - 403|forbidden|You do not have permission to do this.
      - 402|unpaid|The subscription has ended. Do not retry.
      - 501|removed|This operation is no longer supported.
      - 403|disabled|An administrator has permanently disabled this integration.
    held_out:
      - 451|blocked|Access is barred in your region, and will stay so.
      - 403|revoked|The licence for this workspace was withdrawn.
  expired_token:
    train:
      - 401|token_expired|The access token has expired.
      - 401|unauthorized|Your session has ended. Sign in again.
      - 401|invalid_token|The token is no longer valid. Refresh it.
    held_out:
      - 401|stale_credentials|These credentials are too old to be accepted.
  conflict:
    train:
      - 409|conflict|Someone else changed this record. Read it again first.
      - 412|stale_version|Your copy is out of date. Fetch the latest one.
    held_out:
      - 409|edited_meanwhile|There are edits that you have not seen. Look at them before you write.
  lost_reply:
    train:
      - 504|timeout|The request timed out.
      - 504|deadline_exceeded|No response came within 30 seconds.
      - 504|gateway_timeout|Gateway timeout. The outcome is unknown.
    held_out:
      - 524|no_answer|The origin took too long, and may still have acted.
