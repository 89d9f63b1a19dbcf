"""What PyTorch loads by itself, through entry points. Outside a Muster job, nothing changes for a
script that does not name the backend "muster"."""

import importlib
import os
from typing import Any


def on_torch_import() -> None:
    import torch.distributed as dist

    if not dist.is_available():
        return
    # `muster run` sets this so that Gloo cannot start in a PyTorch that has not loaded us.
    if os.environ.get("GLOO_DEVICE_TRANSPORT") == "needs-muster-package":
        del os.environ["GLOO_DEVICE_TRANSPORT"]
    is_in_job = bool(os.environ.get("MUSTER_SCHEDULER", "").strip())
    if is_in_job and torch_release() >= OLDEST_RELEASE:
        importlib.import_module("muster.torch")
    elif torch_release() < BACKEND_RELEASE:
        _import_with_first_group(dist.distributed_c10d, is_in_job)


OLDEST_RELEASE = (2, 11)
BACKEND_RELEASE = (2, 16)
"""From this release of PyTorch on, a whole Backend can be written in Python."""


def torch_release() -> tuple[int, ...]:
    import torch

    return tuple(int(number) for number in torch.__version__.split(".")[:2])


def _import_with_first_group(c10d: Any, is_in_job: bool) -> None:
    """Imports muster.torch when a group needs it. That fails if PyTorch is too old."""
    stock = c10d._new_process_group_helper

    def new_group(size: int, rank: int, ranks: Any, backend: str, *rest: Any, **named: Any) -> Any:
        if not is_in_job and "muster" not in backend:
            return stock(size, rank, ranks, backend, *rest, **named)
        importlib.import_module("muster.torch")
        return c10d._new_process_group_helper(size, rank, ranks, backend, *rest, **named)

    new_group.__wrapped__ = stock  # type: ignore[attr-defined]
    c10d._new_process_group_helper = new_group


def torchrun_handler() -> Any:
    """Returns the factory of torchrun's rendezvous handler. Every torchrun calls this while its own
    modules are still being imported, so the factory defers our import."""
    return lambda parameters: importlib.import_module("muster.torch.torchrun").Handler(parameters)
