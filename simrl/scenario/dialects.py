"""Validation by JSON Schema as servers write it: any draft or a mix of them, with OpenAPI's `nullable`."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import regex
from jsonschema import Draft3Validator, Draft7Validator, Draft201909Validator, Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend
from referencing import Registry

from simrl.core.calls import to_json
from simrl.core.errors import suggest
from simrl.scenario.parameters import Keys, Schema, parts, subschemas, target
from simrl.scenario.patterns import compiled, matches

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")

_Keyword = Callable[[Validator, Any, Any, Schema], Iterable[ValidationError] | None]
_MAY_REFUSE_NULL = ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not")
_EXCLUSIVE_FLAGS = (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"))
_READ_NAME_PATTERNS = ("patternProperties", "additionalProperties", "unevaluatedProperties")

_FORMATS = FormatChecker([])
_FORMATS.checks("regex", regex.error)(lambda pattern: not isinstance(pattern, str) or bool(compiled(pattern)))


def validator(schema: Schema) -> Validator:
    return validator_from_json(to_json(schema))


def violation(schema_validator: Validator, value: Any) -> str | None:
    """How a value breaks a schema, if it does."""
    error = best_match(schema_validator.iter_errors(value))
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return f"{path}: {error.message}" if path else error.message


def schema_faults(schema: Schema) -> Iterator[tuple[Keys, str]]:
    """Where a schema is not JSON Schema, and why."""
    dialect = _dialect(schema)
    faults: list[tuple[Keys, str]] = []
    # The tools of one server often repeat the same definitions, and checking is slow.
    for key, value in without_old_forms(schema).items():
        faults += _keyword_faults(dialect, to_json({key: value}))
    yield from faults
    for keys, node in () if faults else subschemas(schema):
        if "$ref" not in node:
            continue
        if not isinstance(target(node["$ref"], schema), dict | bool):
            yield (*keys, "$ref"), f"{node['$ref']!r} is not inside this schema"
        elif any(part is node for part in parts(node, schema)):
            yield (*keys, "$ref"), f"{node['$ref']!r} leads back to itself, so no value could be checked"


def without_old_forms(schema: Schema) -> Schema:
    """A copy that names no draft, and in which draft 4's `exclusiveMinimum: true` is a bound, as it is today."""
    copy: Schema = json.loads(to_json(schema))
    flags = () if _dialect(schema) is Draft3Validator else _EXCLUSIVE_FLAGS
    for node in [node for _, node in subschemas(copy)]:
        node.pop("$schema", None)  # Or jsonschema would go back to its stock validator there.
        for flag, bound in flags:
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
    return copy


@lru_cache(maxsize=1024)
def validator_from_json(schema_json: str) -> Validator:
    schema = json.loads(schema_json)
    # With an empty registry, a $ref is never fetched from the network.
    return _extended(_dialect(schema))(without_old_forms(schema), registry=Registry())


def _dialect(schema: Schema) -> type[Validator]:
    """MCP's default is 2020-12. Servers often name the wrong draft or none, so a tuple's notation counts for more."""
    named, nodes = str(schema.get("$schema")), [node for _, node in subschemas(schema)]
    if "draft-03" in named:
        return Draft3Validator
    if any("prefixItems" in node for node in nodes):
        return Draft202012Validator
    if "2019-09" in named:
        return Draft201909Validator
    is_old = re.search("draft-0[467]", named) or any(isinstance(node.get("items"), list) for node in nodes)
    return Draft7Validator if is_old else Draft202012Validator


@cache
def _extended(dialect: type[Validator]) -> type[Validator]:
    keywords: dict[str, _Keyword] = {
        "dependencies": Draft7Validator.VALIDATORS["dependencies"],
        **{key: Draft202012Validator.VALIDATORS[key] for key in ("dependentRequired", "dependentSchemas")},
        **dialect.VALIDATORS,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
    }
    keywords |= {key: _unless_nullable(keywords[key]) for key in _MAY_REFUSE_NULL if key in keywords}
    keywords |= {key: _by_matched_names(key, keywords[key]) for key in _READ_NAME_PATTERNS if key in keywords}
    extended: type[Validator] = extend(dialect, keywords)  # type: ignore[no-untyped-call]
    return extended


def _multiple_of(checker: Validator, step: float, value: Any, _: Schema) -> Iterator[ValidationError]:
    """By the decimals as written. In binary, 19.99 is no multiple of 0.01."""
    if checker.is_type(value, "number") and (abs(value) == math.inf or Fraction(repr(value)) % Fraction(repr(step))):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(checker: Validator, pattern: str, value: Any, _: Schema) -> Iterator[ValidationError]:
    if checker.is_type(value, "string") and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _unless_nullable(keyword: _Keyword) -> _Keyword:
    def check(checker: Validator, rule: Any, value: Any, schema: Schema) -> Iterable[ValidationError] | None:
        is_allowed = value is None and True in (schema.get("nullable"), schema.get("x-nullable"))
        return None if is_allowed else keyword(checker, rule, value, schema)

    return check


def _by_matched_names(key: str, keyword: _Keyword) -> _Keyword:
    """jsonschema would match names with Python's `re`. So it is given, for each pattern, the names that match."""

    def check(checker: Validator, rule: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
        patterns = schema.get("patternProperties")
        if patterns and isinstance(value, dict):
            matched: dict[str, Any] = {}
            for pattern, wanted in patterns.items():
                for name in (name for name in value if matches(pattern, name)):
                    matched.setdefault(rf"\A{re.escape(name)}\Z", {"allOf": []})["allOf"].append(wanted)
            schema = schema | {"patternProperties": matched}
        for error in keyword(checker, schema[key], value, schema) or ():
            if patterns and (start := error.message.partition(" any of the regexes: "))[1]:
                error.message = f"{start[0]} any of the patterns {', '.join(map(repr, patterns))}"
            yield error

    return check


@lru_cache(maxsize=4096)
def _keyword_faults(dialect: type[Validator], keyword_json: str) -> tuple[tuple[Keys, str], ...]:
    checker = dialect(dialect.META_SCHEMA, format_checker=_FORMATS)
    errors = (best_match([error]) for error in checker.iter_errors(json.loads(keyword_json)))
    return tuple(dict.fromkeys((tuple(error.absolute_path), _explained(error)) for error in errors))


def _explained(error: ValidationError) -> str:
    keyword, value = error.absolute_path[-1], error.instance
    if keyword == "type" and isinstance(value, str) and error.validator != "type":
        return f"there is no type {value!r}{suggest(value, _TYPES)}"
    if keyword == "required" and isinstance(value, bool):
        return "`required` is a list of names, and stands beside `properties`"
    return error.message
