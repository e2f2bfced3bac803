"""A small theme for tests to vary, and worlds of the bundled ones."""

from functools import cache

from simrl.worlds.loading import load_theme
from simrl.worlds.world import build_world

FULL_SIZE = ("smartphones_2029", "cave_surveys", "company_intranet", "football_league")

ORCHARDS = """\
tables:
  farms:
    rows: 4
    columns:
      name: {pattern: "{word} Farm"}
      owner: {pattern: "{word}"}
      crop: {sql: SELECT sum(crop) FROM trees WHERE farm = farms.id}
  trees:
    rows: 12
    columns:
      name: {pattern: "{word} ##"}
      farm: {references: farms}
      height: {range: [2.1, 9.9], step: 0.1}
      crop: {range: [100, 999]}
    constraints:
      - crop > 0
pages:
  - about: farms
    url: https://farms.example/{name}
    title: "{name}"
    text: "{name} belongs to {owner}."
    list: {of: trees, line: "- {name}"}
  - about: trees
    url: https://heights.example/{name}
    title: "Height of {name}"
    text: "{name} at {farm} is {height} m tall."
  - about: trees
    url: https://crops.example/{name}
    title: "Crop of {name}"
    text: "{name} bore {crop} apples."
questions:
  - id: trees
    about: farms
    text: List the trees of {name}.
    rows: {of: trees}
    columns: {tree: name, height: height, crop: crop}
"""


def orchards(*changes):
    """ORCHARDS, with each pair of old and new text swapped in."""
    text = ORCHARDS
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


@cache
def bundled_world(theme="smartphones_2029", number=0):
    return build_world(load_theme(theme), number)
