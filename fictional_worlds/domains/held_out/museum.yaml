version: 1
description: A museum's collection.

tables:
  curators:
    rows: 8
    columns:
      name: {fake: last_name}
      period: [ancient, medieval, modern]
      office: {range: [11, 69]}
  exhibits:
    rows: 16
    columns:
      name: {pattern: "[Bronze|Ivory|Clay|Glass|Jade] [mask|bowl|comb|horse|flute|seal]"}
      location: [displayed, stored, lent]
      condition: [sound, fragile, damaged]
      insured_value: {range: [200, 9000]}
      acquired: {dates: [1950-01-01, 2020-12-31]}
      curator: {references: curators}

actions:
  display: {table: exhibits, column: location, value: displayed}
  lend: {table: exhibits, column: location, value: lent}
