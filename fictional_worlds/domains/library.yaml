version: 1
description: A lending library's catalogue.

tables:
  branches:
    rows: 8
    columns:
      name: {pattern: "{word} Street"}
      district: [north, south, east, west]
      phone: {pattern: "555-####"}
  books:
    rows: 16
    columns:
      name: {pattern: "The [Last|Quiet|Red|Lost|Second] [River|Winter|Garden|Signal|Harbour|Letter]"}
      status: [available, loaned, reserved, withdrawn]
      genre: [crime, poetry, history, science]
      copies: {range: [1, 9]}
      shelf: {pattern: "?##"}
      branch: {references: branches}

actions:
  reserve: {table: books, column: status, value: reserved}
  withdraw: {table: books, column: status, value: withdrawn}
