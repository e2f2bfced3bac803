# Time-shifted: a market that has not happened yet.
version: 1
description: The smartphone market of 2029, as the trade press saw it early in 2030.
published: [2030-02-01, 2030-04-30]

tables:
  makers:
    rows: [38, 44]
    columns:
      name: {pattern: "{word} [Mobile|Devices|Electronics|Labs|Telecom]"}
      city: {pattern: "[Port |New |East |||]{word}"}
      founded: {range: [1994, 2024]}
      chief: {fake: name}
      units: {sql: SELECT sum(units) FROM phones WHERE maker = makers.id}
      share: {sql: "round(100.0 * units / sum(units) OVER (), 2)"}
      rank: {sql: "row_number() OVER (ORDER BY units DESC, id)"}
    constraints:
      - abs(sum(share) OVER () - 100) < 0.25

  chips:
    rows: [30, 40]
    columns:
      name: {pattern: "{word} ?###"}
      clock: {range: [2.2, 5.4], step: 0.05}
      foundry: {pattern: "{word} [Semiconductor|Foundry|Micro]"}

  phones:
    rows: [240, 300]
    columns:
      name: {pattern: "{word} ?## [|||Pro|Lite|Max|Fold]"}
      maker: {references: makers}
      chip: {references: chips}
      battery: {range: [4200, 8900], step: 10}
      weight: {range: [138, 264]}
      price: {range: [179, 2399], step: 10}
      announced: {dates: [2029-01-08, 2029-09-30]}
      wait: {range: [7, 60]}
      released: {sql: "date(announced, wait || ' days')"}
      units: {range: [40000, 9000000], step: 1000}
      rank: {sql: "row_number() OVER (ORDER BY units DESC, id)"}
    constraints:
      - released > announced

pages:
  - about: phones
    url: https://specsheet.example/phones/{name}
    title: "{name}: full specifications"
    text: >-
      The {name} from {maker} runs on the {chip}. Its battery holds {battery} mAh, and it weighs {weight} g.
      Measurements were taken on a retail unit.
  - about: phones
    url: https://tillroll.example/2029/{name}
    title: "{name} price and sales in 2029"
    text: >-
      The {name} reached shops on {released} at ${price}. Retailers sold {units} units by the end of the year,
      which put it in place {rank} among all phones.
  - about: phones
    share: 0.3
    url: https://handsetwire.example/news/{name}
    title: "Looking back at the launch of the {name}"
    text: >-
      It was on {announced} that {maker} first showed the {name}. Buyers had to wait until {released}, and paid
      ${price} for a phone with a {battery} mAh battery.
  - about: phones
    share: 0.15
    distractor: true
    url: https://leakboard.example/t/{name}
    title: "Rumour thread: {name}"
    text: >-
      Unconfirmed, and posted before the launch: a supplier claims that the {name} will cost ${price} and carry
      {battery} mAh.
  - about: makers
    url: https://firmfacts.example/{name}
    title: "{name}: company profile"
    text: >-
      {name} was founded in {founded} and has its seat in {city}. Its chief executive is {chief}.
      In 2029 it held {share}% of the phone market.
  - about: makers
    url: https://specsheet.example/makers/{name}
    title: "All {name} phones of 2029"
    text: "{name} released these phones in 2029."
    list: {of: phones, line: "- {name}", order: released}
  - about: chips
    url: https://dieshot.example/{name}
    title: "{name} processor"
    text: "The {name} is made by {foundry} and peaks at {clock} GHz. It powers these phones."
    list: {of: phones, line: "- {name}"}
  - url: https://tillroll.example/2029-best-sellers
    title: The best-selling phones of 2029
    text: Our count of the year's sales is complete.
    list: {of: phones, where: rank <= 10, line: "{rank}. {name}", order: rank}

questions:
  - id: lineup
    about: makers
    text: List every phone that {name} released in 2029, with its price in dollars, battery in mAh and release date.
    rows: {of: phones}
    columns: {phone: name, price: price, battery: battery, released: released}
  - id: light_phones
    about: chips
    text: Which phones with the {name} weigh under 200 g? Give the units sold, and the year each maker was founded.
    rows: {of: phones, where: weight < 200}
    columns: {phone: name, units: units, founded: maker.founded}
  - id: best_sellers
    text: For the ten best-selling phones of 2029, find the units sold, the chip's clock in GHz, and the city of the maker.
    rows: {of: phones, where: rank <= 10}
    columns: {phone: name, units: units, clock: chip.clock, city: maker.city}
  - id: behind_a_phone
    about: phones
    text: Who leads the company that makes the {name}, and which foundry makes its chip?
    columns: {phone: name, chief: maker.chief, foundry: chip.foundry}
