# A shared drive whose files can be listed, moved and put in the trash.
name: shared_drive

tools:
  - name: ls
    description: List the files in a folder.
    parameters: {type: object, properties: {folder: {type: string}}, required: [folder]}
    sql: SELECT name FROM documents WHERE folder = :folder AND trashed = 0 ORDER BY name
  - name: move_files
    description: Move files, by name, to another folder.
    parameters:
      type: object
      properties: {names: {type: array, items: {type: string}}, destination: {type: string}}
      required: [names, destination]
    sql: >-
      UPDATE documents SET folder = :destination
      WHERE name IN (SELECT value FROM json_each(:names)) RETURNING name, folder
  - name: trash_files
    description: Put files, by name, in the trash.
    parameters: {type: object, properties: {names: {type: array, items: {type: string}}}, required: [names]}
    sql: UPDATE documents SET trashed = 1 WHERE name IN (SELECT value FROM json_each(:names)) RETURNING name

state:
  tables:
    documents:
      rows: [8, 11]
      columns:
        name:
          choices: [a.txt, cv.pdf, map.png, plan.md, logo.svg, q1.csv, q2.csv, memo.doc, todo.txt, scan.pdf, faq.md]
          unique: true
        folder: &folders [Drafts, Downloads, Scratch]
        trashed: 0

perturbations:
  - name: sync_busy
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'EAGAIN: resource temporarily unavailable'
        - 'sync in progress, operation not applied - retry'
  - {name: paged_listing, tools: [ls], probability: 0.6, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: marker, items: entries, next_cursor: next_marker}}
  - {name: listing_cut, tools: [ls], probability: 0.2, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: some_files_busy, tools: [move_files, trash_files], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: names}}

vars:
  folder: *folders
  inside: {sql: "SELECT name FROM documents WHERE folder = :folder ORDER BY name", pick: all, at_least: 2}

tasks:
  - id: move
    split: test
    prompt: Move all the files in {folder} to the folder {target}.
    vars: {target: [Backup, Shared, Reports]}
    checks:
      - sql: SELECT count(*) FROM documents WHERE name IN (SELECT value FROM json_each(:inside)) AND folder != :target
        equals: 0
      - {unchanged: "SELECT * FROM documents WHERE name NOT IN (SELECT value FROM json_each(:inside))"}
      - {unchanged: "SELECT name, trashed FROM documents"}
    solution:
      - {name: ls, arguments: {folder: "{folder}"}}
      - {name: move_files, arguments: {names: "{inside}", destination: "{target}"}}
  - id: clear
    split: test
    prompt: Put every file in the {folder} folder in the trash.
    checks:
      - sql: SELECT count(*) FROM documents WHERE name IN (SELECT value FROM json_each(:inside)) AND trashed = 0
        equals: 0
      - {unchanged: "SELECT * FROM documents WHERE name NOT IN (SELECT value FROM json_each(:inside))"}
      - {unchanged: "SELECT name, folder FROM documents"}
    solution: [{name: ls, arguments: {folder: "{folder}"}}, {name: trash_files, arguments: {names: "{inside}"}}]

limits: {calls: 16}
