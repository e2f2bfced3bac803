"""The checks that a task may carry. `simrl.rewards` evaluates them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, NonNegativeInt, Tag, model_validator

from simrl.core.calls import to_json
from simrl.core.validation import Model, Name
from simrl.sandbox.settings import ShellName
from simrl.scenario.gold import GoldTable
from simrl.scenario.hidden_state import WorkspacePath, workspace_path
from simrl.scenario.variables import fill, fill_text


class Comparing(Model):
    comparisons: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="after")
    def _compares_something(self) -> Self:
        if self.comparisons and not self.given:
            raise ValueError(f"say what to expect, with one of: {', '.join(self.comparisons)}")
        return self

    @property
    def given(self) -> dict[str, Any]:
        """The comparisons that were written. `equals: null` is one of them."""
        return {name: getattr(self, name) for name in self.comparisons if name in self.model_fields_set}

    def filled(self, values: Mapping[str, Any]) -> Self:
        """With `{var}` replaced. SQL is left alone: it takes its variables bound, as `:var`."""
        return self.model_copy(update=fill(self.given, values))


class BaseCheck(Comparing):
    def __str__(self) -> str:
        return to_json(self.model_dump(mode="json", by_alias=True, exclude_unset=True))


class SqlCheck(BaseCheck):
    comparisons = ("equals", "at_least", "at_most")
    sql: Name
    equals: Any = None
    at_least: float = 0
    at_most: float = 0


class UnchangedCheck(BaseCheck):
    unchanged: Name


class FileCheck(BaseCheck):
    comparisons = ("contains", "equals", "exists", "unchanged")
    file: WorkspacePath
    contains: Any = None
    equals: Any = None
    exists: bool = True
    unchanged: bool = True

    def filled(self, values: Mapping[str, Any]) -> Self:
        return super().filled(values).model_copy(update={"file": fill_text(self.file, values)})


class ExpectedAnswer(Comparing):
    comparisons = ("equals", "set", "contains")
    equals: Any = None
    set: Any = None
    contains: Any = None


class AnswerCheck(BaseCheck):
    answer: ExpectedAnswer

    def filled(self, values: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"answer": self.answer.filled(values)})


class CalledCheck(BaseCheck):
    called: Name
    arguments: dict[str, Any] = Field(default_factory=dict, alias="with")
    times: NonNegativeInt | None = None
    any_order: bool = False
    """A list in `with` matches the same items in any order."""

    def filled(self, values: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"arguments": fill(self.arguments, values)}) if self.arguments else self


class RubricCheck(BaseCheck):
    rubric: Name

    def filled(self, values: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"rubric": fill_text(self.rubric, values)})


class RunCheck(BaseCheck):
    """A command, which runs on the final files in a sandbox of its own."""

    run: Name
    env: dict[ShellName, Any] = Field(default_factory=dict)
    """The way for a variable into the command, which is never filled in."""
    files: dict[WorkspacePath, str] = Field(default_factory=dict)
    """Written over the final files first: tests that the policy can neither read nor change."""
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0
    prints: Any = None
    """Text that the output must hold, or a list of such."""
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 60
    without_shell: "Check | None" = None
    """It decides in the command's place wherever the policy had no real shell."""

    def filled(self, values: Mapping[str, Any]) -> Self:
        files = {workspace_path(fill_text(path, values)): text for path, text in self.files.items()}
        changes = {
            "env": fill(self.env, values),
            "files": files,
            "prints": fill(self.prints, values),
            "without_shell": self.without_shell and self.without_shell.filled(values),
        }
        return self.model_copy(update={key: value for key, value in changes.items() if key in self.model_fields_set})

    def __str__(self) -> str:
        return to_json(self.model_dump(mode="json", exclude_unset=True, exclude={"files", "without_shell"}))


def _table_form(value: Any) -> str:
    return "named" if isinstance(value, str) else "written"


class TableCheck(BaseCheck):
    table: Annotated[
        Annotated[Literal["world"], Tag("named")] | Annotated[GoldTable, Tag("written")], Discriminator(_table_form)
    ]
    """`world` is the answer to the question that `state.world` drew."""

    def __str__(self) -> str:
        # A gold table may have thousands of rows.
        if isinstance(self.table, GoldTable) and self.table.rows:
            return to_json({"table": {"columns": list(self.table.rows[0]), "rows": len(self.table.rows)}})
        return super().__str__()


class Combination(BaseCheck):
    """A check that is made of other checks."""

    keyword: ClassVar[str]

    @property
    def parts(self) -> "tuple[Check, ...]":
        raise NotImplementedError

    def mapped(self, change: "Callable[[Check], Check]") -> Self:
        (name,) = type(self).model_fields
        parts = tuple(map(change, self.parts))
        return self.model_copy(update={name: parts[0] if isinstance(self, NotCheck) else parts})

    def filled(self, values: Mapping[str, Any]) -> Self:
        return self.mapped(lambda part: part.filled(values))

    def __str__(self) -> str:
        parts = ", ".join(map(str, self.parts))
        return f'{{"{self.keyword}": {parts if isinstance(self, NotCheck) else f"[{parts}]"}}}'


class AnyCheck(Combination):
    keyword = "any"
    alternatives: "tuple[Check, ...]" = Field(alias="any", min_length=1)

    @property
    def parts(self) -> "tuple[Check, ...]":
        return self.alternatives


class AllCheck(Combination):
    keyword = "all"
    requirements: "tuple[Check, ...]" = Field(alias="all", min_length=1)

    @property
    def parts(self) -> "tuple[Check, ...]":
        return self.requirements


class NotCheck(Combination):
    keyword = "not"
    negated: "Check" = Field(alias="not")

    @property
    def parts(self) -> "tuple[Check, ...]":
        return (self.negated,)


# `file` comes before `unchanged`, which is also one of its comparisons.
_KINDS = ("sql", "file", "unchanged", "answer", "called", "table", "rubric", "run", "any", "all", "not")


def _kind(value: Any) -> str | None:
    if isinstance(value, Combination):
        return f"{value.keyword} check"
    keys = type(value).model_fields if isinstance(value, BaseCheck) else value
    return next((f"{kind} check" for kind in _KINDS if isinstance(keys, dict) and kind in keys), None)


Check = Annotated[
    Annotated[SqlCheck, Tag("sql check")]
    | Annotated[FileCheck, Tag("file check")]
    | Annotated[UnchangedCheck, Tag("unchanged check")]
    | Annotated[AnswerCheck, Tag("answer check")]
    | Annotated[CalledCheck, Tag("called check")]
    | Annotated[TableCheck, Tag("table check")]
    | Annotated[RubricCheck, Tag("rubric check")]
    | Annotated[RunCheck, Tag("run check")]
    | Annotated[AnyCheck, Tag("any check")]
    | Annotated[AllCheck, Tag("all check")]
    | Annotated[NotCheck, Tag("not check")],
    Discriminator(
        _kind,
        custom_error_type="unknown_check",
        custom_error_message=f"a check is a mapping with one of these keys: {', '.join(_KINDS)}",
    ),
]


def simple_checks(checks: Iterable[Check]) -> Iterator[Check]:
    """The checks, with each `any`, `all` and `not` replaced by those inside it. A `without_shell` is among them."""
    for check in checks:
        yield from simple_checks(check.parts) if isinstance(check, Combination) else [check]
        if isinstance(check, RunCheck) and check.without_shell:
            yield from simple_checks([check.without_shell])


def settled(check: Check, *, has_shell: bool) -> Check:
    """The check as it is graded: each `without_shell` in it is dropped, or else takes its command's place."""
    if isinstance(check, Combination):
        return check.mapped(lambda part: settled(part, has_shell=has_shell))
    if not (isinstance(check, RunCheck) and check.without_shell):
        return check
    if has_shell:
        return check.model_copy(update={"without_shell": None})
    return settled(check.without_shell, has_shell=False)


def needs_a_judge(check: Check) -> bool:
    return any(isinstance(part, RubricCheck) for part in simple_checks([check]))


def guards(checks: Iterable[Check]) -> Iterator[Check]:
    """What the checks require to stay unchanged. An `any` requires that only if each of its alternatives does."""
    for check in checks:
        match check:
            case UnchangedCheck():
                yield check
            case FileCheck() if check.given.get("unchanged"):
                yield FileCheck(file=check.file, unchanged=True)
            case AllCheck():
                yield from guards(check.parts)
            case AnyCheck() if all(kept := [tuple(guards([part])) for part in check.parts]):
                yield AnyCheck(any=tuple(AllCheck(all=its) for its in kept))
