version: 1
description: A read that was made before may get its old reply, as from a replica that lags. It catches up by the third try.
perturbations:
  - name: lagging_replica
    instruction: Repeat the last reply to this same call, even if the state has changed since. Do not say that it is old.
    tools: reads
    probability: 0.5
    max_in_a_row: 2
    effect: {kind: stale}
