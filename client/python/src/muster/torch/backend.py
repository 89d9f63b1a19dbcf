"""Implements Muster as a Backend of PyTorch's own ProcessGroup, from PyTorch 2.16 on."""

import contextlib
import datetime
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from muster.torch import groups
from muster.torch.collectives import Collectives


class Backend(Collectives, c10d.Backend):  # type: ignore[misc]
    supports_splitting = True

    def __init__(self, group: groups.Group, timeout: datetime.timedelta, ranks: list[int]) -> None:
        """`ranks` are the members' ranks in the default group."""
        c10d.Backend.__init__(self, group.communicator.rank, group.communicator.size)
        self._set_up(group)
        self._options = c10d.Backend.Options(group.backend_name, timeout)
        self._options.global_ranks_in_group = ranks

    @property
    def options(self) -> Any:
        return self._options

    def getBackendName(self) -> str:
        return self.group.backend_name

    def _get_sequence_number_for_group(self) -> int:
        """TORCH_DISTRIBUTED_DEBUG=DETAIL compares this between ranks."""
        return self._runner.collectives_run

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        super().set_timeout(timeout)
        self._options._timeout = timeout

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """The error names every late rank, whatever `wait_all_ranks` is."""
        self._monitored_barrier(getattr(opts, "timeout", opts))

    def split(self, store: Any, ranks: Sequence[int], opts: Any) -> "Backend | None":
        if self.communicator.rank not in ranks:
            return None
        group = groups.split(self.group, opts.group_name, ranks, opts._timeout)
        return Backend(
            group, opts._timeout, [self._options.global_ranks_in_group[r] for r in ranks]
        )

    def perform_nocolor_split(self, device: torch.device) -> None:
        """PyTorch calls this on the ranks that a new group leaves out. Only members form one."""

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The group has formed already, and its links open when they are first used."""

    def __repr__(self) -> str:
        return f"<muster.torch Backend: rank {self.rank()} of {self.size()}>"


def _create(name: str, options: Any, pg_options: Any) -> Backend:
    # In a group of several backends, options with a backend's name on them are for that one.
    if getattr(pg_options, "backend", None) != "nccl":
        groups.warn_of_options(pg_options)
    ranks = list(options.global_ranks_in_group or range(options.group_size))
    return Backend(groups.form(name, options), options.timeout, ranks)


def _register(name: str) -> None:
    def create(options: Any, pg_options: Any) -> Backend:
        return _create(name, options, pg_options)

    dist.Backend.register_backend(name, create, extended_api=True, devices=["cpu", "cuda"])
    # A group keeps one backend of each type, so as CUSTOM this would take the place of another
    # maker's. As GLOO, PyTorch's C++ would cast it to its own Gloo class.
    dist.Backend.backend_type_map[name] = dist.ProcessGroup.BackendType.UNDEFINED


def _correct_is_success() -> None:
    """PyTorch does not pass this question on to a Work that is written in Python, and would answer
    that one which has failed has succeeded."""
    stock = dist.Work.is_success

    def is_success(work: Any) -> bool:
        with contextlib.suppress(NotImplementedError):
            outcome = work.get_future_result()
            if work.is_completed() and outcome.done() and outcome.value() != 0:
                return False
        return bool(stock(work))

    dist.Work.is_success = is_success


def register() -> None:
    _correct_is_success()
    _register("muster")
    if groups.replaces_gloo():
        _register("gloo")
