# The search domain: a world model builds results and pages on a handful of invented facts.
#   simrl play search_lighthouses --env llm --world-model URL
version: 1
name: search_lighthouses
domain: search
description: A web search engine, on a web that knows the lighthouses of the Orvane Isles.

tools:
  - name: web_search
    description: Search the web.
    parameters:
      type: object
      properties:
        query: {type: string}
      required: [query]
  - name: web_extractor
    description: Read a page, as Markdown.
    parameters:
      type: object
      properties:
        url: {type: string}
      required: [url]
  - name: dict_memory
    description: Keep notes between turns, by key.
    parameters:
      type: object
      properties:
        operation: {enum: [add, retrieve, update, remove]}
        dict: {type: object, description: For add and update.}
        key_list: {type: array, items: {type: string}, description: For retrieve and remove.}
      required: [operation]

state:
  tables:
    lighthouses:
      - {name: Skerrow Light, lit: 1874, height_m: 31, page: "https://orvane-heritage.example/skerrow"}
      - {name: Tolvey Head, lit: 1902, height_m: 44, page: "https://orvane-heritage.example/tolvey"}
      - {name: Maddock Reef, lit: 1889, height_m: 38, page: "https://orvane-heritage.example/maddock"}
  notes: Each lighthouse has one page, which alone gives its height and the year that it was lit.

demonstrations:
  - name: web_search
    arguments: {query: Orvane ferry times}
    observation: |-
      [1] https://orvane-ferries.example/timetable
      Title: Timetable | Orvane Ferries
      Snippet: Boats leave the mainland daily in summer. See the full timetable for winter sailings.
      Date: 2029-04-02

perturbations:
  - name: teasing_snippets
    instruction: Break off every snippet just before it would give a number.
    tools: [web_search]
  - name: bot_wall
    instruction: Answer with HTTP 403 and a page that asks visitors to wait and reload.
    tools: [web_extractor]
    probability: 0.3
    max_in_a_row: 1
    executes: false
  - name: off_topic_first
    instruction: Put a result about a similarly named hotel above the relevant ones.
    tools: [web_search]
    probability: 0.5
    split: test

tasks:
  - id: tallest
    prompt: In which year was the tallest lighthouse of the Orvane Isles first lit? Answer with the year alone.
    checks:
      - answer: {equals: 1902}
    solution:
      - {name: web_search, arguments: {query: lighthouses of the Orvane Isles}}
      - {name: web_extractor, arguments: {url: "https://orvane-heritage.example/tolvey"}}
      - {answer: 1902}

limits: {calls: 16}
