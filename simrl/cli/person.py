"""A person at the terminal as the agent, and episodes as a person reads them."""

import re
import sys
from collections.abc import Sequence

from rich.console import Console

from simrl.core.calls import Call, json_or_text
from simrl.core.episode import Episode, Message, Turn
from simrl.core.text import printable, printable_line
from simrl.rollout.episode import Action
from simrl.scenario.parameters import arguments
from simrl.scenario.tasks import Task

_HELP = """\
Type `TOOL key=value ...`, with lists as JSON: names=["a", "b"]. Or type `TOOL {JSON}`.
`help` shows the task and tools again. End with `answer TEXT`, or with `quit` or Ctrl-D."""
_CONVERSATION_HELP = "This is a conversation: `answer TEXT` ends one turn, and the user may reply."


class Person:
    def __init__(self, task: Task, console: Console) -> None:
        self._task = task
        self._console = console
        self._has_left = False
        self._introduce()

    async def hear(self, text: str) -> None:
        show_message(Message("user", text), self._console)

    async def act(self, turns: Sequence[Turn]) -> Action:
        for turn in turns:
            show_turn(turn, self._console)
        while not self._has_left:
            try:
                line = self._read()
                word = "" if any(tool.name == line for tool in self._task.tools) else line
                if word in ("quit", "exit"):
                    self._has_left = True
                elif word in ("help", "?"):
                    self._introduce()
                elif line:
                    return _parse(line)
            except EOFError:
                self._has_left = True
            except ValueError:
                self._console.print(_HELP, style="dim", soft_wrap=True)
        return Action()

    def _read(self) -> str:
        line = self._console.input("> ").strip()
        if not sys.stdin.isatty():  # No terminal has echoed it, and the reply would stand at the prompt.
            self._console.print(printable_line(line), soft_wrap=True)
        return line

    def _introduce(self) -> None:
        show_task(self._task, self._console)
        for tool in self._task.tools:
            properties, required = arguments(tool.parameters)
            names = (name if name in required else f"{name}?" for name in properties)
            summary = tool.description.strip().partition("\n")[0]
            self._console.print(printable(f"  {tool.name}({', '.join(names)})  {summary}"), soft_wrap=True)
        self._console.print(_HELP, style="dim", soft_wrap=True)
        if self._task.user:
            self._console.print(_CONVERSATION_HELP, style="dim", soft_wrap=True)


def _parse(line: str) -> Action:
    if isinstance(whole := json_or_text(line), dict):  # A line of a calls file.
        if "answer" in whole:
            return Action(answer=str(whole["answer"]))
        return Action((Call.parse(str(whole.get("name", "")), whole.get("arguments")),))
    name, _, rest = line.partition(" ")
    if name == "answer":
        return Action(answer=rest.strip())
    if rest.lstrip().startswith("{"):
        return Action((Call.parse(name, rest),))
    pairs = (pair.split("=", 1) for pair in re.split(r"\s+(?=[\w-]+=)", rest.strip()) if pair)
    return Action((Call(name, {key: json_or_text(value) for key, value in pairs}),))


def show_task(task: Task, console: Console) -> None:
    if task.system:
        show_message(Message("system", task.system), console)
    console.print(printable(f"{task.id}, seed {task.seed}: {task.prompt}"), style="bold", soft_wrap=True)


def show_message(message: Message, console: Console) -> None:
    label = "> answer" if message.role == "assistant" else f"{message.role}:"
    console.print(
        printable(f"{label} {message.text}"), style="bold" if message.role == "user" else None, soft_wrap=True
    )


def show_turn(turn: Turn, console: Console) -> None:
    console.print(printable(turn.observation), style="red" if turn.is_error else None, soft_wrap=True)
    if turn.perturbations:
        console.print(printable_line(f"  ({injected(turn)})"), style="yellow")


def injected(turn: Turn) -> str:
    return f"{', '.join(turn.perturbations)}; the call {'executed' if turn.executed else 'did not execute'}"


def show_result(episode: Episode, console: Console) -> None:
    if episode.grade is None:
        console.print(printable(f"The environment failed: {episode.failure}\n"), style="red", soft_wrap=True)
        return
    for check in episode.grade.reasons or episode.grade.failed_checks:
        console.print(printable(f"failed: {check}"), style="red", soft_wrap=True)
    derived = " (from a model-derived state)" if episode.grade.model_derived else ""
    outcome = "gave up" if episode.grade.gave_up else "false success" if episode.grade.false_success else episode.status
    console.print(f"{outcome}, reward {episode.grade.reward:g}{derived}\n", style="bold")
