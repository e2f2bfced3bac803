version: 1
description: A sales team's leads.

tables:
  reps:
    rows: 8
    columns:
      name: {fake: last_name}
      territory: [coast, inland, islands]
      target: {range: [20, 90]}
  leads:
    rows: 16
    columns:
      name: {pattern: "{word} [Group|Inc|Partners]"}
      stage: [new, qualified, won, dropped]
      source: [web, referral, fair]
      seats: {range: [2, 200]}
      phone: {pattern: "555-####"}
      rep: {references: reps}

actions:
  qualify: {table: leads, column: stage, value: qualified}
  drop: {table: leads, column: stage, value: dropped}
