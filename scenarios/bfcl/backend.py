"""BFCL's classes as the system that answers, and its checkers as the grader."""

import json

from benchmark import Systems, entries, gold_calls, objection
from tasks import NEITHER, WRITES, tools

from simrl import Call, Grade, Observation, State, Task

_REPLAYED = WRITES | NEITHER | {"get_flight_cost"}
"""The calls that later replies depend on. `book_flight` charges the price that was last looked up."""


def _at_start(state: State) -> tuple[Systems, dict[int, list[tuple[str, dict]]]]:
    """The systems before the task's first turn, and the gold calls of its turns, by number."""
    (task,) = state.query("SELECT * FROM task")
    entry = entries()[task["entry"]]
    systems, gold = Systems(entry), gold_calls(entry)
    for calls in gold[: task["first_turn"] - 1]:
        for name, arguments in calls:
            systems.call(name, arguments)
    return systems, {number: gold[number - 1] for number in range(task["first_turn"], task["last_turn"] + 1)}


def _answer(systems: Systems, state: State, name: str, arguments: dict) -> Observation:
    if name in _REPLAYED:
        state.query("INSERT INTO writes VALUES (:name, :given)", {"name": name, "given": json.dumps(arguments)})
    return Observation(*systems.call(name, arguments))


class Backend:
    def reset(self, task: Task) -> None:
        self._state = State(task.initial_state)
        self._played, self._turns_left = _at_start(self._state)
        self._gold, _ = _at_start(self._state)
        self._has_called = False
        self._failure: str | None = None

    def call(self, call: Call) -> Observation:
        self._has_called = True
        return _answer(self._played, self._state, call.name, call.arguments)

    def end_turn(self, answer: str) -> None:
        """As BFCL's `multi_turn_checker`: the first turn that fails decides, and one with no gold calls cannot fail."""
        number = min(self._turns_left)
        replies = [self._gold.call(name, arguments)[0] for name, arguments in self._turns_left.pop(number)]
        if replies and not self._failure:
            cause = objection(self._played, self._gold, replies) if self._has_called else "no call was made"
            self._failure = cause and f"turn {number}: {cause}"
        self._has_called = False

    def grade(self, answer: str) -> Grade:
        while self._turns_left:  # More than one, if the episode was cut short.
            self.end_turn(answer)
        return Grade(0.0, False, (self._failure,)) if self._failure else Grade(1.0, True)

    def state(self) -> State:
        return self._state

    def close(self) -> None:
        self._state.close()


class Twin:
    """For faults that need a reply which the backend cannot give: that of a write not made, or of an earlier state.

    BFCL's objects do not fit in a database, so the state holds the writes, and the twin makes them again.
    """

    def __init__(self, state: State) -> None:
        self.state = state

    def _replay(self, name: str, arguments: dict) -> Observation:
        systems, _ = _at_start(self.state)
        for write in self.state.query("SELECT * FROM writes ORDER BY rowid"):
            systems.call(write["name"], json.loads(write["arguments"]))
        # A twin is handed each default of the schema, where BFCL writes None as text.
        return _answer(systems, self.state, name, {key: value for key, value in arguments.items() if value != "None"})


def _method(tool: str):
    return lambda self, /, **arguments: self._replay(tool, arguments)


for _tool in tools():
    setattr(Twin, _tool["name"], _method(_tool["name"]))
