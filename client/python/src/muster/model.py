"""Named arrays, and safetensors files of them."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster import _native
from muster._values import by_name, contiguous, text
from muster.errors import InvalidArgumentError

Weights = Mapping[str, NDArray[Any]]

_DTYPES = {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in (("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)), ("f", (2, 4, 8)))
    for size in sizes
} | {"bool": np.dtype(bool), "bf16": np.dtype(np.uint16)}


class Model(dict[str, NDArray[Any]]):
    """A dict of writable arrays, from a file or a server. They lie in the memory that the library
    read them into, which lasts as long as any of them does."""

    metadata: dict[str, str]
    """The metadata of the safetensors file."""
    bfloat16: frozenset[str] = frozenset()
    """The names of the bfloat16 tensors. They are float32 here, since NumPy has no such type, and
    saving narrows them again."""
    float16: frozenset[str] = frozenset()
    """The names of the float16 tensors of a model that is to be trained. They are float32 here, so
    that small changes are kept."""
    excluded: frozenset[str] = frozenset()
    """The names of the tensors that a federation does not average, which an update leaves out."""
    name = ""
    """For a model from a server, the name in the plan."""
    plan: dict[str, Any]
    """For a model from a server, the hyperparameters, with instance, iteration, iterations and
    attempt."""
    terms: dict[str, Any]
    """For a model from a server, the plan's secure_aggregation and differential_privacy, if it has
    any."""

    def __init__(self, *arguments: Any, **tensors: NDArray[Any]) -> None:
        super().__init__(*arguments, **tensors)
        self.metadata = {}
        self.plan = {}
        self.terms = {}


def _widen(halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    bits = halves.astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def _narrow(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Rounds to the nearest bfloat16, with ties to even."""
    bits = values.reshape(-1).view(np.uint32)
    rounded = bits >> 16
    rounded &= 1
    rounded += 0x7FFF
    rounded += bits
    rounded >>= 16
    halves = rounded.astype(np.uint16).reshape(values.shape)
    # Rounding could carry a NaN's payload into its exponent.
    np.copyto(halves, 0x7FC0, where=np.isnan(values), casting="unsafe")
    return halves


def fits_bfloat16(values: NDArray[np.float32]) -> bool:
    """Returns whether narrowing to bfloat16 would lose nothing."""
    return not np.bitwise_or.reduce(values.reshape(-1).view(np.uint32)) & 0xFFFF


def narrow_if_exact(values: NDArray[np.float32]) -> NDArray[Any]:
    """Returns the values as float16 if that loses nothing, and otherwise unchanged."""
    with np.errstate(all="ignore"):
        halves = values.astype(np.float16)
    return halves if np.array_equal(halves, values) else values


def from_c(facts: "_native._Model", *, widens_float16: bool = False) -> Model:
    """Builds a Model from the native module's tuple."""
    tensors, metadata, name, hyperparameters, terms, numbers = facts
    model = Model()
    for key, dtype, shape, buffer, _ in tensors:
        elements = np.frombuffer(buffer, _DTYPES[dtype])
        try:
            model[key] = (_widen(elements) if dtype == "bf16" else elements).reshape(shape)
        except ValueError:
            raise InvalidArgumentError(f'NumPy cannot give "{key}" its shape of {shape}') from None
    model.bfloat16 = frozenset(key for key, dtype, *_ in tensors if dtype == "bf16")
    if widens_float16:
        model.float16 = frozenset(key for key, dtype, *_ in tensors if dtype == "f16")
        model.update({key: model[key].astype(np.float32) for key in model.float16})
    model.excluded = frozenset(key for key, *_, is_excluded in tensors if is_excluded)
    model.metadata = json.loads(metadata or "{}")
    model.name = name
    model.terms = json.loads(terms or "{}")
    if any(numbers):
        place = zip(("instance", "iteration", "iterations", "attempt"), numbers, strict=True)
        model.plan = json.loads(hyperparameters or "{}") | dict(place)
    return model


def to_c(name: str, array: Any, is_bfloat16: bool) -> tuple[str, object, str | None]:
    """Checks one tensor, and returns the tuple that the native module takes."""
    if is_bfloat16:
        return name, _narrow(contiguous(f'tensor "{name}"', array, np.float32)), "bf16"
    checked = contiguous(f'tensor "{name}"', array)
    if checked.dtype not in _DTYPES.values():
        raise InvalidArgumentError(
            f'tensor "{name}" has dtype {checked.dtype}; expected bool, an integer, or a float of '
            "up to 64 bits, in this machine's byte order"
        )
    return name, checked, None


def load_model(path: str | os.PathLike[str]) -> Model:
    """Reads a safetensors file, and returns its Model. It raises MusterError if the file cannot be
    read or is not valid."""
    return from_c(_native.read_model(os.fsencode(path)))


def save_model(
    path: str | os.PathLike[str],
    weights: Weights,
    *,
    metadata: Mapping[str, str] | None = None,
    bfloat16: Collection[str] | None = None,
) -> None:
    """Writes a safetensors file, which appears whole or not at all.

    `bfloat16` names the float32 arrays to narrow. It and `metadata` default to a Model's own. An
    array of a type that a model cannot have raises InvalidArgumentError."""
    arrays = dict(by_name("weights", weights, "arrays"))
    own = weights if isinstance(weights, Model) else Model()
    narrowed = own.bfloat16 & arrays.keys() if bfloat16 is None else bfloat16
    narrowed = [narrowed] if isinstance(narrowed, str) else narrowed
    for name in narrowed:
        if name not in arrays:
            raise InvalidArgumentError(f"bfloat16 has {name!r}, but the weights do not")
    for name in own.float16.intersection(arrays).difference(narrowed):
        arrays[name] = contiguous(f'tensor "{name}"', arrays[name]).astype(np.float16)
    pairs = by_name("metadata", own.metadata if metadata is None else metadata, "texts")
    texts = {key: text(f'metadata "{key}"', value) for key, value in pairs}
    tensors = tuple(to_c(name, array, name in narrowed) for name, array in arrays.items())
    _native.write_model(os.fsencode(path), tensors, json.dumps(texts) if texts else None)
