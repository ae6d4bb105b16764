"""Tunes Python's garbage collector."""

import gc

# At Python's 700, imports, fan-outs and bursts of requests start collections that find nothing but objects in use.
_OBJECTS_PER_COLLECTION = 20_000


def collect_seldom() -> None:
    """Call it when what exists will live as long as the process. The collector then never walks that again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
