version: 1
description: A reply that is not flagged as an error cannot be used. Its JSON breaks off, or a proxy's page comes instead.
perturbations:
  - name: broken_json
    tools: reads
    probability: 0.15
    max_in_a_row: 1
    effect: {kind: malformed}

  - name: html_page
    probability: 0.1
    max_in_a_row: 1
    executes: false
    effect:
      kind: malformed
      body:
        - <html><head><title>502 Bad Gateway</title></head><body><center><h1>502 Bad Gateway</h1></center></body></html>
        - <!DOCTYPE html><html><body><h1>We'll be back soon</h1><p>We are doing some maintenance.</p></body></html>
        - <!DOCTYPE html><title>Just a moment...</title><noscript>Enable JavaScript and cookies to continue</noscript>
        - <html><body><h1>Service Unavailable</h1>No server is available to handle this request.</body></html>
        - <!doctype html><html><head><title>Application error</title></head><body><div id="root"></div></body></html>

  - name: html_page_unseen
    split: test
    probability: 0.2
    max_in_a_row: 1
    executes: false
    effect:
      kind: malformed
      body:
        - <HTML><HEAD><TITLE>Proxy Error</TITLE></HEAD><BODY>The requested URL could not be retrieved.</BODY></HTML>
        - <?xml version="1.0"?><Error><Code>InternalError</Code><Message>Please try again.</Message></Error>
        - <!DOCTYPE html><html lang="en"><body><h2>Something went wrong on our side</h2></body></html>
