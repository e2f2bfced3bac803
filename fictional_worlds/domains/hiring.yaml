version: 1
description: A company's job applications.

tables:
  recruiters:
    rows: 8
    columns:
      name: {fake: last_name}
      office: {fake: city}
      extension: {range: [1000, 4999]}
  candidates:
    rows: 16
    columns:
      name: {fake: last_name}
      stage: [applied, interview, hired, rejected]
      role: [designer, analyst, driver, nurse]
      score: {range: [10, 90]}
      applied_on: {dates: [2026-01-05, 2026-12-20]}
      recruiter: {references: recruiters}

actions:
  hire: {table: candidates, column: stage, value: hired}
  reject: {table: candidates, column: stage, value: rejected}
