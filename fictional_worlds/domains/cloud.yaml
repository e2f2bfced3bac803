version: 1
description: A cloud provider's virtual machines.

tables:
  projects:
    rows: 8
    columns:
      name: {pattern: "[web|data|ml|ops|edge]-[alpha|beta|prod|lab]"}
      owner: {fake: first_name}
      quota: {range: [8, 64]}
  instances:
    rows: 16
    columns:
      name: {pattern: "[api|db|cache|worker|proxy]-##"}
      state: [running, stopped, suspended]
      region: [eu-west, us-east, ap-south]
      disk_gb: {range: [20, 500]}
      address: {pattern: "10.0.#.##"}
      project: {references: projects}

actions:
  stop: {table: instances, column: state, value: stopped}
  start: {table: instances, column: state, value: running}
