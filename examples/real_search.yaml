# Train in fictional worlds, and test on the real web through your own SearXNG.
#   SEARXNG_URL=http://localhost:8888 simrl play examples/real_search.yaml --task planets --env real
version: 1
extends: search_fictional_full
name: real_search

real:
  search:
    searxng: {from_env: SEARXNG_URL}

tasks:
  - {id: unseen, remove: true}
  - id: planets
    split: test
    state: {world: null}
    prompt: >-
      In which year was each of Uranus, Neptune and Pluto discovered, and in which town?
      Answer with a Markdown table with the columns: body, year, place.
    checks:
      - table:
          rows:
            - {body: Uranus, year: 1781, place: Bath}
            - {body: Neptune, year: 1846, place: Berlin}
            - {body: Pluto, year: 1930, place: Flagstaff}
