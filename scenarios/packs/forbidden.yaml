# Say which calls are refused, or else every write is:
#   - {include: forbidden, tools: [refund], when: ":amount > 1000"}
version: 1
description: A rule of the service refuses certain calls, however often they are made.
perturbations:
  - name: not_permitted
    tools: writes
    effect:
      kind: error
      message:
        - 403 Forbidden. This change is above what your role may make.
        - '{"error": {"code": "PERMISSION_DENIED", "message": "The caller may not do this to this resource."}}'
        - "AccessDenied: refused by an explicit rule of your organization's policy"
        - "422 Unprocessable Entity: these values need an administrator's approval"
        - '{"ok": false, "error": "restricted_action"}'
        - "423 Locked: this record is protected and cannot be changed"

  - name: not_permitted_unseen
    split: test
    tools: writes
    effect:
      kind: error
      message:
        - "INSUFFICIENT_ACCESS: you lack the rights for this operation"
        - '{"status": 403, "title": "Blocked by policy", "detail": "Repeating the request will not change this."}'
        - The request was declined under a compliance rule.
