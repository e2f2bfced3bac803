"""One client's episodes, one after another, on an environment of its own."""

import asyncio
import time
from itertools import count
from uuid import uuid4

from simrl.core.calls import Call, Tool
from simrl.core.console import err
from simrl.core.episode import Episode, Turn
from simrl.core.errors import InputError
from simrl.core.text import printable_line
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.episode import Action
from simrl.rollout.openenv import messages
from simrl.rollout.openenv.messages import ChatMessage, Refusal, ToolReply
from simrl.rollout.seat import OVER, SUBMIT_ANSWER, Seat, may_submit, submitted
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Condition
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task, make_task
from simrl.scenario.tools import offer


class Tasks:
    """The task that each reset gets. One seed gives one task and one schedule of faults, in any session."""

    def __init__(self, spec: EnvironmentSpec, condition: Condition, task_id: str | None, first_seed: int) -> None:
        self._scenario = spec.scenario
        self._task_id = task_id
        self._source = TaskSource(self._scenario, evaluation_size=0)
        self._seeds = count(first_seed)
        self._perturbations = self._scenario.perturbations_for(condition)
        self._split: Split = "test" if self._scenario.is_held_out else "train"

    def draw(self, asked: messages.Reset) -> Task:
        task_id = self._task_id if asked.task is None else asked.task
        if self._task_id not in (None, task_id):
            raise InputError(f"this server was started with --task {self._task_id}, and serves no other")
        if task_id is not None and asked.split:
            raise InputError("a named task is drawn whatever its split; give `split` or a task, not both")
        if asked.split == "test" and not self._source.has_test_tasks:
            raise InputError("the scenario has no test tasks; give it a `holdout`, or tasks with `split: test`")
        seed = next(self._seeds) if asked.seed is None else asked.seed
        if task_id is not None:
            task = make_task(self._scenario, task_id, seed)
        elif (asked.split or self._split) == "test":
            task = self._source.evaluation_task(seed)
        else:
            (task,) = self._source.training("openenv", 0, start=seed, size=1)
        return task.under(self._perturbations)

    @property
    def tools(self) -> list[Tool]:
        """Those of any task, for a client that asks before its first reset."""
        named = self._scenario.task(self._task_id).tools if self._task_id else None
        own = (offer(tool, self._scenario) for tool in self._scenario.tools if not named or tool.name in named)
        return [*own, *builtin_tools(self._scenario)]


class Session:
    """Whoever calls it holds `lock`, since requests come both over the socket and over HTTP."""

    def __init__(self, spec: EnvironmentSpec, tasks: Tasks) -> None:
        self.id = str(uuid4())
        self.lock = asyncio.Lock()
        self.last_used = time.monotonic()
        self.state = messages.SessionState()
        self._spec = spec
        self._tasks = tasks
        self._environment: Environment | None = None
        self._task: Task | None = None
        self._seat: Seat | None = None

    async def reset(self, asked: messages.Reset) -> messages.Opening:
        task = self._tasks.draw(asked)
        await self._abandon()
        self._environment = self._environment or self._spec.build()
        self._task, self._seat = task, Seat(self._environment, task)
        self.state = messages.SessionState(
            episode_id=asked.episode_id or str(uuid4()), task=task.id, task_seed=task.seed
        )
        await self._seat.ready()
        self._settle(self._seat)
        system = [ChatMessage(role="system", content=task.system)] if task.system else []
        return messages.Opening(prompt=task.prompt, messages=[*system, ChatMessage(role="user", content=task.prompt)])

    async def step(self, step: messages.ListTools | messages.CallTool | messages.Answer) -> messages.Observation:
        if isinstance(step, messages.ListTools):
            return self.tools()
        if isinstance(step, messages.CallTool):
            return await self.call(Call.parse(step.tool_name, step.arguments))
        said = await self._act(Action(answer=step.text))
        return messages.UserReply(messages=[ChatMessage(role="user", content=said)] if isinstance(said, str) else [])

    def tools(self) -> messages.Tools:
        tools = self._own_tools() + [SUBMIT_ANSWER] * may_submit(self._own_tools())
        return messages.Tools(
            tools=[
                messages.ListedTool(
                    name=t.name, description=t.description, input_schema={"type": "object"} | t.parameters
                )
                for t in tools
            ]
        )

    async def call(self, call: Call) -> ToolReply:
        if call.name == SUBMIT_ANSWER.name and may_submit(self._own_tools()):
            said = await self._act(Action(answer=submitted(call)))
            return ToolReply.of(call.name, said if isinstance(said, str) else OVER)
        if isinstance(turn := await self._act(Action((call,))), Turn):
            return ToolReply.of(call.name, turn.observation, turn.is_error, turn.structured)
        return ToolReply.of(call.name, OVER, is_error=True)

    async def close(self) -> None:
        if self._seat:
            self._seat.episode.cancel()  # This ends any request in hand, which holds the lock.
        async with self.lock:
            await self._abandon()
            if self._environment:
                await self._environment.close()

    def _own_tools(self) -> list[Tool]:
        return list(self._task.tools) if self._task else self._tasks.tools

    async def _act(self, action: Action) -> Turn | str | None:
        if self._seat is None:
            raise Refusal("EXECUTION_ERROR", "There is no episode in this session; call reset first.")
        reply = None
        if not self._seat.episode.done():
            self.state.step_count += 1
            reply = await self._seat.take(action)
        self._settle(self._seat)
        return reply

    def _settle(self, seat: Seat) -> None:
        """Take the result of an episode that is over. A failure is an error, so that no trainer reads it as 0."""
        if seat.episode.cancelled():
            raise Refusal("SESSION_ERROR", "The session was closed.")
        if seat.episode.done() and self.state.status is None:
            self._record(seat.episode.result())
        if self.state.failure:
            raise Refusal("EXECUTION_ERROR", f"The environment failed, so there is no reward: {self.state.failure}")

    def _record(self, episode: Episode) -> None:
        state = self.state
        state.status, state.failure, state.perturbations = episode.status, episode.failure, episode.perturbations
        if grade := episode.grade:
            state.reward, state.success, state.failed_checks = grade.reward, grade.success, grade.failed_checks
        else:
            said = f"task {episode.task}, seed {episode.seed}: the environment failed: {episode.failure}"
            err.print(printable_line(said), soft_wrap=True)

    async def _abandon(self) -> None:
        """An unfinished episode is not graded, which could cost a judge's tokens."""
        if self._seat:
            self._seat.episode.cancel()
            await asyncio.wait([self._seat.episode])
            self._seat = None
