"""`simrl init --openapi`: the operations that were picked, and the `real` that reaches them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from simrl.core.console import say
from simrl.core.documents import LocatedList
from simrl.core.errors import InputError, Problem
from simrl.core.text import printable_line
from simrl.core.validation import validate
from simrl.scenario.importers.openapi.access import BEARER, base_url, credential
from simrl.scenario.importers.openapi.document import Document
from simrl.scenario.importers.openapi.operations import Operation, operations, picked, tag_counts
from simrl.scenario.importers.openapi.tools import as_tools
from simrl.scenario.real import RealHttp
from simrl.scenario.schema import ToolSpec

MANY_TOOLS = 40
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Api:
    document: Document
    operations: list[Operation]
    remarks: list[Problem]

    @classmethod
    def read(cls, source: str, only: Sequence[str], exclude: Sequence[str]) -> Self:
        document, remarks = Document.read(source), list[Problem]()
        return cls(document, picked(operations(document, remarks), _split(only), _split(exclude)), remarks)

    def print_operations(self) -> None:
        for each in self.operations:
            columns = [each.name, f"{each.method} {each.path}", " ".join(f"tag:{t}" for t in each.tags), each.summary]
            say("  ".join(printable_line(column) for column in columns if column))

    def tools(self) -> LocatedList:
        if len(self.operations) > MANY_TOOLS:
            tags = tag_counts(self.operations)
            cause = (
                f"A policy reads all {len(self.operations)} tools in each prompt. --list shows them, and --only picks"
            )
            self.remarks.append(Problem(f"{cause}: {tags}." if tags else f"{cause}."))
        return as_tools(self.document, self.operations, self.remarks)

    def real(self, url: str | None, token_env: str | None) -> dict[str, Any]:
        """As it will be written. A document mostly names the live service, which no policy may reach unasked."""
        named, how = base_url(self.document), credential(self.document)
        host = _host(named)
        is_meant = host and (token_env or _LOOPBACK.fullmatch(host) or host == _host(self.document.url or ""))
        if not (url := url or (named if is_meant else None)):
            example = named if host else f"http://HOST{named}"
            if token_env:
                raise InputError(f"the document names no server to send the token to; add --url {example}")
            self.remarks.append(
                Problem(f"To call the API, add `real: {{http: {example}}}`, or the URL of a test copy.")
            )
            return {}
        real = {"http": url} | ((how or BEARER).settings(token_env) if token_env else {})
        validate(RealHttp, real)
        if token_env:
            self.remarks.append(Problem(f"{token_env} is sent to {_host(url)}, as {how or BEARER}."))
        elif how:
            self.remarks.append(Problem(f"The API takes {how}. Add that under `real`, or pass --token-env NAME."))
        return real


def as_listed(tool: ToolSpec) -> dict[str, Any]:
    """As MCP lists a tool, with its request beside it."""
    assert tool.http is not None
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters,
        "annotations": {"readOnlyHint": tool.read_only},
        "http": tool.http.model_dump(mode="json", by_alias=True, exclude_defaults=True),
    }


def _split(patterns: Sequence[str]) -> list[str]:
    return [pattern.strip() for given in patterns for pattern in given.split(",") if pattern.strip()]


def _host(url: str) -> str | None:
    found = re.match(r"https?://(?:[^/]*@)?([^/?#{}\s]+)(/[^?#{}]*)?([?#]|$)", url, re.IGNORECASE)
    return found[1] if found else None
