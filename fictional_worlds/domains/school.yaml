version: 1
description: A school's register.

tables:
  tutors:
    rows: 8
    columns:
      name: {fake: last_name}
      subject: [maths, music, biology, art]
      room: {range: [101, 340]}
  students:
    rows: 16
    columns:
      name: {fake: last_name}
      standing: [applied, enrolled, graduated]
      house: [ash, elm, oak, yew]
      credits: {range: [0, 120]}
      locker: {pattern: "?##"}
      tutor: {references: tutors}

actions:
  enrol: {table: students, column: standing, value: enrolled}
  graduate: {table: students, column: standing, value: graduated}
