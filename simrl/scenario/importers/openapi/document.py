"""An OpenAPI document, from a file or a URL, and what its references point at."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from simrl.core.documents import LocatedDict, located, read_yaml
from simrl.core.errors import InputError, Place
from simrl.core.files import MAX_FILE_BYTES, YAML_SUFFIXES, read_text
from simrl.core.json_documents import read_json_values

_DOWNLOAD_S = 30
_MAX_HOPS = 32


class Unusable(Exception):
    """A part of the document cannot be understood. The rest can still be imported."""


def is_openapi(content: Any) -> bool:
    return isinstance(content, dict) and any(
        isinstance(content.get(k), str | int | float) for k in ("openapi", "swagger")
    )


class Document:
    def __init__(self, root: Any, place: Place, url: str | None = None) -> None:
        """`url` is where it was fetched from."""
        if not is_openapi(root):
            cause = "this is not an OpenAPI document, which has the key `openapi` or `swagger`"
            raise InputError.at(place, f"{cause}; for a list of tools, use --tools")
        key = "openapi" if "openapi" in root else "swagger"
        if not re.match(r"[23](\.|$)", version := str(root[key])):
            raise InputError.at(root.places[key], f"this is OpenAPI {version}, and simrl reads 2, 3.0 and 3.1")
        self.root: LocatedDict = root
        self.is_swagger = version.startswith("2")
        self.url = url
        self._files = {root.place.file: root}

    @classmethod
    def read(cls, source: str) -> "Document":
        if re.match("https?://", source, re.IGNORECASE):
            return cls._fetched(source)
        return cls(_content(Path(source)), Place(source))

    def target(self, reference: LocatedDict) -> Any:
        """What a `$ref` points at, in this file or in one beside it. Nothing is fetched."""
        written = str(reference["$ref"])
        file, _, pointer = written.partition("#")
        found: Any = self._file(file, reference.place) if file else self._files[reference.place.file]
        if pointer and not pointer.startswith("/"):
            raise Unusable(f"the reference {written!r} is not a JSON pointer")
        for step in pointer.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            choices = {str(n): item for n, item in enumerate(found)} if isinstance(found, list) else mapping(found)
            if key not in choices:
                raise Unusable(f"the reference {written!r} leads nowhere")
            found = choices[key]
        return found

    def followed(self, node: Any) -> dict[str, Any]:
        """A mapping that may be given by a reference. Keys beside the reference win."""
        beside: dict[str, Any] = {}
        for _ in range(_MAX_HOPS):
            if not (isinstance(node, LocatedDict) and "$ref" in node):
                return mapping(node) | beside if beside else mapping(node)
            beside = {key: value for key, value in node.items() if key != "$ref"} | beside
            node = self.target(node)
        raise Unusable("its references go in a circle")

    def _file(self, name: str, named_at: Place) -> Any:
        if self.url or re.match(r"[\w+.-]+:|//", name) or not unquote(name).isprintable():
            raise Unusable(f"{name!r} is not fetched; bundle the document into one file")
        path, root = (Path(named_at.file).parent / unquote(name)).resolve(), Path(self.root.place.file).resolve()
        if path == root:
            return self.root
        if not path.is_relative_to(root.parent):
            raise Unusable(f"{name!r} is outside the document's folder, and is not read; bundle the document")
        if str(path) not in self._files:
            try:
                self._files[str(path)] = _content(path)
            except InputError as error:
                raise Unusable(str(error.problems[0])) from None
        return self._files[str(path)]

    @classmethod
    def _fetched(cls, url: str) -> "Document":
        with tempfile.TemporaryDirectory() as folder:
            place = Place(_download(url, path := Path(folder, "openapi")))
            try:
                return cls(located(_content(path), place), place, place.file)
            except InputError as error:
                moved = (replace(p, place=Place(place.file, (p.place or place).line)) for p in error.problems)
                raise InputError(*moved) from None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _content(path: Path) -> Any:
    """A URL often has no suffix to tell JSON from YAML by."""
    opening = read_text(path).lstrip()[:1]
    if opening == "<":
        raise InputError.at(Place(str(path)), "this is a web page; give the JSON or YAML document that it shows")
    if path.suffix.lower() == ".json" or (opening == "{" and path.suffix.lower() not in YAML_SUFFIXES):
        values = read_json_values(path)
        return values[0] if len(values) == 1 else values
    return read_yaml(path)


def _download(url: str, path: Path) -> str:
    """Returns the URL without its password and query, which may be secret."""
    import httpx2

    try:
        parts = urlsplit(url)
        shown = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
        with httpx2.stream("GET", url, timeout=_DOWNLOAD_S, follow_redirects=True) as reply, path.open("wb") as file:
            if not reply.is_success:
                raise InputError(f"{shown} answered with HTTP {reply.status_code}; if it needs a login, save it first")
            for chunk in reply.iter_bytes():
                if file.write(chunk) and file.tell() > MAX_FILE_BYTES:
                    raise InputError(f"{shown} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise InputError(f"cannot fetch the OpenAPI document: {str(error) or type(error).__name__}") from None
    return shown
