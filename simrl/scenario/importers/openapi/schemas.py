"""The schemas of an OpenAPI document, as the JSON Schema of one tool, which must stand on its own."""

import re
from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Any

from simrl.core.calls import to_json
from simrl.core.documents import LocatedDict
from simrl.core.errors import Problem
from simrl.scenario.importers.openapi.document import Document, Unusable, mapping, sequence
from simrl.scenario.parameters import Schema, subschemas, with_subschemas

_DEFS = "#/$defs/"
_NOT_FOR_A_POLICY = {
    *("xml", "externalDocs", "discriminator", "example", "examples", "readOnly", "writeOnly", "collectionFormat"),
    *("$id", "$schema", "$anchor", "$comment", "$defs", "definitions", "id"),
}
_ANNOTATIONS = {"description", "title", "default", "deprecated", "nullable", "examples"}
_SHORT_CHARS = 200
_DEEPEST_INLINED = 12
"""In schemas. A long chain of references would else nest past what simrl reads."""


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[int, str] = {}
        self._written: dict[str, Any] = {}
        self._converted: dict[str, tuple[Any, list[Problem]]] = {}

    def standalone(self, schema: Schema, notes: list[Problem]) -> Schema:
        """What is referred to once, or is short, is written in place. The rest, and so each cycle, is in `$defs`."""
        root = self._convert(schema, notes)
        uses: Counter[str] = Counter()
        waiting = [root]
        while waiting:
            for name in _referred(waiting.pop()):
                uses[name] += 1
                if uses[name] == 1:
                    definition, problems = self._definition(name)
                    waiting.append(definition)
                    notes += problems
        kept: list[str] = []
        whole: Schema = self._inlined(root, uses, kept, 0)
        for name in kept:  # The list grows meanwhile.
            whole.setdefault("$defs", {})[name] = self._inlined(self._definition(name)[0], uses, kept, 0)
        return whole

    def _definition(self, name: str) -> tuple[Any, list[Problem]]:
        if name not in self._converted:
            problems: list[Problem] = []
            self._converted[name] = self._convert(self._written[name], problems), problems
        return self._converted[name]

    def _convert(self, node: Any, notes: list[Problem]) -> Any:
        if not isinstance(node, dict):
            return node
        schema = {key: value for key, value in node.items() if not (key in _NOT_FOR_A_POLICY or key.startswith("x-"))}
        if node.get("x-nullable") is True:
            schema["nullable"] = True
        if isinstance(node.get("example"), str | int | float) and len(str(node["example"])) < _SHORT_CHARS:
            schema["examples"] = [node["example"]]
        if node.get("type") == "file":
            schema |= {"type": "string", "format": "binary"}
        if "oneOf" in schema and "anyOf" not in schema:
            # Branches often overlap, and differ by a discriminator. The server will say which one it reads.
            schema["anyOf"] = schema.pop("oneOf")
        if only_in_replies := self._read_only_fields(node):
            schema = self._without(schema, only_in_replies)
        if "$ref" in schema:
            try:
                schema["$ref"] = _DEFS + self._name_of(node)
            except Unusable as error:
                notes.append(Problem(f"{error}, so any value is taken there", getattr(node, "place", None)))
                del schema["$ref"]
        return with_subschemas(schema, lambda part: self._convert(part, notes))

    def _composed(self, schema: Any) -> list[Schema]:
        """It and all that it refers to or has under `allOf`, at any remove."""
        found: dict[int, Schema] = {}
        waiting = [schema]
        while waiting:
            if isinstance(part := waiting.pop(), dict) and id(part) not in found:
                found[id(part)] = part
                waiting += sequence(part.get("allOf"))
                with suppress(Unusable):
                    waiting += [self._document.target(part)] if isinstance(part, LocatedDict) and "$ref" in part else []
        return list(found.values())

    def _read_only_fields(self, schema: Any) -> set[str]:
        fields = (field for part in self._composed(schema) for field in mapping(part.get("properties")).items())
        return {name for name, field in fields if any(part.get("readOnly") is True for part in self._composed(field))}

    def _without(self, schema: Schema, names: set[str], depth: int = 0) -> Schema:
        """One part of an `allOf` may require a field that another says is only in replies."""
        if depth > _DEEPEST_INLINED:
            raise Unusable("its `allOf` goes in a circle")
        copy = dict(schema)
        if isinstance(schema.get("properties"), dict):
            copy["properties"] = {name: field for name, field in schema["properties"].items() if name not in names}
        if isinstance(schema.get("required"), list):
            copy["required"] = [name for name in schema["required"] if str(name) not in names]
        if isinstance(schema.get("allOf"), list):
            copy["allOf"] = [self._part_without(part, names, depth + 1) for part in schema["allOf"]]
        return copy

    def _part_without(self, part: Any, names: set[str], depth: int) -> Any:
        """A reference is written out only if it requires such a field without knowing: others may share its target."""
        required = {str(name) for each in self._composed(part) for name in sequence(each.get("required"))}
        if not (required & names) - self._read_only_fields(part):
            return part
        return self._without(self._document.followed(part), names, depth)

    def _name_of(self, reference: Any) -> str:
        assert isinstance(reference, LocatedDict)
        if not isinstance(target := self._document.target(reference), dict | bool):
            raise Unusable(f"the reference {reference['$ref']!r} leads to no schema")
        if id(target) not in self._names:
            stem = re.sub(r"[^\w.-]", "_", str(reference["$ref"]).rpartition("/")[2], flags=re.ASCII) or "schema"
            name = next(name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in self._written)
            self._names[id(target)], self._written[name] = name, target
        return self._names[id(target)]

    def _inlined(self, node: Any, uses: Counter[str], kept: list[str], depth: int) -> Any:
        if not isinstance(node, dict):
            return node
        schema = with_subschemas(node, lambda part: self._inlined(part, uses, kept, depth + 1))
        if len(parts := sequence(schema.get("allOf"))) == 1:  # Before 3.1, the only way to describe a reference.
            schema = _joined(parts[0], {key: value for key, value in schema.items() if key != "allOf"})
        if "$ref" in node:
            definition = self._definition(name := node["$ref"].removeprefix(_DEFS))[0]
            is_short = not _referred(definition) and len(to_json(definition)) < _SHORT_CHARS
            if is_short or (uses[name] == 1 and depth < _DEEPEST_INLINED):
                beside = {key: value for key, value in schema.items() if key != "$ref"}
                schema = _joined(self._inlined(definition, uses, kept, depth + 1), beside)
            elif name not in kept:
                kept.append(name)
        return _with_null(schema) if schema.pop("nullable", None) is True else schema


def _referred(schema: Any) -> list[str]:
    return [node["$ref"].removeprefix(_DEFS) for _, node in subschemas(schema) if "$ref" in node]


def _joined(inner: Any, beside: Schema) -> Schema:
    if isinstance(inner, dict) and all(key in _ANNOTATIONS or inner.get(key) == beside[key] for key in beside):
        return inner | beside
    return beside | {"allOf": [inner, *sequence(beside.get("allOf"))]}


def _with_null(schema: Schema) -> Schema:
    """OpenAPI 3.0's `nullable`, as JSON Schema says it."""
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        notes = {key: value for key, value in schema.items() if key in _ANNOTATIONS}
        return notes | {"anyOf": [{k: v for k, v in schema.items() if k not in notes}, {"type": "null"}]}
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind, "null"]
    elif isinstance(kind, list) and "null" not in kind:
        schema["type"] = [*kind, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
