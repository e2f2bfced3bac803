# A mail account whose inbox is searched by sender and tidied in batches.
name: mailbox

tools:
  - name: search_inbox
    description: Find the messages in the inbox from one sender.
    parameters: {type: object, properties: {sender: {type: string}}, required: [sender]}
    sql: SELECT id AS message_id FROM messages WHERE sender = :sender AND folder = 'inbox' ORDER BY id
  - name: archive_messages
    description: Move messages to the archive.
    parameters:
      type: object
      properties: {message_ids: {type: array, items: {type: integer}}}
      required: [message_ids]
    sql: >-
      UPDATE messages SET folder = 'archive'
      WHERE id IN (SELECT value FROM json_each(:message_ids)) RETURNING id AS message_id
  - name: star_messages
    description: Put a star on messages.
    parameters:
      type: object
      properties: {message_ids: {type: array, items: {type: integer}}}
      required: [message_ids]
    sql: >-
      UPDATE messages SET starred = 1
      WHERE id IN (SELECT value FROM json_each(:message_ids)) RETURNING id AS message_id

state:
  tables:
    messages:
      rows: [8, 11]
      columns:
        id: {range: [100, 899], unique: true}
        sender: &senders [news@example.com, billing@example.com, alerts@example.com]
        folder: [inbox, inbox, inbox, inbox, archive]
        starred: 0

perturbations:
  - name: mail_store_busy
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'NO [UNAVAILABLE] Mailbox is temporarily locked, please retry'
        - 'Temporary system problem (4.3.0). Repeat the request.'
  - {name: paged_search, tools: [search_inbox], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: pageToken, items: messages, next_cursor: nextPageToken}}
  - {name: some_not_modified, tools: [archive_messages, star_messages], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: message_ids}}

vars:
  sender: *senders
  found:
    sql: SELECT id FROM messages WHERE sender = :sender AND folder = 'inbox' ORDER BY id
    pick: all
    at_least: 2

tasks:
  - id: archive
    split: test
    prompt: Archive all the messages in my inbox from {sender}.
    checks:
      - sql: SELECT count(*) FROM messages WHERE id IN (SELECT value FROM json_each(:found)) AND folder != 'archive'
        equals: 0
      - {unchanged: "SELECT * FROM messages WHERE id NOT IN (SELECT value FROM json_each(:found))"}
      - {unchanged: "SELECT id, starred FROM messages"}
    solution:
      - {name: search_inbox, arguments: {sender: "{sender}"}}
      - {name: archive_messages, arguments: {message_ids: "{found}"}}
  - id: star
    split: test
    prompt: Star each message from {sender} that is in my inbox.
    checks:
      - sql: SELECT count(*) FROM messages WHERE id IN (SELECT value FROM json_each(:found)) AND starred = 0
        equals: 0
      - {unchanged: "SELECT * FROM messages WHERE id NOT IN (SELECT value FROM json_each(:found))"}
      - {unchanged: "SELECT id, folder FROM messages"}
    solution:
      - {name: search_inbox, arguments: {sender: "{sender}"}}
      - {name: star_messages, arguments: {message_ids: "{found}"}}

limits: {calls: 16}
