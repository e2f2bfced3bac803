"""From a call to its HTTP request. Each argument is escaped for its place, or refused if it cannot be."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from simrl.core.calls import text_or_json, to_json
from simrl.core.draws import digest
from simrl.core.errors import ToolError
from simrl.scenario.real.http import BODY, PLACEHOLDER, Parameter, RealHttp, Route
from simrl.scenario.schema import ToolSpec

MAX_TARGET_CHARS = 60_000

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}
_HEADER_VALUE = re.compile(r"[ -~]*")
_escaped = partial(quote, safe="")
_Pair = tuple[str, str]
"""A name and a value, both escaped."""


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    query: tuple[_Pair, ...]
    headers: dict[str, str]
    content: bytes | None


def request_for(tool: ToolSpec, arguments: dict[str, Any], api: RealHttp | None) -> HttpRequest:
    """With only the arguments that the tool declares. Raises `ToolError`, in words for the policy."""
    assert tool.http is not None
    declared = tool.properties
    try:
        return request_on(tool.http, {name: value for name, value in arguments.items() if name in declared}, api)
    except ToolError as error:
        raise ToolError(f"Invalid arguments for {tool.name}: {error}.") from None


def request_on(route: Route, arguments: dict[str, Any], api: RealHttp | None) -> HttpRequest:
    reserved, refuse_slashes = (api.query, api.refuse_slashes) if api else ({}, False)
    try:
        to_json(arguments).encode()
    except UnicodeEncodeError:
        raise ToolError("the text is not valid Unicode") from None
    template, _, written = route.path.partition("?")
    fixed = parse_qsl(written, keep_blank_values=True)
    taken = {*reserved, *dict(fixed)}
    in_path: dict[str, str] = {}
    headers: dict[str, str] = {}
    cookies: list[_Pair] = []
    query = [(_escaped(name), _escaped(value)) for name, value in fixed]
    for argument, value in arguments.items():
        if value is None or (argument == BODY and BODY not in route.parameters):
            continue
        parameter = route.parameters.get(argument, Parameter())
        name = parameter.name or argument
        if parameter.location == "path" or (parameter.location is None and name in route.placeholders):
            in_path[name] = _in_path(name, value, parameter)
        elif parameter.location == "header":
            headers[name] = _in_header(argument, value, parameter)
        elif parameter.location == "cookie":
            cookies += _pairs(name, value, parameter)
        else:
            pairs = list(_pairs(name, value, parameter))
            if clash := {unquote(key) for key, _ in pairs} & (taken | (arguments.keys() - {argument, name})):
                raise ToolError(f"{argument}: it cannot set {min(clash)!r}")
            query += pairs
    if cookies:
        headers["Cookie"] = "; ".join(map("=".join, cookies))
    path = "/".join(_segment(segment, in_path, refuse_slashes) for segment in template.split("/"))
    if len(path) + len(joined(query)) > MAX_TARGET_CHARS:
        raise ToolError(f"they would make a URL of over {MAX_TARGET_CHARS:,} characters")
    content = None
    if arguments.get(BODY) is not None and BODY not in route.parameters:
        headers["Content-Type"], content = _body(route, arguments[BODY])
    return HttpRequest(route.method, path, tuple(query), headers, content)


def joined(pairs: Collection[_Pair]) -> str:
    return "&".join(map("=".join, pairs))


def _segment(template: str, values: dict[str, str], refuse_slashes: bool) -> str:
    pieces = PLACEHOLDER.split(template)
    names = pieces[1::2]
    if missing := [name for name in names if not values.get(name)]:
        raise ToolError(f"{missing[0]}: it is part of the path, so it cannot be empty")
    segment = "".join(values[p] if odd % 2 else quote(p, safe="%:@!$&'()*+,;=") for odd, p in enumerate(pieces))
    # A server, or a proxy before it, may unescape a path before it resolves the dots. Tomcat reads `..;` as `..`.
    steps = re.split(r"[/\\]", unquote(unquote(segment)))
    if names and any(step.partition(";")[0] in (".", "..") for step in steps):
        raise ToolError(f"{names[0]}: it is part of the path, so it cannot hold `.` or `..` as a step")
    if names and refuse_slashes and len(steps) > 1:
        raise ToolError(f"{names[0]}: it is part of the path, so it cannot hold a slash")
    return segment


def _in_path(name: str, value: Any, parameter: Parameter) -> str:
    items = [_escaped(key) + "=" + _escaped(item) if key else _escaped(item) for key, item in _items(value, parameter)]
    if parameter.style == "matrix":
        if parameter.explode:
            return "".join(f";{item}" if isinstance(value, dict) else f";{_escaped(name)}={item}" for item in items)
        return f";{_escaped(name)}={','.join(items)}"
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    return _DELIMITERS.get(parameter.style or "", ",").join(items)


def _in_header(argument: str, value: Any, parameter: Parameter) -> str:
    items = (f"{key}={item}" if key else item for key, item in _items(value, parameter))
    text = unquote(_DELIMITERS.get(parameter.style or "", ",")).join(items)
    if not _HEADER_VALUE.fullmatch(text.replace("\t", " ")):
        raise ToolError(f"{argument}: it is sent as a header, so it must be one line of ASCII")
    return text.strip()


def _items(value: Any, parameter: Parameter) -> list[tuple[str, str]]:
    """Each with its key, where an object is exploded."""
    if parameter.style == "json":
        return [("", to_json(value))]
    if isinstance(value, dict):
        pairs = [(key, _text(item)) for key, item in value.items()]
        return pairs if parameter.explode else [("", text) for pair in pairs for text in pair]
    return [("", _text(item)) for item in (value if isinstance(value, list) else [value])]


def _pairs(name: str, value: Any, parameter: Parameter) -> Iterator[_Pair]:
    """For a query, a form or cookies."""
    style = parameter.style or "form"
    explodes = style == "form" if parameter.explode is None else parameter.explode
    if style == "deepObject":
        yield from _bracketed(name, value)
    elif style == "json" or not explodes:
        if items := [_escaped(item) for _, item in _items(value, parameter)]:
            yield _escaped(name), _DELIMITERS.get(style, ",").join(items)
    else:
        for key, given in value.items() if isinstance(value, dict) else [(name, value)]:
            for item in given if isinstance(given, list) else [given]:
                if item is not None:
                    yield _escaped(key), _escaped(_text(item))


def _bracketed(name: str, value: Any) -> Iterator[_Pair]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield _escaped(name), _escaped(_text(value))


def _text(value: Any) -> str:
    """To JSON Schema 3.0 is an integer, and to a server that expects one it is not."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return text_or_json(value)


def _body(route: Route, body: Any) -> tuple[str, bytes]:
    kind = route.content_type.partition(";")[0].strip().lower()
    if kind not in ("application/x-www-form-urlencoded", "multipart/form-data"):
        is_json = kind.endswith(("/json", "+json"))
        return route.content_type, (to_json(body) if is_json else _text(body)).encode()
    if not isinstance(body, dict):
        raise ToolError(f"{BODY}: it is sent as a form, so it must be an object")
    given = {name: value for name, value in body.items() if value is not None}
    if kind == "multipart/form-data":
        return _multipart(route, given)
    # An object's keys would otherwise pass for other fields of the form.
    styles = {name: Parameter(style="deepObject" if isinstance(item, dict) else None) for name, item in given.items()}
    pairs = [pair for name, value in given.items() for pair in _pairs(name, value, (styles | route.encoding)[name])]
    return route.content_type, joined(pairs).encode()


def _multipart(route: Route, fields: dict[str, Any]) -> tuple[str, bytes]:
    boundary = f"simrl-{digest(fields)}{digest(fields, 'again')}"  # A text cannot hold its own hash.
    parts = []
    for name, value in fields.items():
        field = quote(name, safe="[] ")
        head = f'Content-Disposition: form-data; name="{field}"'
        if name in route.uploads:
            head += f'; filename="{field}"\r\nContent-Type: application/octet-stream'
        if isinstance(value, dict):
            parts.append(f"{head}\r\nContent-Type: application/json\r\n\r\n{to_json(value)}")
        else:
            pairs = _pairs(name, value, route.encoding.get(name, Parameter()))
            parts += [f"{head}\r\n\r\n{unquote(text)}" for _, text in pairs]
    content = "".join(f"--{boundary}\r\n{part}\r\n" for part in parts) + f"--{boundary}--\r\n"
    return f"multipart/form-data; boundary={boundary}", content.encode()
