"""An operation as a tool. Its parameters keep their names, and the request's body is `body`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from simrl.core.calls import is_too_deep
from simrl.core.documents import LocatedDict, LocatedList, located
from simrl.core.errors import InputError, Problem
from simrl.scenario.importers.openapi.access import credential_parameters
from simrl.scenario.importers.openapi.document import Document, Unusable, mapping, sequence
from simrl.scenario.importers.openapi.operations import Operation
from simrl.scenario.importers.openapi.schemas import Schemas
from simrl.scenario.parameters import Schema
from simrl.scenario.real.http import BODY, HEADER_NAME, PLACEHOLDER, RESERVED_HEADERS

MAX_DESCRIPTION_CHARS = 1024
"""Chat APIs refuse longer ones."""

_JSON, _FORM, _MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
_LOCATIONS = ("path", "query", "header", "cookie")
_COLLECTION_FORMATS = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_NOT_SCHEMA = ("name", "in", "required", "allowEmptyValue", "schema", "style", "explode", "allowReserved")


def as_tools(document: Document, operations: Iterable[Operation], notes: list[Problem]) -> LocatedList:
    """As entries of a scenario's `tools`. They have yet to pass `usable_tools`."""
    tools, schemas, problems = LocatedList(document.root.place), Schemas(document), list[Problem]()
    for operation in operations:
        try:
            tools.add(_tool(document, schemas, operation, problems), operation.place)
        except Unusable as error:
            problems.append(Problem(f"left out: {operation.name!r}: {error}", operation.place))
    if not tools:
        raise InputError(*problems[:20])
    notes += dict.fromkeys(problems)
    return tools


def _tool(document: Document, schemas: Schemas, operation: Operation, notes: list[Problem]) -> LocatedDict:
    # Some documents tell operations of one path apart by a fragment, which is never sent.
    route: dict[str, Any] = {"method": operation.method, "path": operation.path.partition("#")[0]}
    listed = _parameters(document, operation)
    body = _swagger_body(document, operation, listed) if document.is_swagger else _body(document, operation)
    properties: dict[str, Any] = {}
    required = []
    for parameter in _for_a_policy(document, listed):
        argument = name = parameter["name"]
        while argument in properties or (argument == BODY and body):
            argument += f"_{parameter['in']}"
        properties[argument] = _described(_schema_of(parameter), parameter)
        required += [argument] if parameter.get("required") is True or parameter["in"] == "path" else []
        how = _style(document, parameter) | ({"name": name} if argument != name else {})
        if how or parameter["in"] in ("header", "cookie") or name == BODY:
            route.setdefault("parameters", {})[argument] = {"in": parameter["in"]} | how
    if body:
        properties[BODY] = _described(body["schema"], body)
        required += [BODY] if body.get("required") is True else []
        route |= body["route"]
    successes = [code for code in mapping(operation.written.get("responses")) if re.fullmatch(r"2\d\d", code, re.ASCII)]
    route["status"] = int(min(successes, default=200))
    servers = operation.written.get("servers") or operation.path_item.get("servers")
    if servers and servers != document.root.get("servers"):
        cause = f"{operation.name!r} names a server of its own, but is sent to real.http"
        notes.append(Problem(cause, operation.place))

    whole = {"type": "object", "properties": properties, **({"required": required} if required else {})}
    # An argument that the request has no place for would be dropped in silence.
    parameters = schemas.standalone(whole | {"additionalProperties": False}, notes)
    tool = {"name": operation.name, "description": _description(operation), "parameters": parameters}
    if is_too_deep([{"tools": [tool]}]):
        raise Unusable("its schema is nested too deeply")
    entry: LocatedDict = located(
        tool | {"read_only": operation.method in ("GET", "HEAD", "OPTIONS"), "http": route}, operation.place
    )
    return entry


def _parameters(document: Document, operation: Operation) -> list[dict[str, Any]]:
    """Those of the path come first. One that the path names and the document forgot is text."""
    names = PLACEHOLDER.findall(operation.path.partition("#")[0])
    found = {("path", name): {"name": name, "in": "path", "type": "string"} for name in names}
    for written in (*sequence(operation.path_item.get("parameters")), *sequence(operation.written.get("parameters"))):
        parameter = document.followed(written)
        location, name = parameter.get("in"), parameter.get("name", BODY if parameter.get("in") == "body" else None)
        if location not in (*_LOCATIONS, *(("body", "formData") if document.is_swagger else ())):
            raise Unusable(f"its parameter {name!r} is `in: {location}`, which this version of OpenAPI does not have")
        if not isinstance(name, str | int) or name == "":
            raise Unusable("one of its parameters has no name")
        if location != "path" or str(name) in names:
            found[location, str(name)] = parameter | {"name": str(name)}
    return list(found.values())


def _for_a_policy(document: Document, parameters: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Credentials, and the headers that frame a request, are simrl's to send."""
    credentials = credential_parameters(document)
    for parameter in parameters:
        location, name = parameter["in"], parameter["name"].lower()
        is_reserved = location == "header" and (name in RESERVED_HEADERS or not HEADER_NAME.fullmatch(name))
        if location in _LOCATIONS and not is_reserved and (location, name) not in credentials:
            yield parameter


def _schema_of(parameter: dict[str, Any]) -> Any:
    if content := mapping(parameter.get("content")):
        return mapping(next(iter(content.values()))).get("schema", {})
    if "schema" in parameter:
        return parameter["schema"]
    return {key: value for key, value in parameter.items() if key not in (*_NOT_SCHEMA, "$ref")}


def _described(schema: Any, owner: dict[str, Any]) -> Schema:
    description = owner.get("description")
    return {"allOf": [schema]} | ({"description": description} if description and isinstance(description, str) else {})


def _style(document: Document, parameter: dict[str, Any]) -> dict[str, Any]:
    """Only what differs from the default."""
    in_pairs = parameter.get("in") not in ("path", "header")
    if not document.is_swagger:
        if any("json" in kind for kind in mapping(parameter.get("content"))):
            return {"style": "json"}
        style = parameter.get("style", default := "form" if in_pairs else "simple")
        explode = parameter.get("explode", style == "form")
        return ({} if style == default else {"style": style}) | (
            {} if explode == (style == "form") else {"explode": explode}
        )
    if parameter.get("type") != "array" or (written := str(parameter.get("collectionFormat"))) == "multi":
        return {}
    if written in _COLLECTION_FORMATS:
        return {"style": _COLLECTION_FORMATS[written]}
    return {"explode": False} if in_pairs else {}


def _body(document: Document, operation: Operation) -> dict[str, Any]:
    written = document.followed(operation.written.get("requestBody"))
    if not (content := mapping(written.get("content"))):
        return {}
    media = mapping(content[kind := _best(content)])
    encoding = {name: _style(document, mapping(how)) for name, how in mapping(media.get("encoding")).items()}
    return written | _sent_as(document, kind, media.get("schema", {}), encoding)


def _swagger_body(document: Document, operation: Operation, parameters: list[dict[str, Any]]) -> dict[str, Any]:
    kinds = list(map(str, sequence(operation.written.get("consumes", document.root.get("consumes")))))
    for parameter in (parameter for parameter in parameters if parameter["in"] == "body"):
        return parameter | _sent_as(document, _best(kinds or [_JSON]), parameter.get("schema", {}), {})
    if not (fields := {parameter["name"]: parameter for parameter in parameters if parameter["in"] == "formData"}):
        return {}
    required = [name for name, field in fields.items() if field.get("required") is True]
    schema = {"type": "object", "properties": {name: _schema_of(field) for name, field in fields.items()}}
    has_files = any(field.get("type") == "file" for field in fields.values())
    kind = _MULTIPART if has_files or (_MULTIPART in kinds and _FORM not in kinds) else _FORM
    encoding = {name: _style(document, field) for name, field in fields.items()}
    return {"required": bool(required)} | _sent_as(
        document, kind, schema | ({"required": required} if required else {}), encoding
    )


def _best(kinds: Iterable[str]) -> str:
    def rank(kind: str) -> int:
        plain = kind.partition(";")[0].strip()
        is_json = plain.endswith(("/json", "+json"))
        return [plain == _JSON, is_json, plain == _FORM, plain == _MULTIPART, plain == "*/*", True].index(True)

    return min(kinds, key=rank)


def _sent_as(document: Document, kind: str, schema: Any, encoding: dict[str, Any]) -> dict[str, Any]:
    """The body's `schema`, and its keys of the tool's `route`."""
    if "*" in kind:
        kind = _JSON if kind == "*/*" or kind.endswith(("json", "application/*")) else "application/octet-stream"
    plain = kind.partition(";")[0].strip().lower()
    if not (plain.endswith(("/json", "+json")) or plain in (_FORM, _MULTIPART)):
        # XML, CSV or a file, which the policy writes out as text.
        return {"schema": {"type": "string", "contentMediaType": kind}, "route": {"content_type": kind}}
    fields = mapping(document.followed(schema).get("properties")) if plain == _MULTIPART else {}
    uploads = [name for name, field in fields.items() if _is_file(document, field)]
    styles = {name: style for name, style in encoding.items() if style}
    return {"schema": schema, "route": {"content_type": kind, "encoding": styles, "uploads": uploads}}


def _is_file(document: Document, schema: Any) -> bool:
    field = document.followed(schema)
    field = document.followed(field["items"]) if "items" in field else field
    return field.get("type") == "file" or field.get("format") == "binary" or "contentMediaType" in field


def _description(operation: Operation) -> str:
    parts = [str(operation.written.get(key) or "").strip() for key in ("summary", "description")]
    text = "\n".join(dict.fromkeys(filter(None, parts))) or f"{operation.method} {operation.path}"
    text = f"Deprecated. {text}" if operation.written.get("deprecated") is True else text
    return text if len(text) <= MAX_DESCRIPTION_CHARS else f"{text[: MAX_DESCRIPTION_CHARS - 3]}..."
