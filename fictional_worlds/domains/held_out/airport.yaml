version: 1
description: An airport's departures.

tables:
  airlines:
    rows: 8
    columns:
      name: {pattern: "{word} Air"}
      desk: {range: [1, 90]}
      base: {fake: city}
  flights:
    rows: 16
    columns:
      name: {pattern: "??###"}
      phase: [scheduled, boarding, delayed, grounded]
      terminal: [T1, T2, T3]
      passengers: {range: [40, 280]}
      gate: {pattern: "?##"}
      airline: {references: airlines}

actions:
  delay: {table: flights, column: phase, value: delayed}
  ground: {table: flights, column: phase, value: grounded}
