# The web domain: a world model plays a browser, with actions in the style of BrowserGym.
#   simrl play web_shop --env llm --world-model URL
# Or a real Chromium shows the shop, through Playwright's MCP server. That needs Node.js too.
#   simrl play web_shop --env real --condition clean
version: 1
name: web_shop
domain: web
description: A browser, and the stationery shop at https://shop.example, where the user is signed in.

tools:
  - name: goto
    description: Open a URL.
    parameters:
      type: object
      properties:
        url: {type: string}
      required: [url]
  - name: click
    description: Click an element.
    parameters:
      type: object
      properties:
        bid: {type: string}
      required: [bid]
  - name: fill
    description: Replace the text of a field.
    parameters:
      type: object
      properties:
        bid: {type: string}
        value: {type: string}
      required: [bid, value]
  - name: go_back
    description: Return to the page before.

state:
  schema: CREATE TABLE cart (product_id INTEGER PRIMARY KEY, quantity INTEGER NOT NULL)
  tables:
    products:
      - {id: 1, name: Dotted notebook, price: 7.5, in_stock: 12}
      - {id: 2, name: Lined notebook, price: 4.0, in_stock: 0}
      - {id: 3, name: Plain notebook, price: 5.25, in_stock: 30}
  notes: >-
    The front page links to every product and to the cart.
    Only a product's own page tells of its stock, and it has a quantity field and an "Add to cart" button.

real:
  command: [python, web_shop/browser.py, "{database}", npx, -y, "@playwright/mcp@0.0.86"]
  files: [web_shop/route.js]
  reuse: true
  reset: restart
  error_pattern: "Error: "
  concurrency: 2
  timeout_s: 120  # The first start downloads the server.
  optional: true

demonstrations:
  - name: goto
    arguments: {url: "https://shop.example/help"}
    observation: |-
      URL: https://shop.example/help
      [1] RootWebArea 'Help'
        [2] link 'Home'
        [3] heading 'How can we help?'
        [4] searchbox 'Search help' value=''

perturbations:
  - name: newsletter
    instruction: Cover the page with a newsletter dialog, which stays until its close button is clicked.
    tools: [goto]
    probability: 0.5
  - name: dead_click
    instruction: Show the same page again, as if the click had never happened.
    tools: [click]
    probability: 0.2
    max_in_a_row: 1
    executes: false
  - name: still_loading
    instruction: Show only the page's header and a progress bar.
    probability: 0.2
    max_in_a_row: 1
    split: test

vars:
  quantity: [2, 3, 4]

tasks:
  - id: cart
    prompt: At https://shop.example, put {quantity} of the cheapest notebook that is in stock in the cart.
    checks:
      - {sql: "SELECT product_id, quantity FROM cart", equals: [[3, "{quantity}"]]}

limits: {calls: 20}
