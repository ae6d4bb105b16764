"""Reads why a request to another server failed, and when it may be repeated."""

import math
import os
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime


def root_cause(error: BaseException) -> str:
    """Names a network or process fault without the address that its own text holds."""
    while inner := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__):
        error = inner
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__


def parse_retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(header)) if math.isfinite(float(header)) else None
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
