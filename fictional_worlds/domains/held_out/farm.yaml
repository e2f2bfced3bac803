version: 1
description: A farm's fields.

tables:
  growers:
    rows: 8
    columns:
      name: {fake: last_name}
      village: {fake: city}
      radio_channel: {range: [2, 40]}
  plots:
    rows: 16
    columns:
      name: {pattern: "[Long|Mill|Stony|Top|Church] [Acre|Meadow|Piece|Bank|Close]"}
      season: [sown, irrigated, harvested, fallow]
      crop: [barley, beans, flax, maize]
      hectares: {range: [2, 45]}
      inspected: {dates: [2026-01-05, 2026-12-20]}
      grower: {references: growers}

actions:
  harvest: {table: plots, column: season, value: harvested}
  irrigate: {table: plots, column: season, value: irrigated}
