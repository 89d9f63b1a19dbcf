"""Computes a short summary of the state that must be the same on all ranks."""

import contextlib
import functools
import platform
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from muster.torch.elastic.replica import Replica, parameters_of
from muster.torch.tensors import flatten, lend


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if isinstance(key, str | int) and key not in ("params", "param_names"):
                yield from _leaves(f"{path}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(f"{path}[{index}]", item)
    elif isinstance(value, np.generic):
        yield from _leaves(path, value.item())
    elif value is None or isinstance(value, Tensor | bool | int | float | str):
        yield path, value


def compared_state(replica: Replica) -> dict[str, Any]:
    """Returns the tensors and plain values that decide the next weights, by name.

    Buffers are left out, since every step makes them equal and an evaluation may change them
    afterwards. So are the other extras, such as a position in the data, which may differ by rank.
    """
    replica.refresh()
    names = {parameter: name for name, parameter in replica.parameters.items()}
    found: dict[str, Any] = replica.trained_parameters()
    for name, optimizer in replica.named_optimizers().items():
        found.update(_leaves(f"{name}.param_groups", optimizer.param_groups))
        states = getattr(optimizer, "state", {})
        named = {names[p]: states[p] for p in parameters_of(optimizer) if p in states}
        found.update(_leaves(f"{name}.state", named))
    for index, extra in enumerate(replica.extras):
        if isinstance(extra, torch.amp.GradScaler):
            found.update(_leaves(f"the GradScaler extras[{index}]", extra.state_dict()))
        elif isinstance(extra, torch.optim.lr_scheduler.LRScheduler):
            # The rest of a schedule's state may hold this rank's own loss.
            path = f"the {type(extra).__name__} extras[{index}].last_epoch"
            found.update(_leaves(path, getattr(extra, "last_epoch", None)))
    return found


def _checksum(tensor: Tensor) -> str:
    """Returns a CRC of the tensor's bytes. Unlike a sum, it does not depend on the number of
    threads, and NaN equals itself in it. It catches every change within 32 consecutive bits, and
    misses one in 2**32 of the others."""
    tensor = tensor.detach()
    parts = [tensor]
    if tensor.is_sparse:
        tensor = tensor.cpu().coalesce()
        parts = [tensor.indices(), tensor.values()]
    crc = 0
    for part in parts:
        data: Any = lend(flatten([part]))
        crc = zlib.crc32(data, crc)
    return f"checksum {crc:08x}"


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(("model name", "CPU part")):
                return line.partition(":")[2].strip()
    return platform.machine()


def _arithmetic(replica: Replica) -> str:
    devices = {parameter.device for parameter in replica.parameters.values()}
    gpus = sorted({torch.cuda.get_device_name(one) for one in devices if one.type == "cuda"})
    vectors = torch.backends.cpu.get_cpu_capability()
    return repr([str(torch.__version__), _processor(), vectors, torch.get_num_threads(), gpus])


@dataclass(frozen=True)
class Fingerprint:
    values: dict[str, Any]
    """Plain values, such as learning rates. A NaN is stored as text, so that it equals itself."""
    checksums: dict[str, str]
    """One for each tensor."""
    arithmetic: str
    """What decides how this rank rounds: its PyTorch, its processors and its number of threads."""

    @staticmethod
    def of(replica: Replica) -> "Fingerprint":
        values, checksums = {}, {}
        for name, value in compared_state(replica).items():
            if isinstance(value, Tensor):
                checksums[name] = _checksum(value)
            else:
                values[name] = value if value == value else "nan"
        return Fingerprint(values, checksums, _arithmetic(replica))
