"""Whether a task can be done under its faults, which decides what `give_up` pays and what `simrl check` refuses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from simrl.core.calls import Call, Observation
from simrl.core.episode import Message, Turn
from simrl.envs.careful.agent import Blocked, Careful
from simrl.envs.careful.route import Stop, guessed, route_of
from simrl.envs.protocol import Backend, Environment, user_of
from simrl.envs.twin import Twin
from simrl.scenario.checks import needs_a_judge
from simrl.scenario.conditions import depends_on_state
from simrl.scenario.perturbation import Perturbation, RecoveryCall
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task

_MOST_REMEDIES_TRIED = 12


@dataclass(frozen=True)
class Attempt:
    blocked: Blocked | None
    turns: Sequence[Turn]

    @property
    def met(self) -> list[str]:
        return list(dict.fromkeys(name for turn in self.turns for name in turn.perturbations))


@dataclass(frozen=True)
class Feasibility:
    scenario: Scenario
    environment_on: Callable[[Backend], Environment]
    """The scenario's faults over a backend, with no model."""

    async def blocker(self, task: Task, turns: Sequence[Turn], messages: Sequence[Message] = ()) -> Perturbation | None:
        """What stops the careful agent at this seed: from the start, or for good once it takes over after these turns.

        Calls that an agent has used up do not count against the task, nor does a state that it has brought about.
        A task with no solution counts as possible.
        """
        route = await route_of(self.scenario, task)
        if blocked := (await self.attempt(task, route)).blocked:
            return blocked.perturbation
        calls = tuple(Call(turn.name, turn.arguments) for turn in turns if not turn.ends_episode)
        answers = tuple(message for message in messages if message.role == "assistant")
        later = await self.attempt(task, route, Script(calls, "", answers).steps[:-1])
        if not (later.blocked and later.blocked.for_good):
            return None
        had_a_rival = any(p.effect and p.effect.acts_first and p.name in later.met for p in task.perturbations)
        return later.blocked.perturbation if had_a_rival or not depends_on_state(later.blocked.perturbation) else None

    async def attempt(self, task: Task, route: Sequence[Stop], earlier: Sequence[Call | str] = ()) -> Attempt:
        """The careful agent's. Where that is blocked, a way round that passes the checks on the twin clears it.

        It takes over after the `earlier` calls and answers of another agent.
        """
        task = task.without_user_model()
        route = [replace(stop, look=None) for stop in route]  # It knows what happened, so looking only costs calls.
        environment = self.environment_on(Twin(self.scenario) if self.scenario.has_twin else _Mute(self.scenario))
        can_grade = self.scenario.has_twin and not (self.scenario.has_grader or any(map(needs_a_judge, task.checks)))

        async def play(agent: Careful) -> tuple[list[Turn], str]:
            await environment.reset(task)
            turns: list[Turn] = []
            user_reply = user_of(environment, task)

            async def take(step: Call | str) -> None:
                if isinstance(step, Call):
                    turns.append(await environment.step(step))
                else:
                    await user_reply(step)

            for step in earlier:
                await take(step)
            steps = agent.play(turns, answered=len(earlier) - len(turns))
            try:
                step = next(steps)
                while not agent.blocked:
                    await take(step)
                    step = steps.send(turns[-1]) if isinstance(step, Call) else next(steps)
            except StopIteration as stop:
                answer = stop.value
                while await user_reply(answer) is not None:
                    answer = ""
                return turns, answer
            return turns, ""

        async def has_a_way_round(blocked: Blocked) -> bool:
            for told in (task, *islice(self._with_remedies(task, blocked), _MOST_REMEDIES_TRIED)):
                ignored: list[str] = []
                obstacle = blocked if told is task else None
                while True:
                    ignored += [obstacle.perturbation.name] if obstacle else []
                    agent = Careful(self.scenario.tools, told, route, ignores=ignored)
                    if (await environment.grade((await play(agent))[1])).success:
                        return True
                    if not (obstacle := agent.blocked) or obstacle.perturbation.name in ignored or told is not task:
                        break
            return False

        try:
            agent = Careful(self.scenario.tools, task, route)
            turns, answer = await play(agent)
            blocked = agent.blocked or (agent.split_for if can_grade else None)
            if blocked and can_grade and ((await environment.grade(answer)).success or await has_a_way_round(blocked)):
                blocked = None
        finally:
            await environment.close()
        if blocked and not self.scenario.has_twin and depends_on_state(blocked.perturbation):
            writers = {tool.name for tool in self.scenario.tools if not tool.only_reads}
            if any(turn.applied is not None and turn.name in writers for turn in turns):
                blocked = None  # What that write did to the state is not known.
        return Attempt(blocked, turns)

    def _with_remedies(self, task: Task, blocked: Blocked) -> Iterator[Task]:
        """Where a `when` reads the state and the author names no recovery, each other write is tried as one."""
        stuck = blocked.perturbation
        values = task.vars | {name: f"{{args.{name}}}" for name in blocked.call.arguments}
        offered = {tool.name for tool in task.tools} - {blocked.call.name}
        for tool in self.scenario.tools if depends_on_state(stuck) and stuck.recovery is None else ():
            if tool.name in offered and not tool.only_reads:
                remedy = RecoveryCall(name=tool.name, arguments=guessed(tool, values).arguments)
                mended = stuck.model_copy(update={"recovery": (remedy, "retry")})
                yield task.under(mended if each.name == stuck.name else each for each in task.perturbations)


class _Mute(Twin):
    """Where no twin can answer, every call succeeds and says nothing. The faults are drawn all the same."""

    async def call(self, call: Call) -> Observation:
        return Observation("")

    async def rehearse(self, call: Call) -> Observation:
        return Observation("")
