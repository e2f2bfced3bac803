from dataclasses import replace


def tools():
    return [{"name": "add", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}]


def tasks():
    yield {"id": "three", "prompt": "Add 3.", "solution": [{"name": "add", "arguments": {"n": 3}}]}


class Counter:
    def reset(self, task):
        self.total = 0

    def call(self, call):
        self.total += call.arguments["n"]
        return f"total {self.total}"

    def grade(self, answer):
        return self.total == 3


class Loud:
    def __init__(self, inner):
        self.inner, self.reset, self.grade, self.close = inner, inner.reset, inner.grade, inner.close

    async def step(self, call):
        turn = await self.inner.step(call)
        return replace(turn, observation=turn.observation.upper())
