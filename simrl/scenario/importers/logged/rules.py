"""A refusal that follows from one argument, such as an amount above a limit, as a `when`."""

import math
import re
from collections.abc import Sequence

from simrl.scenario.importers.logged.calls import Seen

_CHANCE = 0.001
"""A rule is believed only if calls that were refused at random would fit it less often than this."""
_MOST_VALUES = 5


def rule_of(errors: Sequence[Seen], calls: Sequence[Seen]) -> str | None:
    tools = {seen.tool for seen in errors}
    passed = [seen for seen in calls if seen.tool in tools and not seen.failed]
    # Repeats of one call are one piece of evidence.
    errors = [seen for seen in errors if not seen.again]
    if not passed or math.comb(len(errors) + len(passed), min(len(errors), len(passed), 20)) < 1 / _CHANCE:
        return None
    for name in filter(re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch, errors[0].arguments):
        refused = [seen.arguments.get(name) for seen in errors]
        allowed = [seen.arguments[name] for seen in passed if name in seen.arguments]
        if allowed and all(type(value) in (int, float) for value in refused + allowed):
            numbers = [value for value in refused if isinstance(value, int | float)]
            if min(numbers) > max(allowed):
                return f":{name} > {max(allowed)}"
            if max(numbers) < min(allowed):
                return f":{name} < {min(allowed)}"
        if all(type(value) is int or (type(value) is str and re.fullmatch(r"[\w .@/-]+", value)) for value in refused):
            values = list(dict.fromkeys(refused))
            if len(values) <= min(_MOST_VALUES, len(errors) / 3) and not any(value in values for value in allowed):
                return f":{name} IN ({', '.join(sorted(map(repr, values)))})"
    return None
