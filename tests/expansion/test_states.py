from random import Random

from simrl import load_scenario
from simrl.expansion.states import ValuePool, vary

LAST_DAY = """\
extends: mcp_perturb
state: {tables: {terms: [{until: 9999-12-31}]}}
"""


def test_a_unique_date_at_the_end_of_the_calendar_still_gets_new_values(write):
    scenario = load_scenario(write("terms.yaml", LAST_DAY))
    pools = {"terms": ValuePool({"until": ["9999-12-31"]}, unique=("until",))}
    days = [row["until"] for row in vary(scenario, scenario.tasks[0], pools, 4, Random(0)).spec.tables["terms"]]
    assert len(set(days)) == len(days) > 1
