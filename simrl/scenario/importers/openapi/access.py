"""Where an OpenAPI document says that its server is, and how it says to sign in."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

from simrl.scenario.importers.openapi.document import Document, Unusable, mapping, sequence
from simrl.scenario.real.http import PLACEHOLDER


class Credential(NamedTuple):
    """How a token is sent. Of several, the lowest `rank` is used."""

    rank: int
    section: str
    """The key of `real` that it goes under."""
    name: str
    prefix: str = ""

    def settings(self, variable: str) -> dict[str, Any]:
        return {self.section: {self.name: {"from_env": variable} | ({"prefix": self.prefix} if self.prefix else {})}}

    def __str__(self) -> str:
        token = "base64 of USER:PASSWORD" if self.prefix == "Basic " else "TOKEN"
        return f"`{self.name}: {self.prefix}{token}`" if self.section == "headers" else f"`?{self.name}={token}`"


BEARER = Credential(0, "headers", "Authorization", "Bearer ")


def base_url(document: Document) -> str:
    """It is only a path where the document names no host and was not fetched from one."""
    root = document.root
    if document.is_swagger:
        url = "/" + str(root.get("basePath") or "").lstrip("/")
        if root.get("host"):
            schemes = sequence(root.get("schemes")) or [(document.url or "https").partition(":")[0]]
            url = f"{'https' if 'https' in schemes else 'http'}://{root['host']}{url}"
    else:
        server = mapping(next(iter(sequence(root.get("servers"))), None))
        defaults = {name: mapping(about).get("default", "") for name, about in mapping(server.get("variables")).items()}
        url = PLACEHOLDER.sub(lambda found: str(defaults.get(found[1], found[0])), str(server.get("url") or "/"))
    with suppress(ValueError):
        url = urljoin(document.url or "", url)
    return url.rstrip("/")


def credential(document: Document) -> Credential | None:
    return min(filter(None, map(_credential, _schemes(document))), key=lambda each: each.rank, default=None)


def credential_parameters(document: Document) -> set[tuple[str, str]]:
    """The location and lower-case name of each API key. Some documents list those as parameters too."""
    keys = (scheme for scheme in _schemes(document) if scheme.get("type") == "apiKey")
    return {(str(scheme.get("in")), str(scheme.get("name")).lower()) for scheme in keys}


def _schemes(document: Document) -> list[dict[str, Any]]:
    root, found = document.root, []
    listed = root.get("securityDefinitions") or mapping(root.get("components")).get("securitySchemes")
    for scheme in mapping(listed).values():
        with suppress(Unusable):
            found.append(document.followed(scheme))
    return found


def _credential(scheme: dict[str, Any]) -> Credential | None:
    kind, name = scheme.get("type"), str(scheme.get("name", ""))
    word = str(scheme.get("scheme") if kind == "http" else kind).lower()
    if word in ("bearer", "oauth2", "openidconnect"):
        return BEARER
    if word == "basic":
        return Credential(3, "headers", "Authorization", "Basic ")
    if kind != "apiKey" or not name:
        return None
    if scheme.get("in") == "query":
        return Credential(4, "query", name)
    if scheme.get("in") == "cookie":
        return Credential(5, "headers", "Cookie", f"{name}=")
    if name.lower() != "authorization":
        return Credential(2, "headers", name)
    # OpenAPI 2 has no way to say what precedes the token, but in prose.
    prefix = re.search(r"""\b([Bb]earer)\b|["'`]([Tt]oken)\b""", str(scheme.get("description", "")))
    return Credential(1, "headers", name, "" if not prefix else "Bearer " if prefix[1] else f"{prefix[2]} ")
