# Writes in a set order, where one can succeed and do nothing, and another needs a step that no reply names.
version: 1
name: deploys
description: The deployment service of a small platform team. It answers in JSON.

tools:
  - name: get_app
    description: The build that an app runs, and whether it takes traffic.
    parameters: &app {type: object, properties: {app: {type: string}}, required: [app]}
    sql: SELECT build, traffic FROM apps WHERE name = :app

  - name: deploy
    description: Put a build on an app. That stops its traffic.
    parameters:
      type: object
      properties: {app: {type: string}, build: {type: integer}}
      required: [app, build]
    sql: UPDATE apps SET build = :build, traffic = 'stopped' WHERE name = :app RETURNING 'deployed' AS status

  - name: resume
    description: Let an app take traffic again.
    parameters: *app
    sql: UPDATE apps SET traffic = 'flowing' WHERE name = :app RETURNING traffic

  - name: unlock
    description: Release a lock that an earlier job left on an app.
    parameters: *app
    sql: UPDATE apps SET locked = 0 WHERE name = :app RETURNING 'unlocked' AS status

state:
  tables:
    apps:
      rows: 4
      columns:
        name: {choices: [api, web, worker, cron, admin, docs], unique: true}
        build: {range: [10, 39]}
        traffic: [flowing, stopped]
        locked: [0, 0, 1]

perturbations:
  - name: stale_lock
    tools: [deploy]
    when: "(SELECT locked FROM apps WHERE name = :app)"
    effect: {kind: error, message: "423 Locked by another job"}
    recovery: [{name: unlock, arguments: {app: "{args.app}"}}, retry]
  - {name: ghost, tools: [deploy], probability: 0.3, max_in_a_row: 2, effect: {kind: silent_failure}}
  - {name: busy, tools: [resume], probability: 0.25, lasts: {calls: 2}, effect: {kind: error, message: 503 Busy}}

vars:
  app: {sql: SELECT name FROM apps}
  build: {range: [40, 79]}

holdout: 0.2

tasks:
  - id: release
    prompt: Release build {build} of {app}.
    checks:
      - {sql: "SELECT build FROM apps WHERE name = :app AND traffic = 'flowing'", equals: "{build}"}
      - {unchanged: "SELECT * FROM apps WHERE name != :app"}
    solution:
      - {name: deploy, arguments: {app: "{app}", build: "{build}"}}
      - {name: resume, arguments: {app: "{app}"}}
      - {answer: Released.}

limits: {calls: 16}
