"""Keeping the values of `from_env` out of all that a real system says, and so out of prompts, traces and runs."""

import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote, quote_plus

from simrl.core.calls import Observation, each_text
from simrl.core.errors import EnvironmentFailure, InputError, Problem
from simrl.core.snapshots import build_snapshot
from simrl.core.state import SqlError, State
from simrl.scenario.real import Real

_ORDINARY = re.compile(r".{,5}|[0-9.]{,7}|[A-Z]?[a-z]{,11}|[A-Z]{,12}", re.DOTALL)
"""A port, `true` or `production`. `from_env` also passes such settings on, and replies hold them by chance."""
_TELLING_LENGTH = 12
"""A value this long is masked even inside a word."""
_TAIL_CHARS = 2000


def missing_secrets(real: Real) -> Iterator[Problem]:
    for secret in real.secrets:
        try:
            secret.reveal()
        except InputError as error:
            yield from error.problems


class Mask:
    """Writes `$NAME` for each value: as it is, or escaped for JSON or a URL."""

    def __init__(self, real: Real, known: bytes = b"") -> None:
        """A value that stands in `known` is no secret."""
        values = {secret.from_env: os.environ.get(secret.from_env, "").strip() for secret in real.secrets}
        values = {name: value for name, value in values.items() if os.fsencode(value) not in known}
        self._names = {form: name for name, value in values.items() for form in _forms(value)}
        self._telling = [form for form, name in self._names.items() if not _ORDINARY.fullmatch(values[name])]

    def message(self, text: str) -> str:
        """For a failure, which no policy reads, so even an ordinary word is masked."""
        return self._masked(text, list(self._names))

    def log_tail(self, log: IO[Any]) -> str:
        """The end of a server's output. It is cut after masking, or half of a secret might be left, and not match."""
        file, enough = log.fileno(), 4 * _TAIL_CHARS
        ending = os.pread(file, enough, max(0, os.fstat(file).st_size - enough)).decode(errors="replace")
        return self.message(ending)[-_TAIL_CHARS:].strip()

    def data(self, value: Any) -> Any:
        return each_text(value, lambda text: self._masked(text, self._telling)) if self._telling else value

    def observation(self, reply: Observation) -> Observation:
        return Observation(self.data(reply.text), reply.is_error, self.data(reply.structured))

    def state(self, state: State) -> State | None:
        """A masked copy, or None if it holds no secret."""
        forms = list(map(os.fsencode, self._telling))
        snapshot = state.snapshot() if forms else b""
        # SQLite may break a long text between two pages, which leaves one half of a value whole.
        if not any(form[: len(form) // 2] in snapshot or form[len(form) // 2 :] in snapshot for form in forms):
            return None
        try:
            content = [state.tables(), dict(state.files)]
            tables, files = masked = self.data(content)
            return None if masked == content else State(build_snapshot(";\n".join(state.schema()), tables, files))
        except SqlError as error:
            raise EnvironmentFailure(
                self.message(f"cannot mask a secret in the real system's state: {error}")
            ) from None

    def _masked(self, text: str, forms: list[str]) -> str:
        # The longest first, since one value may hold another.
        patterns = map(_pattern, sorted(forms, key=len, reverse=True))
        return re.sub("|".join(patterns), lambda found: f"${self._names[found[0]]}", text) if forms else text


def _forms(value: str) -> set[str]:
    in_json = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    raw = os.fsencode(value)
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {value, *in_urls, *in_json, *(form.replace("/", r"\/") for form in in_json)}


def _pattern(form: str) -> str:
    if len(form) >= _TELLING_LENGTH:
        return re.escape(form)
    # An escape, such as \n or %20, ends in a letter or a digit and is no part of a word.
    return rf"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)){re.escape(form)}(?![^\W_])"
