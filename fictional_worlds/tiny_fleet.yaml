# Small enough for the tiny policy: every name and value is one word from a short list, dealt anew in each world.
version: 1
description: A few fishing ports and the boats that sail from them.
published: [2030-01-01, 2030-01-01]

tables:
  ports:
    rows: 4
    columns:
      name: [oslo, cork, riga, bari, vigo, kiel, faro, brest, turku, varna, cadiz, genoa, malmo, split, leith, narvik]
  boats:
    rows: 9
    columns:
      name: [otter, heron, raven, tiger, bison, koala, lemur, zebra, camel, gecko, panda, moose,
             viper, dingo, hyena, llama, falcon, badger, walrus, jackal, puffin, osprey, marten, cougar]
      port: {references: ports}
      crew: {range: [20, 39]}
      hull: [amber, azure, black, brown, coral, green, ivory, khaki, lilac, ochre, olive, white]

pages:
  - about: boats
    url: https://boats.example/{name}
    title: "{name}"
    text: "{name} {crew} {hull}, from {port}"

questions:
  - id: crews
    about: ports
    text: List the boats from {name} with their crew and hull.
    rows: {of: boats}
    columns: {boat: name, crew: crew, hull: hull}
    size: [2, 3]
    count: 4
