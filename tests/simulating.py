"""Playing episodes against a scripted world model."""

import json
import re

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

LIST = ("list_issues", {"label": "bug"})
BUGS = json.dumps([{"id": number} for number in range(1, 6)])

NO_TWIN = """\
tools:
  - name: list_issues
    parameters: {type: object, properties: {label: {type: string}}}
  - name: close_issues
    parameters: {type: object, properties: {ids: {type: array, items: {type: integer}}}}
state:
  tables:
    issues: [{id: 1, state: open}, {id: 2, state: open}]
  files: {docs/a.md: old, docs/b.md: old}
tasks:
  - id: close
    prompt: Please close the first issue.
    checks:
      - {sql: "SELECT state AS canary FROM issues ORDER BY id", equals: [closed, open]}
"""


def close(*ids):
    return ("close_issues", {"ids": list(ids)})


async def simulate(path, server, *calls, kind="llm", answer="", seed=0, condition="perturbed"):
    scenario = load_scenario(path)
    task = make_task(scenario, seed=seed).under(scenario.perturbations_for(condition))
    spec = EnvironmentSpec(scenario, kind, server.settings())
    spec.check(task.perturbations)
    async with spec.opened() as environment:
        return await run_episode(environment, ScriptedAgent(Script(tuple(Call(*call) for call in calls), answer)), task)


def action_of(request):
    return json.loads(re.search(r"\*\*Action:\*\*\n`+json\n(.*?)\n`+$", request.last, re.DOTALL | re.MULTILINE)[1])


def facts_of(request):
    return json.loads(re.search(r"Keep to: (.*)", request.last)[1])
