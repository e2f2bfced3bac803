# A cloud console that lists, stops and resizes virtual machines.
name: cloud_instances

tools:
  - name: running_instances
    description: Show the running instances of a project.
    parameters: {type: object, properties: {project: {type: string}}, required: [project]}
    sql: SELECT vm AS InstanceId FROM instances WHERE project = :project AND status = 'running' ORDER BY vm
  - name: stop_instances
    description: Stop the given instances.
    parameters:
      type: object
      properties: {instance_ids: {type: array, items: {type: string}}}
      required: [instance_ids]
    sql: >-
      UPDATE instances SET status = 'stopped'
      WHERE vm IN (SELECT value FROM json_each(:instance_ids)) RETURNING vm AS InstanceId, status AS State
  - name: resize_instance
    description: Change the size of one instance.
    parameters:
      type: object
      properties: {instance_id: {type: string}, size: {type: string}}
      required: [instance_id, size]
    sql: UPDATE instances SET size = :size WHERE vm = :instance_id RETURNING vm AS InstanceId, size AS Size
    reply: row

state:
  tables:
    instances:
      rows: [8, 11]
      columns:
        vm:
          choices: [i-0a1, i-1b7, i-2c4, i-3d9, i-4e2, i-5f6, i-6a8, i-7b3, i-8c5, i-9d0, i-2f8, i-5b1]
          unique: true
        project: &projects [staging, analytics, sandbox]
        status: [running, running, running, running, stopped]
        size: [small, medium]

perturbations:
  - name: control_plane
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'An error occurred (InternalFailure): the request can be safely retried'
        - 'RequestThrottled: back off and resend'
        - 'connection reset by peer'
  - {name: next_token, tools: [running_instances], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: NextToken, items: Instances, next_cursor: NextToken}}
  - {name: zone_unreachable, tools: [running_instances], probability: 0.2, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: some_still_running, tools: [stop_instances], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: instance_ids}}

vars:
  project: *projects
  up:
    sql: SELECT vm FROM instances WHERE project = :project AND status = 'running' ORDER BY vm
    pick: all
    at_least: 2

tasks:
  - id: stop_project
    split: test
    prompt: Stop everything that is running in the {project} project.
    checks:
      - sql: SELECT count(*) FROM instances WHERE vm IN (SELECT value FROM json_each(:up)) AND status != 'stopped'
        equals: 0
      - {unchanged: "SELECT * FROM instances WHERE vm NOT IN (SELECT value FROM json_each(:up))"}
      - {unchanged: "SELECT vm, size FROM instances"}
    solution:
      - {name: running_instances, arguments: {project: "{project}"}}
      - {name: stop_instances, arguments: {instance_ids: "{up}"}}
  - id: count
    split: test
    prompt: How many instances are running in project {project}? Give just the number.
    vars: {n: {sql: "SELECT count(*) FROM instances WHERE project = :project AND status = 'running'"}}
    checks:
      - answer: {equals: "{n}"}
      - {unchanged: "SELECT * FROM instances"}
    solution: [{name: running_instances, arguments: {project: "{project}"}}, {answer: "{n}"}]

limits: {calls: 16}
