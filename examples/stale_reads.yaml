# simrl play mcp_perturb --perturbations examples/stale_reads.yaml
# python -m simrl.run +scenario=mcp_perturb +perturbations=[examples/stale_reads.yaml]
version: 1
perturbations:
  - name: lagging_replica
    instruction: Answer from a replica that has not seen the latest writes.
    tools: [list_issues]
    probability: 0.5
    max_in_a_row: 1
    effect: {kind: stale}
