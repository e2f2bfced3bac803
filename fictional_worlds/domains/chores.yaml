version: 1
description: A household's to-do lists.

tables:
  helpers:
    rows: 8
    columns:
      name: {fake: first_name}
      day_off: [Monday, Friday, Sunday]
      stars: {range: [0, 40]}
  chores:
    rows: 16
    columns:
      name: {pattern: "[Wash|Fix|Paint|Tidy|Check] [fence|attic|bike|garage|windows|gutter]"}
      progress: [todo, started, done, postponed]
      priority: [low, medium, high]
      minutes: {range: [10, 120]}
      due: {dates: [2026-01-05, 2026-12-20]}
      helper: {references: helpers}

actions:
  complete: {table: chores, column: progress, value: done}
  postpone: {table: chores, column: progress, value: postponed}
