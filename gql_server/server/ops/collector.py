"""Tunes Python's garbage collector."""

import gc

# At Python's 700, imports, fan-outs and bursts of requests start collections that find nothing but objects in use.
_OBJECTS_PER_COLLECTION = 20_000
# The middle generation then holds at most three times as many. At Python's 10, collecting it can take over 100 ms.
_OLDER_THRESHOLDS = 2, 30


def collect_seldom() -> None:
    """Exempts all that exists from garbage collection. Call it when that will live as long as the process."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *_OLDER_THRESHOLDS)
