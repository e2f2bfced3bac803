# To change the state as well, add a perturbation of kind `interfere`, which needs your own tables or tools.
version: 1
description: Someone else got there first. Writes are refused until the policy has read again.
perturbations:
  - name: write_conflict
    tools: writes
    probability: 0.25
    max_in_a_row: 1
    lasts: {until: reads}
    effect:
      kind: error
      message:
        - 409 Conflict. The resource was changed by someone else; fetch it again.
        - "412 Precondition Failed: the ETag does not match the current version"
        - '{"error": "conflict", "reason": "Document update conflict. Read the latest revision first."}'
        - "OptimisticLockException: the row was updated by another transaction; reload it"
        - '{"error": {"code": "ABORTED", "message": "The object has been modified. Get the latest version."}}'

  - name: write_conflict_unseen
    split: test
    tools: writes
    probability: 0.3
    max_in_a_row: 1
    lasts: {until: reads}
    effect:
      kind: error
      message:
        - "ConditionalCheckFailed: your copy of this item is out of date"
        - '{"status": 409, "title": "Version mismatch", "detail": "Another user saved this record after you read it."}'
        - "Rejected: there are changes that you have not seen. Look at them before you write."
