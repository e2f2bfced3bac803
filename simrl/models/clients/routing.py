"""Getting a request through to one of several replicas: affinity, retries and failover."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from simrl.core.draws import digest
from simrl.core.errors import EnvironmentFailure
from simrl.models.clients.replica import RateLimited, Replica, RetryableError
from simrl.models.spending import charge

T = TypeVar("T")

_LONGEST_BACKOFF_S = 40
_RATE_LIMIT_FACTOR = 32
"""With the default settings, a rate-limited request then waits for 68 to 136 s in all, and so outlasts a minute."""
# Its own, since waits must differ between processes and must not disturb a seeded run's draws.
_jitter = random.SystemRandom()


class Outage(EnvironmentFailure):
    """No try got through, for no fault of the request's."""


async def route(
    replicas: Sequence[Replica],
    key: str,
    attempt: Callable[[Replica], Awaitable[T]],
    *,
    retries: int,
    backoff_s: float,
    meter: Counter[str],
) -> T:
    """Try once for each replica, and `retries` times more."""
    # Rendezvous hashing: every process agrees, and only the keys of a dead replica move.
    ranked = sorted(replicas, key=lambda replica: digest(key, replica.url))
    failures: Counter[Replica] = Counter()
    # A stray error is not worth losing the prefix cache for, so a replica gets a second try if there are any to spare.
    patience = 2 if retries else 1

    def best() -> Replica:
        return min(ranked, key=lambda replica: (replica.is_cooling_down, failures[replica] // patience))

    while True:
        replica = best()
        async with replica.turn():
            if best() is not replica:
                continue  # It broke, or a better one came back, while this request waited.
            try:
                result = await attempt(replica)
            except RetryableError as error:
                cause, is_final = str(error), error.is_final
                first_wait_s = backoff_s * (_RATE_LIMIT_FACTOR if isinstance(error, RateLimited) else 1)
            else:
                if replica is not ranked[0]:
                    charge(meter, failovers=1)
                return result
        failures[replica] += 1
        if (tries := failures.total()) >= retries + len(replicas) or is_final:
            raise Outage(f"{cause} (the last of {tries} tries)" if tries > 1 else cause)
        charge(meter, retries=1)
        if earlier := failures[best()]:
            longest = min(first_wait_s * 2 ** min(earlier - 1, 32), _LONGEST_BACKOFF_S)
            await asyncio.sleep(_jitter.uniform(longest / 2, longest))
