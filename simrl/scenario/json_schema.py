"""The JSON Schema of scenario and pack files, for editors.

The models describe a scenario once it is assembled. People write it before: with paths, includes, sentences,
and entries that only amend another file's. So the models' schema is widened here to what `assembly` accepts.
"""

import json
import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from simrl.core.files import BUNDLED
from simrl.scenario.assembly import PACK_KEYS
from simrl.scenario.importers.tools import ToolImport
from simrl.scenario.merging import NAMED_BY
from simrl.scenario.schema import Scenario
from simrl.scenario.targets import GROUPS

SCHEMA_FILE = BUNDLED / "scenarios" / "scenario.schema.json"

_ENTRIES = {"tools": "ToolSpec", "perturbations": "Perturbation", "tasks": "TaskSpec"}


def scenario_schema() -> dict[str, Any]:
    parts = models_json_schema(
        [(Scenario, "validation"), (ToolImport, "validation")],
        ref_template="#/definitions/{model}",
        schema_generator=_AsWritten,
    )[1]["$defs"]
    root = parts.pop("Scenario")
    keys = root["properties"]
    _name_files(parts)
    # Whatever `extends` merges may be given in part. The entries of other lists are always whole.
    for name in _merged(root, parts) | set(_ENTRIES.values()):
        parts[name].pop("required", None)
    for section, name in _ENTRIES.items():
        parts[name]["properties"]["remove"] = {"type": "boolean", "description": "Delete the inherited entry."}
        parts[name]["required"] = [NAMED_BY[section]]

    perturbation = parts["Perturbation"]
    perturbation["properties"]["include"] = _text("A pack, by name or path. Keys beside this one are set on each.")
    perturbation["properties"]["tools"]["anyOf"].append({"enum": list(GROUPS)})
    perturbation["anyOf"] = [{"required": perturbation.pop("required")}, {"required": ["include"]}]
    keys["perturbations"]["items"] = _either(_text("A sentence for the world model."), _ref("Perturbation"))

    keys["tools"]["items"] = _either(_ref("ToolImport"), _ref("ToolSpec"))
    keys["tools"] = _either(_text("A tool file."), _ref("ToolImport"), keys["tools"])
    tasks_file = {"properties": {"from": _text("A JSON Lines file of tasks.")}, "additionalProperties": False}
    keys["tasks"]["items"] = _either({"type": "object", "required": ["from"]} | tasks_file, _ref("TaskSpec"))
    keys["extends"] = _text("A scenario, by name or path, that this file changes.")
    keys["template"]["description"] = "A Jinja file to use in place of the domain's prompt."

    is_pack = {"required": ["perturbations"], "propertyNames": {"enum": list(PACK_KEYS)}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A simrl scenario, or a pack of perturbations",
        "type": "object",
        "properties": keys,
        "additionalProperties": False,
        "anyOf": [{"required": ["tools", "tasks"]}, {"required": ["extends"]}, is_pack],
        "definitions": {name: parts[name] for name in sorted(_used(keys, parts))},
    }


def _name_files(parts: dict[str, Any]) -> None:
    """Where a model holds what a file says, people write the file's name."""
    parts["Code"] = _text("A class or function, as `file.py:name`.") | {"pattern": r"\.py:\w+$"}
    state = parts["StateSpec"]["properties"]
    state["tables"]["additionalProperties"]["anyOf"].append(_text("A CSV or SQLite file."))
    state["tables"] = _either(_text("A SQLite file, for all of its tables."), state["tables"])
    theme = _text("A theme of fictional worlds, by name or path.")
    themes = parts["WorldSpec"]["properties"]["theme"] = _either(theme, {"type": "array", "items": theme})
    state["world"]["anyOf"].append(themes)
    parts["GoldTable"]["properties"]["rows"]["anyOf"].append(_text("A CSV file."))


class _AsWritten(GenerateJsonSchema):
    """In draft 7, which is what most editors read."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        result = super().tuple_schema(schema)
        if "prefixItems" in result:
            result["items"] = result.pop("prefixItems")
        return result

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        # Without its tag, an amendment may fit several.
        return _either(*super().tagged_union_schema(schema)["oneOf"])

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Such a function expands a short form, and unless it says which, any but a misspelt mapping may be one."""
        full = super().function_before_schema(schema)
        if "json_schema_input_schema" in schema:
            return full
        lone_entry = [full["items"]] if isinstance(full.get("items"), dict) else []
        return _either(full, *lone_entry, {"not": {"type": "object"}})

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A section may be left blank."""
        result = super().default_schema(schema)
        if "default_factory" not in schema and schema["default"] not in ("", ()):
            return result
        if "$ref" in result:
            return _either(result, {"type": "null"})
        return result | {"type": [result["type"], "null"]} if isinstance(result.get("type"), str) else result


def _merged(root: dict[str, Any], parts: dict[str, Any]) -> set[str]:
    """The definitions that are reached through mappings and named entries alone."""
    found: set[str] = set()
    pending = [root, *(parts[name] for name in _ENTRIES.values())]
    while pending:
        if not isinstance(node := pending.pop(), dict):
            continue
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in found:
            found.add(name)
            pending.append(parts[name])
        pending += [*node.get("properties", {}).values(), *node.get("anyOf", ()), node.get("additionalProperties")]
    return found


def _used(node: Any, parts: dict[str, Any]) -> set[str]:
    names: set[str] = set()
    while new := set(re.findall(r'"#/definitions/([^"]+)"', json.dumps(node))) - names:
        names, node = names | new, [parts[name] for name in new]
    return names


def _either(*schemas: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": list(schemas)}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/definitions/{name}"}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}
