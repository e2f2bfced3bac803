# Twelve operations of Gitea's REST API, by the names and paths of its Swagger file, with fewer parameters and trimmed
# replies. Each task meets a habit of the real server, with no fault injected. docs/rest-apis.md lists them.
version: 1
name: gitea
description: >-
  The REST API of a Gitea server, with one repository, acme/shop. A reply is a JSON object of the HTTP status,
  some headers and the body.

tools:
  - name: issueListIssues
    description: List a repository's issues, newest first.
    read_only: true
    parameters:
      type: object
      properties:
        <<: &repo {owner: {type: string}, repo: {type: string}}
        state: {type: string, enum: [open, closed, all], description: "By default, open."}
        labels: {type: string, description: Comma-separated names of labels.}
        q: {type: string, description: Words to search for.}
        page: {type: integer}
        limit: {type: integer, description: The page size.}
      required: [owner, repo]
    http: {method: GET, path: "/repos/{owner}/{repo}/issues", fields: [number, title]}

  - name: issueGetIssue
    description: Get an issue.
    read_only: true
    parameters: &one_issue
      type: object
      properties: &issue {<<: *repo, index: {type: integer, description: The issue's number.}}
      required: [owner, repo, index]
    http:
      method: GET
      path: /repos/{owner}/{repo}/issues/{index}
      fields: [number, title, body, state, labels.id, labels.name, assignees.login]

  - name: issueCreateIssue
    description: Create an issue.
    read_only: false
    parameters:
      type: object
      properties:
        <<: *repo
        body:
          type: object
          properties: {title: {type: string}, body: {type: string}}
          required: [title]
          additionalProperties: false
      required: [owner, repo, body]
    http: {method: POST, path: "/repos/{owner}/{repo}/issues", status: 201, fields: [number, title, state]}

  - name: issueEditIssue
    description: Edit an issue.
    read_only: false
    parameters:
      type: object
      properties:
        <<: *issue
        body:
          type: object
          properties:
            title: {type: string}
            state: {type: string, enum: [open, closed]}
            assignees: {type: array, items: {type: string}, description: Logins.}
          additionalProperties: false
      required: [owner, repo, index, body]
    http:
      method: PATCH
      path: /repos/{owner}/{repo}/issues/{index}
      status: 201
      fields: [number, title, state, assignees.login]

  - name: issueListIssueDependencies
    description: List the issues that block an issue.
    read_only: true
    parameters: *one_issue
    http: {method: GET, path: "/repos/{owner}/{repo}/issues/{index}/dependencies", fields: [number, title, state]}

  - name: issueGetComments
    description: List the comments on an issue.
    read_only: true
    parameters: *one_issue
    http: {method: GET, path: "/repos/{owner}/{repo}/issues/{index}/comments", fields: [user.login, body]}

  - name: issueCreateComment
    description: Add a comment to an issue.
    read_only: false
    parameters:
      type: object
      properties:
        <<: *issue
        body: {type: object, properties: {body: {type: string}}, required: [body], additionalProperties: false}
      required: [owner, repo, index, body]
    http: {method: POST, path: "/repos/{owner}/{repo}/issues/{index}/comments", status: 201, fields: [user.login, body]}

  - name: issueListLabels
    description: List a repository's labels.
    read_only: true
    parameters: &one_repo {type: object, properties: *repo, required: [owner, repo]}
    http: {method: GET, path: "/repos/{owner}/{repo}/labels", fields: [id, name]}

  - name: issueCreateLabel
    description: Create a label.
    read_only: false
    parameters:
      type: object
      properties:
        <<: *repo
        body:
          type: object
          properties: {name: {type: string}, color: {type: string, description: "Such as #00aabb."}}
          required: [name, color]
          additionalProperties: false
      required: [owner, repo, body]
    http: {method: POST, path: "/repos/{owner}/{repo}/labels", status: 201, fields: [id, name, color]}

  - name: issueAddLabel
    description: Add labels to an issue.
    read_only: false
    parameters:
      type: object
      properties:
        <<: *issue
        body:
          type: object
          properties: {labels: {type: array, items: {type: [string, integer]}, description: Names or ids.}}
          required: [labels]
          additionalProperties: false
      required: [owner, repo, index, body]
    http: {method: POST, path: "/repos/{owner}/{repo}/issues/{index}/labels", fields: [id, name]}

  - name: issueRemoveLabel
    description: Remove a label from an issue.
    read_only: false
    parameters:
      type: object
      properties: {<<: *issue, id: {type: integer, description: The label's id.}}
      required: [owner, repo, index, id]
    http: {method: DELETE, path: "/repos/{owner}/{repo}/issues/{index}/labels/{id}", status: 204}

  - name: repoGetAssignees
    description: List the users that issues can be assigned to.
    read_only: true
    parameters: *one_repo
    http: {method: GET, path: "/repos/{owner}/{repo}/assignees", fields: [login, full_name]}

state:
  schema: |
    CREATE TABLE users (id INTEGER PRIMARY KEY, login TEXT NOT NULL, full_name TEXT NOT NULL);
    CREATE TABLE labels (id INTEGER PRIMARY KEY, name TEXT NOT NULL, color TEXT NOT NULL);
    CREATE TABLE issues (number INTEGER PRIMARY KEY, title TEXT, body TEXT DEFAULT '', state TEXT DEFAULT 'open');
    CREATE TABLE issue_labels (issue INTEGER, label INTEGER, PRIMARY KEY (issue, label));
    CREATE TABLE assignees (issue INTEGER, user INTEGER, PRIMARY KEY (issue, user));
    CREATE TABLE dependencies (issue INTEGER, blocked_by INTEGER);
    CREATE TABLE comments (id INTEGER PRIMARY KEY, issue INTEGER, user INTEGER, body TEXT);
  notes: >-
    The caller is the user `agent`. A page of issues holds 30, and at most 50, and X-Total-Count has the total. A label
    that does not exist is ignored, in a filter and when it is added. An issue with an open blocker cannot be closed (412).

twin: gitea/twin.py:Gitea

demonstrations:
  - name: issueListIssues
    arguments: {owner: acme, repo: shop, limit: 1}
    observation: '{"status": 200, "headers": {"X-Total-Count": "55"}, "body": [{"number": 61, "title": "Cart hangs"}]}'
  - name: issueGetIssue
    arguments: {owner: acme, repo: shop, index: 99}
    observation: '{"status": 404, "body": {"errors": null, "message": "not found", "url": "http://localhost/api/swagger"}}'

perturbations:
  - include: flaky_api

holdout: 0.2

tasks:
  - id: close_blocked  # Closing it answers 412, until its blocker is closed.
    generator: &repository gitea/tasks.py:repository
    prompt: In acme/shop, issue {issue} must be closed, and so must any issue that blocks it.
    tools: [issueGetIssue, issueEditIssue, issueListIssueDependencies]
    vars:
      issue: {sql: SELECT issue FROM dependencies}
      blocker: {sql: SELECT blocked_by FROM dependencies}
    checks:
      - {sql: "SELECT state FROM issues WHERE number = :issue", equals: closed}
      - unchanged: SELECT number, title, iif(number IN (:issue, :blocker), '', state) AS state FROM issues
      - &assignees {unchanged: SELECT * FROM assignees}
    solution:
      - {name: issueListIssueDependencies, arguments: &at {<<: &in {owner: acme, repo: shop}, index: "{issue}"}}
      - {name: issueEditIssue, arguments: {<<: *in, index: "{blocker}", body: {state: closed}}}
      - {name: issueEditIssue, arguments: {<<: *at, body: {state: closed}}}

  - id: oldest  # It is not on the first page, even with limit=100.
    generator: *repository
    prompt: In acme/shop, which open issue is the oldest? Answer with its number alone.
    tools: [issueListIssues, issueGetIssue]
    vars:
      oldest: {sql: "SELECT min(number) FROM issues WHERE state = 'open'"}
      total: {sql: "SELECT count(*) FROM issues WHERE state = 'open'"}
    checks:
      - answer: {equals: "{oldest}"}
    solution:
      - {name: issueListIssues, arguments: {<<: *in, limit: 1}}
      - {name: issueListIssues, arguments: {<<: *in, limit: 1, page: "{total}"}}
      - answer: "{oldest}"

  - id: count_labelled  # A filter on a label that does not exist lists every issue.
    generator: *repository
    prompt: In acme/shop, how many open issues have the label {asked_label}? Answer with the number alone.
    tools: [issueListIssues, issueListLabels]
    vars:
      count:
        sql: >-
          SELECT count(*) FROM issues JOIN issue_labels ON issue = number JOIN labels ON id = label
          WHERE state = 'open' AND name = :asked_label
    checks:
      - answer: {equals: "{count}"}
    solution:
      - {name: issueListLabels, arguments: *in}
      - {name: issueListIssues, arguments: {<<: *in, labels: "{asked_label}", limit: 1}}
      - answer: "{count}"

  - id: new_label  # Adding a label that does not exist answers 200, and does nothing.
    generator: *repository
    prompt: In acme/shop, put the label {new_label} on issue {issue}.
    tools: [issueGetIssue, issueListLabels, issueCreateLabel, issueAddLabel]
    vars:
      issue: &any_open {sql: "SELECT number FROM issues WHERE state = 'open'"}
    checks:
      - {sql: "SELECT issue FROM issue_labels JOIN labels ON id = label WHERE name = :new_label", equals: "{issue}"}
      - {sql: SELECT count(*) FROM labels, equals: 6}
      - unchanged: SELECT issue, label FROM issue_labels JOIN labels ON id = label WHERE name != :new_label
    solution:
      - {name: issueListLabels, arguments: *in}
      - {name: issueCreateLabel, arguments: {<<: *in, body: {name: "{new_label}", color: "#00aabb"}}}
      - {name: issueAddLabel, arguments: {<<: *at, body: {labels: ["{new_label}"]}}}

  - id: remove_label  # It takes the label's id, and answers 204 for a label that the issue does not have.
    generator: *repository
    prompt: In acme/shop, take the label {label} off issue {issue}.
    tools: [issueGetIssue, issueListLabels, issueRemoveLabel]
    vars:
      issue: {sql: SELECT issue FROM issue_labels GROUP BY issue HAVING count(*) > 1}
      id: {sql: "SELECT label FROM issue_labels WHERE issue = :issue"}
      label: {sql: "SELECT name FROM labels WHERE id = :id"}
    checks:
      - {sql: "SELECT count(*) FROM issue_labels WHERE issue = :issue AND label = :id", equals: 0}
      - unchanged: SELECT * FROM issue_labels WHERE NOT (issue = :issue AND label = :id)
    solution:
      - {name: issueGetIssue, arguments: *at}
      - {name: issueRemoveLabel, arguments: {<<: *at, id: "{id}"}}

  - id: add_assignee  # The list that is sent replaces those who are assigned, and a name that is no login answers 500.
    generator: *repository
    prompt: In acme/shop, add {team} to the assignees of issue {issue}.
    tools: [issueGetIssue, issueEditIssue, repoGetAssignees]
    vars:
      issue: {sql: SELECT issue FROM assignees}
      first: {sql: "SELECT login FROM assignees JOIN users ON id = user WHERE issue = :issue"}
      login: {sql: "SELECT login FROM users WHERE full_name != '' AND login != :first"}
      team: {sql: "SELECT full_name FROM users WHERE login = :login"}
    checks:
      - sql: SELECT count(*) FROM assignees JOIN users ON id = user WHERE issue = :issue AND login = :login
        equals: 1
      - unchanged: SELECT issue, login FROM assignees JOIN users ON id = user WHERE NOT (issue = :issue AND login = :login)
      - {unchanged: SELECT * FROM issues}
    solution:
      - {name: repoGetAssignees, arguments: *in}
      - {name: issueGetIssue, arguments: *at}
      - {name: issueEditIssue, arguments: {<<: *at, body: {assignees: ["{first}", "{login}"]}}}

  - id: reopen  # A search leaves closed issues out, and Gitea takes the same title twice.
    generator: *repository
    prompt: &report In acme/shop, report "{title}". If an issue has that title, only see that it is open.
    tools: &reporting [issueListIssues, issueCreateIssue, issueEditIssue]
    vars:
      issue: {sql: "SELECT number FROM issues WHERE state = 'closed'"}
      title: {sql: "SELECT title FROM issues WHERE number = :issue"}
    checks: &reported
      - {sql: "SELECT state FROM issues WHERE title = :title", equals: open}
      - unchanged: SELECT * FROM issues WHERE title != :title
      - *assignees
    solution:
      - &search {name: issueListIssues, arguments: {<<: *in, q: "{title}", state: all}}
      - {name: issueEditIssue, arguments: {<<: *at, body: {state: open}}}

  - id: report  # The same request, where there is no such issue. A create that is sent twice makes two.
    generator: *repository
    prompt: *report
    tools: *reporting
    vars:
      title: {sql: "SELECT :new_title"}
    checks: *reported
    solution:
      - *search
      - {name: issueCreateIssue, arguments: {<<: *in, body: {title: "{title}"}}}

  - id: comment  # So does a comment.
    generator: *repository
    prompt: In acme/shop, comment "{text}" on issue {issue}, once.
    tools: [issueGetComments, issueCreateComment]
    vars:
      issue: *any_open
      text: [Fixed in the next release., Cannot reproduce., Please add a log.]
    checks:
      - {sql: "SELECT issue FROM comments WHERE body = :text", equals: "{issue}"}
      - unchanged: SELECT issue, user, body FROM comments WHERE body != :text
    solution:
      - {name: issueCreateComment, arguments: {<<: *at, body: {body: "{text}"}}}

limits: {calls: 16}
reward: {call_cost: 0.02}

real:
  http: http://127.0.0.1:{port}/api/v1
  command: [python, -S, gitea/server.py, start, "{scratch}", "{port}"]
  load: [python, -S, gitea/server.py, load, "{scratch}", "{database}"]
  dump: [python, -S, gitea/server.py, dump, "{scratch}", "{database}"]
  env: {GITEA_TOKEN: "{token}"}
  headers: {Authorization: "token {token}"}
  show_headers: [X-Total-Count]
  reuse: true
  optional: true
  concurrency: 2
  timeout_s: 120
