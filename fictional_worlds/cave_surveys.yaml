# Long-tail: a subject so narrow that only a few club websites cover it.
version: 1
description: The caves of a remote karst country, as its caving clubs have surveyed them.
published: [2025-01-10, 2025-11-30]

tables:
  massifs:
    rows: [34, 40]
    columns:
      name: {pattern: "{word} [Plateau|Ridge|Karst|Massif]"}
      summit: {range: [640, 2980]}
      village: {pattern: "[Upper |Lower |||]{word}"}
      surveyed: {sql: SELECT sum(length) FROM caves WHERE massif = massifs.id}

  clubs:
    rows: [40, 48]
    columns:
      name: {pattern: "{word} [Caving Club|Speleo Group|Potholers]"}
      founded: {range: [1921, 1968]}
      secretary: {fake: name}

  caves:
    rows: [235, 290]
    columns:
      name: {pattern: "{word} [Pot|Sink|Hole|Cavern|Swallet|Abyss]"}
      massif: {references: massifs}
      club: {references: clubs}
      depth: {range: [18, 610]}
      level_passage: {range: [60, 9400]}
      length: {sql: depth + level_passage}
      found: {dates: [1970-01-01, 2015-12-31]}
      days_to_survey: {range: [20, 2500]}
      mapped: {sql: "date(found, days_to_survey || ' days')"}
      beetle: {pattern: "{word} [caecus|pallidus|gracilis|profundus]"}
      rank: {sql: "row_number() OVER (ORDER BY depth DESC, id)"}
    constraints:
      - length > depth
      - mapped > found
      - depth < (SELECT summit FROM massifs WHERE id = caves.massif)

pages:
  - about: caves
    url: https://karstregister.example/entry/{name}
    title: "{name}, register entry"
    text: "{name} opens on {massif}. The survey gives {length} m of passage and a depth of {depth} m."
  - about: caves
    url: https://lampandrope.example/logs/{name}
    title: "Exploration log: {name}"
    text: >-
      Members of {club} first entered {name} on {found}. Floods and loose rock slowed the work, and the map was
      only finished on {mapped}.
  - about: caves
    share: 0.5
    url: https://troglofauna.example/sites/{name}
    title: "Fauna of {name}"
    text: "Traps set near the bottom of {name}, {depth} m down, caught the blind beetle {beetle}."
  - about: caves
    share: 0.15
    distractor: true
    url: https://ramblersdiary.example/{name}
    title: "A walk past {name}"
    text: "A man at the inn told us that {name} goes down {depth} m. We did not check, and he was fond of a story."
  - about: massifs
    url: https://karstregister.example/areas/{name}
    title: "Caves of {name}"
    text: "{name} rises to {summit} m above the village of {village}. Its caves add up to {surveyed} m."
    list: {of: caves, line: "- {name}"}
  - about: clubs
    url: https://cavingunion.example/members/{name}
    title: "{name}"
    text: "{name} has been a member since {founded}. Write to its secretary, {secretary}. It discovered these caves."
    list: {of: caves, line: "- {name}", order: found}
  - url: https://karstregister.example/deepest
    title: The deepest caves in the register
    text: The list changes whenever a survey is accepted.
    list: {of: caves, where: rank <= 8, line: "{rank}. {name}", order: rank}

questions:
  - id: area
    about: massifs
    text: List the caves of {name} with their depth and length in metres, and the date of their discovery.
    rows: {of: caves}
    columns: {cave: name, depth: depth, length: length, discovered: found}
  - id: deep_finds
    about: clubs
    text: Which caves deeper than 250 m did {name} discover? Give the village below each, and when its map was finished.
    rows: {of: caves, where: depth > 250}
    columns: {cave: name, village: massif.village, mapped: mapped}
  - id: deepest
    text: For the eight deepest caves in the register, find the depth in metres and who is secretary of the discovering club.
    rows: {of: caves, where: rank <= 8}
    columns: {cave: name, depth: depth, secretary: club.secretary}
  - id: visit
    about: caves
    text: Which village lies below the area of {name}, and who is the secretary of the club that discovered it?
    columns: {cave: name, village: massif.village, secretary: club.secretary}
