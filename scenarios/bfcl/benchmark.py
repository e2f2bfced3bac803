"""Reads BFCL's data from the installed `bfcl-eval` package, and calls its classes. It knows nothing of simrl.

The Berkeley Function Calling Leaderboard is the work of the Gorilla team at UC Berkeley, under Apache-2.0:
https://github.com/ShishirPatil/gorilla/tree/main/berkeley-function-call-leaderboard

BFCL's own executor passes each call to `eval()`, so it is not used. Here a name only ever picks a documented method,
and arguments stay data.
"""

import ast
import decimal
import inspect
import json
from copy import deepcopy
from functools import cache
from importlib import import_module
from importlib.resources import files

try:
    from bfcl_eval.constants import executable_backend_config as config
    from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import response_checker, state_checker
except ImportError as error:
    # Its dependencies are those of its model clients, and pin an old NumPy.
    raise ImportError(f"{error}; install BFCL with `pip install --no-deps bfcl-eval==2026.3.23 mpmath`") from None

_QUESTIONS = "BFCL_v4_multi_turn_base.json"
_LARGEST = 1_000
_BOUNDED = ("precision", "exponent", "decimal_places")
"""Arguments of the math tools with which one call could compute for hours."""


def _read(path: str) -> list[dict]:
    return [json.loads(line) for line in (files("bfcl_eval") / "data" / path).read_text("utf-8").splitlines()]


@cache
def entries() -> dict[str, dict]:
    """By id, each with its `ground_truth`: for each turn, a list of calls as Python text."""
    answers = {answer["id"]: answer for answer in _read(f"possible_answer/{_QUESTIONS}")}
    return {entry["id"]: entry | answers[entry["id"]] for entry in _read(_QUESTIONS)}


@cache
def documented(class_name: str) -> dict[str, dict]:
    """The descriptions of a class's tools, by name."""
    described = _read(f"multi_turn_func_doc/{config.MULTI_TURN_FUNC_DOC_FILE_MAPPING[class_name]}")
    return {tool["name"]: tool for tool in described}


def class_names() -> list[str]:
    return sorted({name for entry in entries().values() for name in entry["involved_classes"]})


def _class(name: str) -> type:
    return getattr(import_module(config.CLASS_FILE_PATH_MAPPING[name]), name)


@cache
def _signature(tool: str) -> inspect.Signature:
    (owner,) = (name for name in class_names() if tool in documented(name))
    return inspect.signature(getattr(_class(owner), tool))


def gold_calls(entry: dict) -> list[list[tuple[str, dict]]]:
    """For each turn, its calls as a name and arguments."""
    return [[_parsed(text) for text in turn] for turn in entry["ground_truth"]]


def _parsed(text: str) -> tuple[str, dict]:
    call = ast.parse(text, mode="eval").body
    _self, *names = _signature(call.func.id).parameters
    given = dict(zip(names, call.args, strict=False)) | {keyword.arg: keyword.value for keyword in call.keywords}
    return call.func.id, {name: ast.literal_eval(value) for name, value in given.items()}


class Systems:
    """An entry's instances of BFCL's classes, and every reply that they have given."""

    def __init__(self, entry: dict) -> None:
        self.instances = {name: _class(name)() for name in entry["involved_classes"]}
        self.replies: list[str] = []
        self._methods = {tool: getattr(own, tool) for name, own in self.instances.items() for tool in documented(name)}
        for name, instance in self.instances.items():
            if name not in config.STATELESS_CLASSES:
                instance._load_scenario(deepcopy(entry["initial_config"].get(name, {})))

    def call(self, name: str, arguments: dict) -> tuple[str, bool]:
        """The reply, in the words that BFCL would give it, and whether it is an error."""
        try:
            with decimal.localcontext():  # `square_root` sets the precision of the whole thread.
                text, is_error = _as_reply(self._run(name, arguments))
        except Exception as error:
            text, is_error = f"Error during execution: {error}", True
        self.replies.append(text)
        return text, is_error

    def _run(self, name: str, arguments: dict) -> object:
        for key in _BOUNDED:
            if isinstance(value := arguments.get(key), int | float) and abs(value) > _LARGEST:
                raise ValueError(f"{key} must be between -{_LARGEST} and {_LARGEST}")
        # `post_tweet` keeps its default lists, and `mention` adds to them. Uncopied, they would join all episodes.
        defaults = {p.name: p.default for p in _signature(name).parameters.values() if p.default is not p.empty}
        return self._methods[name](**deepcopy(defaults | arguments))


def _as_reply(result: object) -> tuple[str, bool]:
    if not isinstance(result, dict):
        return str(result), False
    try:
        return json.dumps(result), "error" in result
    except TypeError:
        return str(result), "error" in result


def objection(played: Systems, gold: Systems, gold_replies: list[str]) -> str | None:
    """What BFCL's checkers find wrong at the end of a turn, in which the gold calls gave these replies."""
    if not (state := state_checker(played.instances, gold.instances))["valid"]:
        return f"the state differs from the gold calls' in {', '.join(state['details']['differences'])}"
    if not (responses := response_checker(played.replies, gold_replies, turn_index=0))["valid"]:
        return f"no call returned {responses['details']['missing_items'][0][:200]}"
    return None
