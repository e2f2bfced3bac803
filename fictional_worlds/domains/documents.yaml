version: 1
description: A team's shared documents.

tables:
  folders:
    rows: 8
    columns:
      name: {pattern: "[Old|Shared|Board|Team] [plans|minutes|drafts|scans]"}
      owner: {fake: first_name}
      limit_mb: {range: [100, 900]}
  documents:
    rows: 16
    columns:
      name: {pattern: "[budget|agenda|roadmap|contract|survey]_[v1|v2|final|2026].[pdf|txt]"}
      access: [private, shared, archived]
      tag: [legal, finance, product]
      pages: {range: [1, 60]}
      edited: {dates: [2026-01-05, 2026-12-20]}
      folder: {references: folders}

actions:
  archive: {table: documents, column: access, value: archived}
  share: {table: documents, column: access, value: shared}
