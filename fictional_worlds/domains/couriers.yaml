version: 1
description: A courier's parcels.

tables:
  drivers:
    rows: 8
    columns:
      name: {fake: last_name}
      van: {pattern: "??-###"}
      phone: {pattern: "555-####"}
  parcels:
    rows: 16
    columns:
      name: {fake: last_name}
      status: [waiting, dispatched, delivered, held]
      service: [economy, express, overnight]
      weight: {range: [1, 30]}
      city: {fake: city}
      driver: {references: drivers}

actions:
  dispatch: {table: parcels, column: status, value: dispatched}
  hold: {table: parcels, column: status, value: held}
