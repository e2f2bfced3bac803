"""Whether a reply is an error. A world model writes text alone, and so does the OpenAI chat format."""

import re
from typing import Any

from simrl.core.calls import json_or_text

_STATUS = r"(?:4[0-2]\d|431|451|50[0-9]|51[01])"
_WORDS_OF_TROUBLE = r"""
    error|exception|fail|invalid|unknown|unable|unavailable|denied|refus|reject|forbid|unauthori|violat|conflict
    |missing|exists|exceed|expired|limit|throttl|overload|busy|locked|time-?out|timed|retry|again|wrong|problem
    |illegal|duplicate|requir|insufficient|unsuccess|unsupported|skipped|cannot|n't\b|\b(?:no|not|nothing|must|down|false)\b
"""
_TROUBLE = re.compile(rf"{_WORDS_OF_TROUBLE} | \b{_STATUS}\b", re.IGNORECASE | re.VERBOSE)
_OPENS_AS_ERROR = re.compile(
    rf"""[\W_]{{0,8}}(?:
        (?:\w+[ ]){{0,2}}[\w.]*(?:error|exception)(?:\s*[:\](]|\s*$|\s+\#?\d|\s-)
      | (?:error|fatal|failure|failed)(?![\w./-]) | traceback[ ]\( | an?[ ](?:\w+[ ]){{0,2}}error[ ]occurred
      | (?-i:E(?:NOENT|NOTDIR|NOSPC|NOTEMPTY|ACCES|EXIST|ISDIR|PERM|CONN[A-Z]+|TIMEDOUT))\b
      | (?:http(?:/[\d.]+)?|status(?:[ ]code)?)\W{{0,3}}{_STATUS}\b | {_STATUS}\b.*(?:{_WORDS_OF_TROUBLE})
      | status\W{{1,6}}error\b
      | (?:cannot|can't|could[ ]not|couldn't|unable[ ]to|invalid|unknown[ ](?:tool|cursor|command))\s
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_AN_ERROR = re.compile(
    r"""\b(?:
        not[ ]found | no[ ]such | does[ ]not[ ]exist | already[ ]exists | constraint[ ]failed
      | (?:permission|access)[ ]denied | forbidden | unauthori[sz]ed | not[ ](?:allowed|permitted)
      | timed[ ]out | too[ ]many[ ]requests | rate[ -]limit(?:ed|[ ]exceeded) | connection[ ](?:refused|reset)
      | (?:service|temporarily)[ ]unavailable | bad[ ](?:request|gateway) | internal[ ]server[ ]error
      | gateway[ ]time-?out | (?:try[ ]again|retry)[ ](?:later|in|after|shortly)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ENVELOPE = {"code", "status", "status_code", "statuscode", "message", "detail", "details", "error", "retry_after"}


def reads_as_error(text: str) -> bool:
    """The reply is plainly an error, and not a success that speaks of errors, as a log or a list of bugs does."""
    body = json_or_text(text.strip())
    if isinstance(body, dict):
        return _is_error_object({key.lower(): value for key, value in body.items()})
    if isinstance(body, str):
        lines = body.strip().split("\n")
        opening = lines[0][:200]
        return bool(_OPENS_AS_ERROR.match(opening) or (len(lines) <= 2 and _NAMES_AN_ERROR.search(opening)))
    return False


def may_be_error(text: str) -> bool:
    """The reply speaks of trouble. For when an error is expected, and any wording of it will do."""
    body = json_or_text(text.strip())
    if isinstance(body, dict):
        # `"error": null` and `"failed": []` report that there was none.
        text = str(
            {key: value for key, value in body.items() if value or (value is False and key in ("ok", "success"))}
        )
    return bool(_TROUBLE.search(text.replace("_", " ")))


def _is_error_object(body: dict[str, Any]) -> bool:
    if body.get("iserror") or body.get("is_error") or body.get("ok") is False or body.get("success") is False:
        return True
    # A record may have a status or an error of its own, and a batch may list errors beside its results.
    if "id" in body and not body.keys() <= {"id", "jsonrpc", *_ENVELOPE}:
        return False
    if body.get("error") or (body.get("errors") and not any(value for key, value in body.items() if key != "errors")):
        return True
    codes = (str(body[key]).lower() for key in ("status", "status_code", "statuscode", "code") if key in body)
    if any(code == "error" or re.fullmatch(_STATUS, code) for code in codes):
        return True
    message = body.get("message") or body.get("detail")
    return body.keys() <= _ENVELOPE and isinstance(message, str) and reads_as_error(message)
