"""Whether logs that were recorded under a known pack give that pack back.

    python benchmarks/logs_round_trip.py [PACK ...] [--episodes 300] [--repeats 5] [--agent careful|retrying]

The logs are plain OpenAI chats: they hold no seed, no name of a fault, and no mark on an error.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.trace_file import trace_record
from simrl.core.traces import read_traces
from simrl.rollout.episode import Agent
from simrl.rollout.scripted import CarefulAgent, RetryingAgent
from simrl.scenario.importers.logged import find_faults
from simrl.scenario.importers.logged.findings import Finding
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task

SHOP = Path(__file__).with_suffix(".yaml")
PACKS = (
    *("flaky_api", "retry_after", "outage", "rate_limits", "permissions", "token_expiry", "write_conflicts"),
    *("lost_replies", "retired_tools", "assorted_errors", "pagination", "partial_batches", "malformed_replies"),
)
AGENTS: dict[str, Callable[[Scenario, Task], Agent]] = {
    "careful": CarefulAgent,
    "retrying": lambda scenario, task: RetryingAgent(task.solution),
}


@dataclass(frozen=True)
class Match:
    true: Perturbation
    found: list[Finding]
    """Those of its kind that have its wordings."""
    hits: int
    """The calls that it really hit."""

    @property
    def is_inside(self) -> bool:
        rate = self.found[0].rate if len(self.found) == 1 else None
        return bool(rate and rate.interval[0] <= self.true.chance <= rate.interval[1])


async def record(scenario: Scenario, seeds: range, agent: str, path: Path) -> Counter[str]:
    """Returns how many calls each perturbation hit, further pages aside."""
    lines, hits = [], Counter[str]()
    async with EnvironmentSpec(scenario).opened() as environment:
        for seed in seeds:
            task = make_task(scenario, scenario.tasks[seed % len(scenario.tasks)].id, seed)
            task = task.under(scenario.perturbations_for("perturbed"))
            episode = await run_episode(environment, AGENTS[agent](scenario, task), task)
            hits.update(name for turn in episode.turns if "cursor" not in turn.arguments for name in turn.perturbations)
            chat = trace_record(episode, task.tools)
            messages = [{key: value for key, value in each.items() if key != "is_error"} for each in chat["messages"]]
            lines.append(json.dumps({"tools": chat["tools"], "messages": messages}))
    path.write_text("\n".join(lines))
    return hits


def matches(scenario: Scenario, found: list[Finding], hits: Counter[str]) -> Iterator[Match]:
    for true in scenario.perturbations_for("perturbed"):
        yield Match(true, [each for each in found if _is_like(each.perturbation, true)], hits[true.name])


def _is_like(found: Perturbation, true: Perturbation) -> bool:
    assert found.effect and true.effect
    if true.effect.texts:
        return not set(true.effect.texts).isdisjoint(found.effect.texts)
    return found.effect.kind == true.effect.kind and not found.effect.texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("packs", nargs="*", default=PACKS)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--agent", choices=AGENTS, default="careful")
    options = parser.parse_args()
    every: list[Match] = []
    with TemporaryDirectory() as folder:
        for pack in options.packs:
            scenario, path, made = load_scenario(SHOP, [pack]), Path(folder, "logs.jsonl"), []
            for repeat in range(options.repeats):
                start = options.first_seed + repeat * options.episodes
                hits = asyncio.run(record(scenario, range(start, start + options.episodes), options.agent, path))
                made.append(list(matches(scenario, find_faults(read_traces(path), scenario.tools).found, hits)))
            for same in zip(*made, strict=True):
                every += same
                inside = sum(match.is_inside for match in same)
                print(
                    f"{pack}: {same[0].true.name}, {same[0].true.describe_schedule()}: {inside} of {len(same)} inside"
                )
                for finding in next((match for match in same if not match.is_inside), same[0]).found:
                    print(f"    {finding}")
    whole = [match for match in every if len(match.found) == 1]
    inside = sum(match.is_inside for match in whole)
    print(f"Of {len(every)} faults, {len(whole)} came back as one perturbation, and {inside} with the rate inside.")
    exact = sum(sum(each.hits for each in match.found) == match.hits for match in every)
    print(f"For {exact}, the count of calls that it hit is exactly the true one.")


if __name__ == "__main__":
    main()
