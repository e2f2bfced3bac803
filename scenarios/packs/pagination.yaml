# For a tool that answers with an object, name the key that holds its list:
#   - include: pagination
#     tools: [search]
#     effect: {items: results}
version: 1
description: In some episodes, a read that answers with a list gives it three items at a time.
perturbations:
  - name: paged_replies
    tools: reads
    probability: 0.6
    per: episode
    effect: {kind: paginate, page_size: 3}
