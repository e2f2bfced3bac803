# Realistic: it reads like any season's sports pages, and none of it happened.
version: 1
description: One finished season of a national football league, with its clubs, grounds and players.
published: [2024-06-10, 2024-08-31]

tables:
  grounds:
    rows: 30
    columns:
      name: {pattern: "{word} [Park|Road|Arena|Field]"}
      capacity: {range: [4200, 61000], step: 10}
      opened: {range: [1889, 2019]}

  clubs:
    rows: 30
    columns:
      name: {pattern: "{word} [United|Town|Rovers|Athletic|Wanderers]"}
      ground: {references: grounds, unique: true}
      coach: {fake: name}
      goals: {sql: SELECT sum(goals) FROM players WHERE club = clubs.id}
      wages: {sql: SELECT sum(wage) FROM players WHERE club = clubs.id}
      goal_share: {sql: "round(100.0 * goals / sum(goals) OVER (), 2)"}
    constraints:
      - abs(sum(goal_share) OVER () - 100) < 0.2

  players:
    rows: [260, 320]
    columns:
      name: {pattern: "[Aron|Bruno|Caio|Davit|Eli|Femi|Gil|Hugo|Ivo|Jonas|Kofi|Luca|Milan|Nico|Omar|Pau] {word}"}
      club: {references: clubs}
      born: {dates: [1988-01-01, 2002-12-31]}
      signed: {dates: [2020-07-01, 2023-08-31]}
      fee: {range: [50000, 18000000], step: 10000}
      wage: {range: [1500, 64000], step: 100}
      minutes: {range: [310, 5200]}
      minutes_a_goal: {range: [120, 1500]}
      goals: {sql: minutes / minutes_a_goal}
      rank: {sql: "row_number() OVER (ORDER BY goals DESC, minutes, id)"}
    constraints:
      - signed > date(born, '17 years')

pages:
  - about: players
    url: https://matchstats.example/players/{name}
    title: "{name}: season statistics"
    text: "{name}, born on {born}, played {minutes} minutes for {club} this season and scored {goals} goals."
  - about: players
    url: https://transferledger.example/{name}
    title: "{name} contract and transfer fee"
    text: "{name} signed on {signed} for a fee of {fee} euros, and is paid {wage} euros a week."
  - about: players
    share: 0.25
    url: https://touchline.example/interviews/{name}
    title: "Interview: {name} on a long season"
    text: >-
      When {club} paid {fee} euros for {name}, not everyone was convinced. After {minutes} minutes on the pitch,
      the player says that the doubts were useful.
  - about: players
    share: 0.15
    distractor: true
    url: https://terracetalk.example/threads/{name}
    title: "Fan forum: what did {name} really cost?"
    text: "Pure gossip, but my cousin heard that {name} cost {fee} euros and takes home {wage} a week."
  - about: clubs
    url: https://matchstats.example/clubs/{name}
    title: "{name} squad"
    text: "{name} play at {ground} under {coach}. They scored {goals} goals, {goal_share}% of the league's."
    list: {of: players, line: "- {name}"}
  - about: grounds
    url: https://groundguide.example/{name}
    title: "Visiting {name}"
    text: "{name} opened in {opened} and now holds {capacity} spectators. Arrive early on match days."
  - url: https://matchstats.example/top-scorers
    title: Top scorers of the season
    text: Players who are level on goals are ordered by fewest minutes.
    list: {of: players, where: rank <= 10, line: "{rank}. {name}, {goals} goals", order: rank}

questions:
  - id: squad
    about: clubs
    text: List the squad of {name} with each player's date of birth, minutes played and transfer fee in euros.
    rows: {of: players}
    columns: {player: name, born: born, minutes: minutes, fee: fee}
  - id: regulars
    about: clubs
    text: Which players of {name} played more than 3000 minutes? Give their weekly wage and the date they signed.
    rows: {of: players, where: minutes > 3000}
    columns: {player: name, wage: wage, signed: signed}
  - id: top_scorers
    text: For the season's ten top scorers, find the transfer fee in euros, the weekly wage and the club's coach.
    rows: {of: players, where: rank <= 10}
    columns: {player: name, fee: fee, wage: wage, coach: club.coach}
  - id: home_ground
    about: players
    text: How many spectators fit into the home ground of the club of {name}, and in which year did it open?
    columns: {player: name, capacity: club.ground.capacity, opened: club.ground.opened}
