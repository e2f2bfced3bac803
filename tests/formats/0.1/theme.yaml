version: 1
name: orchard
description: Two farms and their trees.
published: [2031-10-01, 2031-12-31]
tables:
  farms:
    rows: 2
    columns:
      name: {pattern: "{word} Farm"}
      crop: {sql: SELECT sum(crop) FROM trees WHERE farm = farms.id}
  trees:
    rows: [4, 4]
    columns:
      name: {pattern: "{word} ##"}
      farm: {references: farms}
      kind: [apple, pear]
      planted: {dates: [2020-01-01, 2029-12-31]}
      crop: {range: [100, 999], unique: true}
    constraints: [crop > 0]
pages:
  - about: farms
    url: https://farms.example/{name}
    title: "{name}"
    text: "{name} grew {crop} in all."
    list: {of: trees, line: "- {name}", order: planted}
  - {about: trees, url: "https://trees.example/{name}", title: "{name}", text: "This {kind} bore {crop}."}
  - {about: trees, share: 0.25, distractor: true, url: "https://talk.example/{name}", title: "On {name}", text: "{crop}?"}
questions:
  - id: crops
    about: farms
    text: What did the trees of {name} bear?
    rows: {of: trees}
    columns: {tree: name, crop: crop}
    size: [2, 2]
    count: 1
