"""The table that an answer should be, and how to compare with it, in the terms of WideSearch's task files."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from simrl.core.errors import Place, suggest
from simrl.core.state import Row
from simrl.core.tables import read_csv
from simrl.core.validation import Model, Name
from simrl.scenario.code import beside
from simrl.worlds.facts import shown
from simrl.worlds.questions import comparison_for


def heading(name: str) -> str:
    """What the spellings of one header have in common."""
    return "".join(name.lower().split())


Heading = Annotated[Name, AfterValidator(heading)]
Preprocess = Literal["norm_str", "extract_number", "norm_date"]
Metric = Literal["exact_match", "number_near", "date_near", "url_match", "in_match", "llm_judge"]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Comparison(Model):
    preprocess: Annotated[tuple[Preprocess, ...], BeforeValidator(_listed)] = ()
    metric: Annotated[tuple[Metric, ...], BeforeValidator(_listed)] = ("exact_match",)
    criterion: float | str | None = Field(None, union_mode="left_to_right")
    """For `number_near`, the relative tolerance. For `llm_judge`, what the judge is told."""

    @model_validator(mode="after")
    def _tolerance_is_a_number(self) -> Self:
        if "number_near" in self.metric and isinstance(self.criterion, str):
            raise ValueError("the criterion of number_near is a relative tolerance, such as 0.02")
        return self


class Evaluation(Model):
    required: tuple[Heading, ...] = ()
    """By default, every column of the gold table."""
    unique_columns: Annotated[tuple[Heading, ...], BeforeValidator(_listed)] = ()
    """By default, the first."""
    eval_pipeline: dict[Heading, Comparison] = Field(default_factory=dict)
    """A column that is left out is compared exactly, as numbers, dates or text."""

    def completed(self, gold: Sequence[Mapping[str, Any]]) -> "Evaluation":
        """With the defaults filled in. Raises ValueError if it does not fit the gold table."""
        if not gold:
            raise ValueError("the gold table has no rows")
        rows = [{heading(name): cell for name, cell in row.items()} for row in gold]
        required = self.required or tuple(rows[0])
        for name in required:
            if lacking := next((row for row in rows if name not in row), None):
                raise ValueError(f"the gold table has no column {name!r}{suggest(name, lacking)}")
        for name in self.unique_columns:
            if name not in required:
                raise ValueError(f"unique_columns: there is no column {name!r}{suggest(name, required)}")
        for name in self.eval_pipeline:
            if name not in rows[0]:
                raise ValueError(f"eval_pipeline: there is no column {name!r}{suggest(name, required)}")
        pipeline = {
            name: self.eval_pipeline.get(name) or Comparison(**comparison_for(shown(row[name]) for row in rows))
            for name in required
        }
        return Evaluation(required=required, unique_columns=self.unique_columns or required[:1], eval_pipeline=pipeline)


class GoldTable(Evaluation):
    rows: list[Row] | None = None
    """In a file, also the path of a CSV file."""
    sql: Name | None = None
    """Run on the initial state."""

    @model_validator(mode="wrap")
    @classmethod
    def _read_rows(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, dict) and isinstance(data.get("rows"), str):
            place = getattr(data, "places", {}).get("rows") or Place("")
            data["rows"] = read_csv(beside(place, data["rows"]))
        table = handler(data)
        if (table.rows is None) == (table.sql is None):
            raise ValueError("give either rows or sql")
        if table.rows is not None:
            table.completed(table.rows)
        return table
