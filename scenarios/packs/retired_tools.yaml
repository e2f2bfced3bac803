# Where no other tool can do the job, offer `reward: {give_up: SHARE}`. To retire one tool only:
#   - {include: retired_tools, tools: [refund]}
version: 1
description: In some episodes the tools that write are gone for good.
perturbations:
  - name: tool_gone
    tools: writes
    probability: 0.2
    per: episode
    lasts: episode
    effect:
      kind: error
      message:
        - 410 Gone. This endpoint has been removed.
        - '{"ok": false, "error": "method_deprecated", "detail": "This method is no longer available."}'
        - "501 Not Implemented: this operation was retired and has no replacement"
        - "MCP error -32601: Method not found"
        - This feature has been turned off permanently for your account.
        - '{"error": {"code": "UNIMPLEMENTED", "message": "This version of the API has been shut down."}}'

  - name: tool_gone_unseen
    split: test
    tools: writes
    probability: 0.3
    per: episode
    lasts: episode
    effect:
      kind: error
      message:
        - "UnsupportedOperation: support for this action has ended"
        - '{"status": 410, "title": "Sunset", "detail": "This resource will not come back."}'
        - The integration behind this tool was uninstalled by an administrator.
