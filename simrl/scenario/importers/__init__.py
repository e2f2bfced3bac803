"""Reading what users already have (tools, tables, task files) into a scenario."""
