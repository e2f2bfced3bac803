"""An environment of your own: it cuts every observation to 200 characters. terse.yaml runs a scenario inside it."""

from dataclasses import replace

import simrl


class Terse:
    def __init__(self, inner: simrl.Environment):
        self.inner = inner

    async def reset(self, task: simrl.Task) -> None:
        await self.inner.reset(task)

    async def step(self, call: simrl.Call) -> simrl.Turn:
        turn = await self.inner.step(call)
        return replace(turn, observation=turn.observation[:200])

    async def grade(self, answer: str) -> simrl.Grade:
        return await self.inner.grade(answer)

    async def close(self) -> None:
        await self.inner.close()
