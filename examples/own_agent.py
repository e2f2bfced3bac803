"""Drive a scenario with an agent of your own: `python examples/own_agent.py`."""

import asyncio
import json
from collections.abc import Sequence

import simrl


class Hopeful:
    """Lists the issues once, closes what it saw, and trusts every reply."""

    def __init__(self, label: str) -> None:
        self.label = label

    async def act(self, turns: Sequence[simrl.Turn]) -> simrl.Action:
        if not turns:
            return simrl.Action(calls=(simrl.Call("list_issues", {"label": self.label}),))
        if turns[-1].name == "close_issues" or turns[-1].is_error:
            return simrl.Action(answer="Done.")
        reply = json.loads(turns[-1].observation)
        issues = reply["items"] if isinstance(reply, dict) else reply
        return simrl.Action(calls=(simrl.Call("close_issues", {"ids": [issue["id"] for issue in issues]}),))


async def main() -> None:
    scenario = simrl.load_scenario("mcp_perturb")
    async with simrl.EnvironmentSpec(scenario).opened() as environment:
        for name, perturbations in (("clean", ()), ("perturbed", scenario.perturbations_for("perturbed"))):
            tasks = [simrl.make_task(scenario, "close", seed).under(perturbations) for seed in range(50)]
            episodes = [await simrl.run_episode(environment, Hopeful(task.vars["label"]), task) for task in tasks]
            print(f"{name}: {sum(episode.reward == 1 for episode in episodes)} of 50")


if __name__ == "__main__":
    asyncio.run(main())
