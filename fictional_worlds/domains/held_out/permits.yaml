version: 1
description: A town's building permits.

tables:
  inspectors:
    rows: 8
    columns:
      name: {fake: last_name}
      ward: [harbour, castle, market]
      badge: {range: [500, 999]}
  permits:
    rows: 16
    columns:
      name: {pattern: "## {word} [Lane|Row|Quay]"}
      decision: [lodged, granted, revoked]
      work: [roofing, extension, demolition]
      fee: {range: [50, 950]}
      lodged_on: {dates: [2026-01-05, 2026-12-20]}
      inspector: {references: inspectors}

actions:
  grant: {table: permits, column: decision, value: granted}
  revoke: {table: permits, column: decision, value: revoked}
