version: 1
description: A small firm's invoices.

tables:
  clients:
    rows: 8
    columns:
      name: {pattern: "{word} [Foods|Labs|Media|Tools]"}
      contact: {fake: first_name}
      terms_days: {range: [7, 60]}
  invoices:
    rows: 16
    columns:
      name: {pattern: "[March|June|August|October] [hosting|audit|design|repairs|training]"}
      status: [draft, sent, paid, void]
      currency: [EUR, USD, GBP]
      amount: {range: [40, 2500]}
      due: {dates: [2026-01-05, 2026-12-20]}
      client: {references: clients}

actions:
  send: {table: invoices, column: status, value: sent}
  void: {table: invoices, column: status, value: void}
