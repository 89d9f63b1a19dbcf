"""Converts callers' arguments to what the C API takes. Errors name the argument."""

import contextlib
import datetime
import math
import numbers
import operator
from collections.abc import Mapping, Sequence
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


def whole(name: str, number: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    with contextlib.suppress(TypeError):
        if least <= operator.index(number) <= most:
            return operator.index(number)
    raise InvalidArgumentError(
        f"{name} is {number!r:.80}; expected a whole number from {least} to {most}"
    )


def real(name: str, number: Any) -> float:
    with contextlib.suppress(OverflowError):
        if isinstance(number, numbers.Real):
            return float(number)
    raise InvalidArgumentError(f"{name} is {number!r:.80}; expected a number")


def text(name: str, value: Any) -> str:
    if not isinstance(value, str) or printable(value) != value:
        raise InvalidArgumentError(f"{name} is {value!r:.80}; expected text, without a NUL")
    return value


def by_name(name: str, mapping: Any, contents: str) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping):
        raise InvalidArgumentError(
            f"{name} is of type {type(mapping).__name__}; expected a dict of {contents} by name"
        )
    return [(text(f"a name in {name}", key), value) for key, value in mapping.items()]


def contiguous(name: str, array: Any, dtype: Any = None, shape: Any = None) -> Any:
    """Returns a checked, contiguous array. Only a strided array is copied, and none is cast."""
    import numpy as np

    if not isinstance(array, np.ndarray | np.generic):
        raise InvalidArgumentError(
            f"{name} is of type {type(array).__name__}; expected a NumPy array"
        )
    if dtype is not None and array.dtype != dtype:
        raise InvalidArgumentError(f"{name} has dtype {array.dtype}; expected {np.dtype(dtype)}")
    if shape is not None and array.shape != shape:
        raise InvalidArgumentError(f"{name} has shape {array.shape}; expected {shape}")
    aligned = array if array.flags.aligned else array.copy()
    return np.asarray(aligned, order="C")


def choice(name: str, word: str, words: Sequence[str]) -> int:
    """Returns the value's position among the choices, counting from 1."""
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
    """Returns a NumPy view of a buffer. A NumPy array is returned as it is, since NumPy cannot
    parse the buffer format that it gives to some record types."""
    import numpy as np

    return buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))


def printable(message: str) -> str:
    """Makes text safe for a message that must get through, whatever characters it has."""
    return message.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
