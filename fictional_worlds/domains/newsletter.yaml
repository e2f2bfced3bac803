version: 1
description: The subscribers of a newsletter.

tables:
  lists:
    rows: 8
    columns:
      name: {pattern: "[Weekly|Monthly|Daily] [digest|deals|recipes|notes|tips]"}
      editor: {fake: first_name}
      issue: {range: [3, 120]}
  subscribers:
    rows: 16
    columns:
      name: {fake: last_name}
      status: [active, paused, unsubscribed]
      language: [en, de, fr, pt]
      points: {range: [0, 300]}
      joined: {dates: [2026-01-05, 2026-12-20]}
      list: {references: lists}

actions:
  pause: {table: subscribers, column: status, value: paused}
  unsubscribe: {table: subscribers, column: status, value: unsubscribed}
