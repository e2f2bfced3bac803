extends: imported/catalogue.yaml
tools: [{name: editBook, http: {fields: [title]}}]
real:
  http: {from_env: CATALOGUE_URL}
  headers: {X-Key: {from_env: CATALOGUE_KEY}}
  query: {branch: east}
  show_headers: [X-Left]
