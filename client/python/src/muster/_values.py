"""Turning what callers give into what C takes, and refusing the rest by name."""

import datetime
import math
import operator
from collections.abc import Sequence
from typing import Any

from muster.errors import InvalidArgumentError

Duration = float | datetime.timedelta
"""A number is in seconds."""

Bytes = bytes | bytearray | memoryview | str
"""Text is sent as UTF-8."""

LONGEST_MS = 365 * 24 * 3600 * 1000


def milliseconds(name: str, duration: Duration, least: int = 0) -> int:
    seconds = duration.total_seconds() if isinstance(duration, datetime.timedelta) else duration
    if not isinstance(seconds, int | float) or not seconds >= 0 or (least and seconds == 0):
        lowest = "more than 0" if least else "0 or more"
        raise InvalidArgumentError(f"{name} is {duration!r}; expected seconds, {lowest}")
    return math.ceil(min(seconds * 1000, LONGEST_MS))


def whole(name: str, number: Any, least: int = 0) -> int:
    if not hasattr(number, "__index__") or not least <= operator.index(number) < 2**31:
        raise InvalidArgumentError(
            f"{name} is {number!r}; expected a whole number from {least} to {2**31 - 1}"
        )
    return operator.index(number)


def choice(name: str, word: str, words: Sequence[str]) -> int:
    """Counts from 1."""
    if word not in words:
        raise InvalidArgumentError(f"{name} is {word!r}; expected one of {', '.join(words)}")
    return words.index(word) + 1


def as_bytes(name: str, value: Bytes) -> bytes:
    if not isinstance(value, Bytes):
        raise InvalidArgumentError(
            f"{name} is of type {type(value).__name__}; expected bytes or text, since nothing is "
            "pickled"
        )
    return value.encode() if isinstance(value, str) else bytes(value)


def as_array(buffer: Any) -> Any:
    """A view. NumPy cannot read back the format that it gives some records."""
    import numpy as np

    return buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))


def printable(text: str) -> str:
    """For a message that must get through, whatever is in it."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
