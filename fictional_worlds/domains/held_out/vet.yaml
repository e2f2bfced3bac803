version: 1
description: A veterinary practice.

tables:
  vets:
    rows: 8
    columns:
      name: {fake: last_name}
      surgery: {pattern: "Room ?"}
      bleep: {range: [300, 799]}
  patients:
    rows: 16
    columns:
      name: {pattern: "{word}"}
      care: [waiting, admitted, discharged]
      species: [cat, dog, rabbit, parrot]
      dose_mg: {range: [5, 80]}
      born: {dates: [2014-01-01, 2025-12-31]}
      vet: {references: vets}

actions:
  admit: {table: patients, column: care, value: admitted}
  discharge: {table: patients, column: care, value: discharged}
