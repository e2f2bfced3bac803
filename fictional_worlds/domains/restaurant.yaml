version: 1
description: A restaurant's menu.

tables:
  cooks:
    rows: 8
    columns:
      name: {fake: last_name}
      station: [grill, pastry, salads, sauces]
      extension: {range: [10, 99]}
  dishes:
    rows: 16
    columns:
      name: {pattern: "[Smoked|Roast|Spiced|Grilled|Pickled] [leeks|trout|lamb|tofu|pears|beets]"}
      availability: [served, seasonal, retired]
      course: [starter, main, side]
      price: {range: [5, 38]}
      allergen: [nuts, dairy, gluten, soy, egg]
      cook: {references: cooks}

actions:
  retire: {table: dishes, column: availability, value: retired}
