version: 1
description: A music service's library.

tables:
  artists:
    rows: 8
    columns:
      name: {pattern: "The {word}s"}
      country: {fake: country}
      formed: {range: [1970, 2024]}
  tracks:
    rows: 16
    columns:
      name: {pattern: "[Slow|Neon|Paper|Golden|Empty] [Rain|Road|Heart|Tide|City|Moon]"}
      visibility: [draft, public, hidden]
      genre: [jazz, folk, techno, soul]
      plays: {range: [10, 900]}
      released: {dates: [2026-01-05, 2026-12-20]}
      artist: {references: artists}

actions:
  publish: {table: tracks, column: visibility, value: public}
  hide: {table: tracks, column: visibility, value: hidden}
