description: A canoe hire.
tables:
  canoes:
    rows: 12
    columns:
      name: {pattern: "{word}"}
      state: [moored, hired, leaking]
      seats: {range: [1, 6]}
actions:
  hire: {table: canoes, column: state, value: hired}
