# A music player with a library of tracks, playlists and likes.
name: music_library

tools:
  - name: find_tracks
    description: Find the tracks of a genre in the library.
    parameters: {type: object, properties: {genre: {type: string}}, required: [genre]}
    sql: SELECT id AS track, plays FROM tracks WHERE genre = :genre ORDER BY id
  - name: add_to_playlist
    description: Add tracks to a playlist.
    parameters:
      type: object
      properties: {playlist: {type: string}, tracks: {type: array, items: {type: integer}}}
      required: [playlist, tracks]
    sql: >-
      UPDATE tracks SET playlist = :playlist
      WHERE id IN (SELECT value FROM json_each(:tracks)) RETURNING id AS added
  - name: like_tracks
    description: Save tracks as liked.
    parameters: {type: object, properties: {tracks: {type: array, items: {type: integer}}}, required: [tracks]}
    sql: UPDATE tracks SET liked = 1 WHERE id IN (SELECT value FROM json_each(:tracks)) RETURNING id AS liked

state:
  tables:
    tracks:
      rows: [8, 11]
      columns:
        id: {range: [200, 499], unique: true}
        genre: &genres [jazz, folk, techno]
        plays: {range: [1, 90], unique: true}
        playlist: Unsorted
        liked: 0

perturbations:
  - name: player_glitch
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'Oops, something went wrong on our end. Give it another go.'
        - '{"error": {"status": 502, "message": "Bad gateway"}}'
  - {name: paged_library, tools: [find_tracks], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, items: tracks, next_cursor: next}}
  - {name: some_not_saved, tools: [add_to_playlist, like_tracks], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: tracks}}

vars:
  genre: *genres
  matching: {sql: "SELECT id FROM tracks WHERE genre = :genre ORDER BY id", pick: all, at_least: 2}

tasks:
  - id: fill_playlist
    split: test
    prompt: Add all my {genre} tracks to the playlist {mix}.
    vars: {mix: [Commute, Focus, Weekend]}
    checks:
      - sql: SELECT count(*) FROM tracks WHERE id IN (SELECT value FROM json_each(:matching)) AND playlist != :mix
        equals: 0
      - {unchanged: "SELECT * FROM tracks WHERE id NOT IN (SELECT value FROM json_each(:matching))"}
      - {unchanged: "SELECT id, liked FROM tracks"}
    solution:
      - {name: find_tracks, arguments: {genre: "{genre}"}}
      - {name: add_to_playlist, arguments: {playlist: "{mix}", tracks: "{matching}"}}
  - id: like
    split: test
    prompt: Like every {genre} track in my library.
    checks:
      - sql: SELECT count(*) FROM tracks WHERE id IN (SELECT value FROM json_each(:matching)) AND liked = 0
        equals: 0
      - {unchanged: "SELECT * FROM tracks WHERE id NOT IN (SELECT value FROM json_each(:matching))"}
      - {unchanged: "SELECT id, playlist FROM tracks"}
    solution:
      - {name: find_tracks, arguments: {genre: "{genre}"}}
      - {name: like_tracks, arguments: {tracks: "{matching}"}}
  - id: most_played
    split: test
    prompt: Which {genre} track has the most plays? Answer with its track number only.
    vars: {best: {sql: "SELECT id FROM tracks WHERE genre = :genre ORDER BY plays DESC LIMIT 1"}}
    checks:
      - answer: {equals: "{best}"}
      - {unchanged: "SELECT * FROM tracks"}
    solution: [{name: find_tracks, arguments: {genre: "{genre}"}}, {answer: "{best}"}]

limits: {calls: 16}
