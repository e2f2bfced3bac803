version: 1
description: The moderation queue of a forum.

tables:
  members:
    rows: 8
    columns:
      name: {pattern: "[quiet|lucky|old|tiny]_[fox|owl|crab|moth|yak]"}
      rank: [new, regular, trusted]
      karma: {range: [0, 900]}
  posts:
    rows: 16
    columns:
      name: {pattern: "[Help with|Thoughts on|Selling|Review of] [tents|ovens|bikes|drones|paint|routers]"}
      state: [queued, approved, locked, flagged]
      board: [general, market, support]
      votes: {range: [0, 80]}
      posted: {dates: [2026-01-05, 2026-12-20]}
      author: {references: members}

actions:
  approve: {table: posts, column: state, value: approved}
  lock: {table: posts, column: state, value: locked}
