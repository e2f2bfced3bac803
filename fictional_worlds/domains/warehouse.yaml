version: 1
description: The stock of a warehouse.

tables:
  suppliers:
    rows: 8
    columns:
      name: {pattern: "{word} Ltd"}
      country: {fake: country}
      lead_days: {range: [2, 40]}
  parts:
    rows: 16
    columns:
      name: {pattern: "[hex|wing|lock|cap|brass] [bolt|nut|washer|screw|hinge|spring]"}
      state: [active, ordered, discontinued]
      zone: [A, B, C, D]
      stock: {range: [5, 400]}
      bin: {pattern: "?-##"}
      supplier: {references: suppliers}

actions:
  reorder: {table: parts, column: state, value: ordered}
  discontinue: {table: parts, column: state, value: discontinued}
