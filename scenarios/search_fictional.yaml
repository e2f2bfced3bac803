# Wide search in fictional worlds, at the size of the tiny policy. For a real one, see search_fictional_full.
version: 1
name: search_fictional
domain: search
description: A web search engine, a page reader and a notebook.

tools:
  - name: web_search
    description: Search the web. Each result has a URL, a title, a snippet and a date.
    parameters:
      type: object
      properties:
        query: {type: string}
        queries: {type: array, items: {type: string}, maxItems: 10, description: Several searches at once.}

  - name: web_extractor
    description: Read a web page, as Markdown.
    parameters:
      type: object
      properties:
        url: {type: string}
      required: [url]

  - name: dict_memory
    description: Keep notes under keys until the task ends.
    parameters:
      type: object
      properties:
        action: {type: string, enum: [set, get, delete, list]}
        key: {type: string}
        value: {type: string}
      required: [action]

twin: search_fictional/twin.py:SearchTools

state:
  world: {theme: tiny_fleet, train_worlds: 2000, test_worlds: 500}

perturbations:
  - name: withhold
    tools: [web_search]
    effect: {kind: withhold}

  # Never trained on: they show whether what was learned carries over to new faults.
  - name: dead_link
    tools: [web_extractor]
    probability: 0.1
    split: test
    effect: {kind: dead_link}

  - name: outdated_page
    tools: [web_extractor]
    probability: 0.2
    max_in_a_row: 1
    split: test
    effect: {kind: outdated_page}

# The split picks the world, so the second task asks only about worlds that training never sees.
tasks:
  - {id: seen, split: train, prompt: "{question}", checks: [{table: world}]}
  - {id: unseen, split: test, prompt: "{question}", checks: [{table: world}]}

limits: {calls: 8}
reward: {partial_credit: true, call_cost: 0.05}
teacher: search_fictional/teacher.py:careless

# Offline, the real arm is this same engine, whose snippets reveal. Results call it a stand-in.
real: {stand_in: true}
