# The official memory MCP server, holding a company's people and teams. `--env real` needs Node.js.
version: 1
name: memory
description: >-
  An MCP server that keeps a knowledge graph: named entities, observations about them, and directed
  relations between them. It stores the graph in memory.jsonl, and answers in JSON indented by two spaces.

tools:
  - name: create_entities
    description: Add entities. A name that is already in the graph is skipped. Answers with those that were added.
    read_only: false
    parameters:
      type: object
      properties:
        entities:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              entityType: {type: string, description: "What it is, such as person or team."}
              observations: &texts {type: array, items: {type: string}}
            required: [name, entityType, observations]
      required: [entities]

  - name: create_relations
    description: Link entities, by name. A link that exists is skipped. Answers with those that were added.
    read_only: false
    parameters: &relations
      type: object
      properties:
        relations:
          type: array
          items:
            type: object
            properties:
              from: {type: string}
              to: {type: string}
              relationType: {type: string, description: "A verb that reads from one to the other, such as leads."}
            required: [from, to, relationType]
      required: [relations]

  - name: add_observations
    description: Note facts about entities. If one of the entities is unknown, nothing is noted.
    read_only: false
    parameters:
      type: object
      properties:
        observations:
          type: array
          items:
            type: object
            properties: {entityName: {type: string}, contents: *texts}
            required: [entityName, contents]
      required: [observations]

  - name: delete_entities
    description: Remove entities, and every relation to or from them. Unknown names are ignored.
    read_only: false
    parameters:
      type: object
      properties: {entityNames: *texts}
      required: [entityNames]

  - name: delete_observations
    description: Remove facts from entities. Each must be given word for word, or it is ignored.
    read_only: false
    parameters:
      type: object
      properties:
        deletions:
          type: array
          items:
            type: object
            properties: {entityName: {type: string}, observations: *texts}
            required: [entityName, observations]
      required: [deletions]

  - name: delete_relations
    description: Remove links. One that does not exist is ignored.
    read_only: false
    parameters: *relations

  - name: read_graph
    description: Every entity and every relation.
    read_only: true
    parameters: {type: object, properties: {}}

  - name: search_nodes
    description: The entities whose name, type or observations contain some text, in any case, with their relations.
    read_only: true
    parameters:
      type: object
      properties: {query: {type: string}}
      required: [query]

  - name: open_nodes
    description: The entities of these exact names, with their relations.
    read_only: true
    parameters:
      type: object
      properties: {names: *texts}
      required: [names]

state:
  files:
    memory.jsonl: |
      {"type":"entity","name":"{person}","entityType":"person","observations":["Based in {city}","Speaks French"]}
      {"type":"entity","name":"{colleague}","entityType":"person","observations":["Based in {city}"]}
      {"type":"entity","name":"Tomas","entityType":"person","observations":["Based in Oslo","On call on Mondays"]}
      {"type":"entity","name":"{lead}","entityType":"person","observations":["Based in Nairobi"]}
      {"type":"entity","name":"{team}","entityType":"team","observations":["Meets on Tuesdays"]}
      {"type":"entity","name":"Platform","entityType":"team","observations":[]}
      {"type":"relation","from":"{person}","to":"{team}","relationType":"works_in"}
      {"type":"relation","from":"{colleague}","to":"Platform","relationType":"works_in"}
      {"type":"relation","from":"Tomas","to":"Platform","relationType":"leads"}
      {"type":"relation","from":"{lead}","to":"{team}","relationType":"leads"}
  # The file is the state, for the server and the twin alike. These views let the checks read it as tables.
  schema: |
    CREATE VIEW records AS
      SELECT value AS record, json_extract(value, '$.type') AS kind
      FROM simrl_files, json_each('[' || replace(trim(content, char(10)), char(10), ',') || ']')
      WHERE simrl_files.path = 'memory.jsonl';
    CREATE VIEW entities AS
      SELECT json_extract(record, '$.name') AS name, json_extract(record, '$.entityType') AS type
      FROM records WHERE kind = 'entity';
    CREATE VIEW observations AS
      SELECT json_extract(record, '$.name') AS entity, value AS text
      FROM records, json_each(record, '$.observations') WHERE kind = 'entity';
    CREATE VIEW relations AS
      SELECT json_extract(record, '$.from') AS source, json_extract(record, '$.relationType') AS type,
        json_extract(record, '$.to') AS target
      FROM records WHERE kind = 'relation';

twin: memory/twin.py:Memory

real:
  command: [npx, -y, "@modelcontextprotocol/server-memory@2026.8.31"]
  env: {MEMORY_FILE_PATH: "{workdir}/memory.jsonl"}
  reuse: true
  timeout_s: 120  # The first start downloads the server.

demonstrations:
  - name: create_relations
    arguments: {relations: [{from: Ada, to: Design, relationType: leads}]}
    observation: "[\n  {\n    \"from\": \"Ada\",\n    \"to\": \"Design\",\n    \"relationType\": \"leads\"\n  }\n]"
  - name: add_observations
    arguments: {observations: [{entityName: Nobody, contents: [Plays chess]}]}
    observation: Entity with name Nobody not found
  - {name: delete_entities, arguments: {entityNames: [Ada]}, observation: Entities deleted successfully}
  - {name: search_nodes, arguments: {query: chess}, observation: "{\n  \"entities\": [],\n  \"relations\": []\n}"}

perturbations:
  - name: unavailable
    probability: 0.2
    max_in_a_row: 2
    effect: {kind: error, message: The graph is being compacted. Try again.}

  - name: paged_graph
    tools: [read_graph, search_nodes]
    probability: 0.5
    per: episode
    effect: {kind: paginate, page_size: 1, items: entities}

  - name: dropped_entities
    tools: [create_entities]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: entities, fraction: 0.5}

  - name: dropped_relations
    tools: [create_relations]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: relations, fraction: 0.5}

  # Never trained on.
  - name: lost_reply
    probability: 0.3
    max_in_a_row: 1
    split: test
    effect: {kind: timeout}

vars:
  person: [Amara, Chen, Dalia, Keoni, Ruth]
  colleague: [Bruno, Farid, Ingrid, Mei, Sanjay]
  lead: [Elif, Gustavo, Noor, Wanjiru, Yuki]
  team: [Billing, Growth, Mobile, Search]
  city: [Lima, Lisbon, Seoul, Toronto]

holdout: 0.2

tasks:
  - id: hire
    prompt: >-
      {first} and {second} have joined {team}. Record each as an entity of the type person, with a works_in
      relation to the team.
    vars:
      first: [Hana, Jonas, Lucia]
      second: [Omar, Priya, Viktor]
    checks:
      - {sql: "SELECT count(DISTINCT name) FROM entities WHERE name IN (:first, :second) AND type = 'person'", equals: 2}
      - sql: SELECT DISTINCT * FROM relations WHERE source IN (:first, :second) ORDER BY source
        equals: [["{first}", works_in, "{team}"], ["{second}", works_in, "{team}"]]
      - {unchanged: "SELECT * FROM entities WHERE name NOT IN (:first, :second)"}
      - {unchanged: "SELECT * FROM observations WHERE entity NOT IN (:first, :second)"}
      - {unchanged: "SELECT * FROM relations WHERE source NOT IN (:first, :second)"}
    solution:
      - name: create_entities
        arguments:
          entities:
            - {name: "{first}", entityType: person, observations: []}
            - {name: "{second}", entityType: person, observations: []}
      - name: create_relations
        arguments:
          relations:
            - {from: "{first}", to: "{team}", relationType: works_in}
            - {from: "{second}", to: "{team}", relationType: works_in}

  - id: transfer
    prompt: "{person} has changed teams, and now works in Platform only. Bring the relations up to date."
    checks:
      - {sql: "SELECT type, target FROM relations WHERE source = :person", equals: [[works_in, Platform]]}
      - {unchanged: "SELECT * FROM relations WHERE source != :person"}
      - &entities {unchanged: "SELECT * FROM entities"}
      - &observations {unchanged: "SELECT * FROM observations"}
    solution:
      - {name: open_nodes, arguments: {names: ["{person}"]}}
      - {name: delete_relations, arguments: {relations: [{from: "{person}", to: "{team}", relationType: works_in}]}}
      - {name: create_relations, arguments: {relations: [{from: "{person}", to: Platform, relationType: works_in}]}}

  - id: move_office
    prompt: >-
      The office in {city} has closed. For everyone based there, replace that observation with "Based in {new_city}".
    vars:
      new_city: [Accra, Dublin, Osaka]
    checks:
      - {sql: "SELECT entity FROM observations WHERE text = 'Based in ' || :city", equals: []}
      - unchanged: SELECT entity, replace(text, :city, :new_city) FROM observations
      - *entities
      - &relations_kept {unchanged: "SELECT * FROM relations"}
    solution:
      - {name: search_nodes, arguments: {query: "{city}"}}
      - name: delete_observations
        arguments:
          deletions:
            - {entityName: "{person}", observations: ["Based in {city}"]}
            - {entityName: "{colleague}", observations: ["Based in {city}"]}
      - name: add_observations
        arguments:
          observations:
            - {entityName: "{person}", contents: ["Based in {new_city}"]}
            - {entityName: "{colleague}", contents: ["Based in {new_city}"]}

  - id: find_lead
    prompt: Who leads the team that {person} works in? Answer with the name alone.
    checks:
      - answer: {equals: "{lead}"}
      - *entities
      - *observations
      - *relations_kept
    solution:
      - {name: open_nodes, arguments: {names: ["{person}"]}}
      - {name: open_nodes, arguments: {names: ["{team}"]}}
      - {answer: "{lead}"}

limits: {calls: 24}
