# Private: what only a company's own staff could look up.
version: 1
description: The intranet of a mid-sized engineering firm, with its teams, people and projects.
published: [2027-02-01, 2027-05-31]

tables:
  teams:
    rows: [28, 34]
    columns:
      name: {pattern: "Team {word}"}
      room: {pattern: "?-###", unique: true}
      cost_centre: {range: [41000, 48999], unique: true}
      headcount: {sql: SELECT count(*) FROM people WHERE team = teams.id}
      budget: {sql: SELECT sum(budget) FROM projects WHERE team = teams.id}

  people:
    rows: [160, 200]
    columns:
      name: {pattern: "[Ada|Bram|Chen|Dara|Emil|Farah|Goran|Hana|Ines|Jomo|Kiran|Lena|Mateo|Noor|Olu|Priya] {word}"}
      team: {references: teams}
      extension: {range: [2100, 8999], unique: true}
      joined: {dates: [2012-01-09, 2023-12-15]}

  projects:
    rows: [125, 170]
    columns:
      name: {pattern: "Project {word}"}
      owner: {references: people}
      team: {references: teams}
      customer: {pattern: "{word} [Rail|Energy|Water|Shipping|Foods]"}
      budget: {range: [40000, 2400000], step: 500}
      used: {range: [0.2, 0.98], step: 0.01}
      spent: {sql: CAST(round(budget * used) AS INTEGER)}
      remaining: {sql: budget - spent}
      started: {dates: [2024-01-08, 2026-11-30]}
      days: {range: [560, 1400]}
      due: {sql: "date('2026-01-01', days || ' days')"}
    constraints:
      - spent + remaining = budget
      - due > started
      - started > (SELECT joined FROM people WHERE id = projects.owner)

pages:
  - about: people
    url: https://directory.intranet.example/{name}
    title: "{name} in the staff directory"
    text: "{name} works in {team} and answers on extension {extension}."
  - about: people
    url: https://people.intranet.example/records/{name}
    title: "Service record of {name}"
    text: "{name} joined the firm on {joined}. Ask the people office about anything that looks wrong here."
  - about: teams
    url: https://wiki.intranet.example/teams/{name}
    title: "{name} home page"
    text: "{name} sits in room {room} and has {headcount} members."
    list: {of: people, line: "- {name}"}
  - about: teams
    url: https://finance.intranet.example/teams/{name}
    title: "Portfolio of {name}"
    text: "{name} books to cost centre {cost_centre}. It funds these projects, with {budget} euros in all."
    list: {of: projects, line: "- {name}", order: budget DESC}
  - about: projects
    url: https://wiki.intranet.example/projects/{name}
    title: "{name} charter"
    text: "{name} is for our customer {customer}, and is owned by {owner}. Work began on {started} and is due on {due}."
  - about: projects
    url: https://finance.intranet.example/projects/{name}
    title: "{name} budget statement"
    text: "Of the {budget} euros granted to {name}, {spent} are spent and {remaining} remain."
  - about: projects
    share: 0.3
    url: https://news.intranet.example/{name}
    title: "Staff news: an update on {name}"
    text: "At the monthly meeting, {owner} said that {name} is on course for {due} and has {remaining} euros in hand."
  - about: projects
    share: 0.2
    distractor: true
    url: https://wiki.intranet.example/drafts/{name}
    title: "Withdrawn proposal for {name}"
    text: "This draft was never approved. It asked for {budget} euros for {name}, with a deadline of {due}."

questions:
  - id: roster
    about: teams
    text: List the members of {name} with their phone extension and the date on which they joined.
    rows: {of: people}
    columns: {person: name, extension: extension, joined: joined}
  - id: portfolio
    about: teams
    text: For each project that {name} funds, find the customer, the due date and the euros that remain.
    rows: {of: projects}
    columns: {project: name, customer: customer, due: due, remaining: remaining}
  - id: colleagues
    about: projects
    text: Who is in the team of the owner of {name}? Give each person's extension.
    through: owner.team
    rows: {of: people}
    columns: {person: name, extension: extension}
  - id: find_the_owner
    about: projects
    text: In which room, and on which extension, can I reach the owner of {name}?
    columns: {project: name, room: owner.team.room, extension: owner.extension}
