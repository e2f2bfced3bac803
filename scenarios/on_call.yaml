# Questions that take a chain of reads, over a directory that garbles replies and goes down.
version: 1
name: on_call
description: A company's service directory and on-call rota. It answers in JSON.

tools:
  - name: get_service
    description: The team that owns a service.
    parameters: {type: object, properties: {name: {type: string}}, required: [name]}
    sql: SELECT team FROM services WHERE name = :name

  - name: get_rota
    description: The badge number of whoever is on call for a team.
    parameters: {type: object, properties: {team: {type: string}}, required: [team]}
    sql: SELECT badge FROM people WHERE team = :team

  - name: get_person
    description: The pager number that goes with a badge.
    parameters: {type: object, properties: {badge: {type: integer}}, required: [badge]}
    sql: SELECT pager FROM people WHERE badge = :badge

state:
  tables:
    services:
      rows: 4
      columns:
        name: {choices: [billing, search, mail, login, uploads, maps, chat, reports], unique: true}
        team: &teams [amber, cobalt, jade, ruby, slate]
    people:
      rows: 5
      columns:
        team: {choices: *teams, unique: true}
        badge: {range: [10, 49], unique: true}
        pager: {range: [500, 539], unique: true}

perturbations:
  - {name: cut_short, probability: 0.2, max_in_a_row: 2, effect: {kind: malformed}}
  - name: proxy_page
    probability: 0.1
    max_in_a_row: 2
    effect: {kind: malformed, body: "<html><h1>502 Bad Gateway</h1></html>"}
  - name: outage
    probability: 0.3
    per: episode
    lasts: {seconds: 60}
    effect: {kind: error, message: 503 Service Unavailable}

vars:
  service: {sql: SELECT name FROM services}
  team: {sql: "SELECT team FROM services WHERE name = :service"}
  badge: {sql: "SELECT badge FROM people WHERE team = :team"}
  pager: {sql: "SELECT pager FROM people WHERE badge = :badge"}

holdout: 0.2

tasks:
  - id: badge
    prompt: Who is on call for {service}? Answer with the badge number alone.
    checks: [{answer: {equals: "{badge}"}}]
    solution:
      - &owner {name: get_service, arguments: {name: "{service}"}}
      - &rota {name: get_rota, arguments: {team: "{team}"}}
      - {answer: "{badge}"}

  - id: pager
    prompt: Which pager do I ring when {service} is down? Answer with the number alone.
    checks: [{answer: {equals: "{pager}"}}]
    solution:
      - *owner
      - *rota
      - {name: get_person, arguments: {badge: "{badge}"}}
      - {answer: "{pager}"}

limits: {calls: 14}
reward: {call_cost: 0.02}
