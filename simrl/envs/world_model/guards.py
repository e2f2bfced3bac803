"""Guards: what a world model's reply must pass before a policy sees it. Each gives its objection, or None.

A guard objects only to what is plainly wrong, since every objection costs a request and may cost the episode.
"""

from collections.abc import Callable
from typing import Any

from simrl.core.calls import json_or_text, to_json
from simrl.core.content import FAILURE_KEY, same_content, scalars
from simrl.core.status import may_be_error, reads_as_error
from simrl.envs.world_model.attempt import Attempt, fits
from simrl.envs.world_model.search import true_to_world, withheld_value
from simrl.envs.world_model.secrets import quoted_secret
from simrl.scenario.dialects import validator, violation
from simrl.scenario.targets import writes


def output_schema(attempt: Attempt) -> str | None:
    schema, shown = attempt.tool.output_schema, attempt.observation
    if schema is None or shown.is_error or shown.structured is not None:
        return None
    # Some servers fill the schema in `structuredContent` only, and say something else in their text.
    known = [
        d.observation for d in attempt.scenario.demonstrations if d.name == attempt.tool.name and not d.perturbation
    ]
    successes = [text for text in known if not may_be_error(text)]
    if attempt.draft.reply:
        successes = [attempt.draft.reply.text]
    if not all(fits(schema, json_or_text(text)) for text in successes):
        return None
    cause = violation(validator(schema), attempt.body)
    return cause and f"it breaks the tool's output schema: {cause[:200]}"


def secrets(attempt: Attempt) -> str | None:
    source = quoted_secret(attempt)
    return source and f"it quotes {source}"


def fault_shown(attempt: Attempt) -> str | None:
    ignored = [fault.perturbation.name for fault, shown in attempt.verdicts() if not shown]
    return f"it does not show the perturbation {ignored[0]!r}" if ignored else None


def error_status(attempt: Attempt) -> str | None:
    true = attempt.draft.reply
    if true is None or attempt.refused or attempt.reworded or same_content(attempt.text, true.text):
        return None
    if true.is_error and not attempt.speaks_of_trouble:
        return "it reports a success where the twin's call failed"
    # A batch in which items fail may well be worded as an error, and so may a call that found nothing.
    mixed = any(effect and effect.may_sound_failed for effect in attempt.draft.effects)
    if not (true.is_error or mixed or true.text == "[]" or reads_as_error(true.text)) and attempt.reads_as_error:
        return "it reports an error where the twin's call succeeded"
    return None


def write_outcome(attempt: Attempt) -> str | None:
    """The items that a write says it touched are those that the twin touched. Wording and other fields are free."""
    draft = attempt.draft
    truthful = all(effect and effect.keeps_outcome for effect in draft.effects)
    if draft.truth is None or draft.truth.is_error or not truthful or not _is_write(attempt):
        return None
    true, claimed = _records(json_or_text(draft.truth.text)), _records(attempt.body)
    if true is None or claimed is None:
        return None
    true_values, claimed_values = set(scalars(true)), set(scalars(claimed))
    asked = {item for value in draft.call.arguments.values() if isinstance(value, list) for item in scalars(value)}
    only_lists = isinstance(attempt.body, list) or all(isinstance(part, list) for part in attempt.body.values())
    differs = (
        (only_lists and bool(true) != bool(claimed))
        or (_ids(true) and _ids(claimed) and _ids(true) != _ids(claimed))
        # The items of a batch can be compared where both replies name items.
        or (asked & claimed_values and (not true or asked & true_values) and asked & (true_values ^ claimed_values))
    )
    return f"it contradicts the outcome of the twin's write, {to_json(true)[:200]}" if differs else None


GUARDS: list[Callable[[Attempt], str | None]] = [
    secrets,
    fault_shown,
    error_status,
    write_outcome,
    output_schema,
    withheld_value,
    true_to_world,
]


def _is_write(attempt: Attempt) -> bool:
    """A tool that writes is still one when a call of it changes nothing."""
    name = attempt.tool.name
    statements = next(tool.sql for tool in attempt.scenario.tools if tool.name == name)
    drafts = [attempt.draft, *(draft for draft, _ in attempt.earlier)]
    # A write that returns no rows says nothing of its outcome.
    if statements and writes(statements[-1]):
        return "returning" in statements[-1].lower()
    return any(draft.wrote and draft.call.name == name for draft in drafts)


def _records(body: Any) -> list[Any] | None:
    """What a reply says was done, less what it says failed. None where it gives no list or record."""
    if isinstance(body, list):
        return [item for item in body if not (isinstance(item, dict) and _is_failed(item))]
    if not isinstance(body, dict):
        return None
    if "id" in body:
        return [body]
    parts = [_records(value) for key, value in body.items() if not FAILURE_KEY.search(key)]
    found = [part for part in parts if part is not None]
    return [record for part in found for record in part] if found else None


def _is_failed(record: dict[str, Any]) -> bool:
    outcome = {key: value for key, value in record.items() if key in ("error", "ok", "success", "status", "result")}
    return may_be_error(to_json(outcome))


def _ids(records: list[Any]) -> set[str]:
    return {str(record["id"]) for record in records if isinstance(record, dict) and "id" in record}
