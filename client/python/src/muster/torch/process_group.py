"""Muster as a whole ProcessGroup, for PyTorch 2.11 to 2.15.

Before 2.14 Python cannot subclass PyTorch's Backend, and before 2.16 the Work of such a backend
cannot say that it has completed or whom it received from.

These releases no longer change, so this module relies on their private names. It does for them what
PyTorch's own group does from 2.16 on: it answers to "gloo", and passes the tensors of other devices
on to their backends.
"""

import datetime
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import muster
from muster.torch import groups
from muster.torch.collectives import Collectives
from muster.torch.tracing import uncompiled

# The methods that move tensors, by the names of these releases and then by those of Collectives.
_METHODS = {name: name for name in ("allreduce", "allreduce_coalesced", "reduce", "broadcast")}
_METHODS |= {name: name for name in ("allgather", "allgather_coalesced", "gather", "scatter")}
_METHODS |= {name: name for name in ("reduce_scatter", "alltoall", "barrier", "gather_single")}
_METHODS |= {name: name for name in ("send", "recv", "recv_anysource")}
_METHODS |= {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
}
_METHODS |= {name: name for name in _METHODS.values()} | {"recvAnysource": "recv_anysource"}

# The name that the group being made has for Muster, for the function that PyTorch calls back.
_backend_name = "muster"


class ProcessGroup(Collectives, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, group: groups.Group, store: Any) -> None:
        dist.ProcessGroup.__init__(self, group.communicator.rank, group.communicator.size)
        self._set_up(group)
        self._store = store
        self._name = self._description = ""
        self.devices: list[torch.device] = []
        """Those whose tensors go over Muster. While PyTorch sets a group up, there must be none."""
        self.others: Any = None
        """A stock group for the devices that have other backends."""

    def serves(self, device: torch.device) -> bool:
        return self.others is None or torch.device(device.type) not in self.others._device_types

    def monitored_barrier(self, timeout: datetime.timedelta, wait_all_ranks: bool = False) -> None:
        """The error names every late rank, whatever `wait_all_ranks` is."""
        self._monitored_barrier(timeout)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        super().set_timeout(timeout)
        if self.others is not None:
            self.others.set_timeout(timeout)

    def abort(self) -> None:
        super().abort()
        if self.others is not None:
            self.others.abort()

    def shutdown(self) -> None:
        if self.others is not None:
            self.others.shutdown()
        super().shutdown()

    def split_group(self, *arguments: Any, **keywords: Any) -> Any:
        raise muster.InvalidArgumentError(
            f"on PyTorch {torch.__version__}, Muster has no split_group; use new_group"
        )

    def _start_coalescing(self, device: torch.device) -> None:
        if not self.serves(device):
            self.others._start_coalescing(device)

    def _end_coalescing(self, device: torch.device) -> Any:
        return None if self.serves(device) else self.others._end_coalescing(device)

    def get_group_store(self) -> Any:
        return self._store

    def getBackendName(self) -> str:
        """This is never "gloo", since PyTorch's C++ would then cast this to its own Gloo class."""
        return "muster"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, device: torch.device) -> Any:
        return self if self.serves(device) else self.others._get_backend(device)

    supports_splitting = supports_coalescing = False

    @property
    def _device_types(self) -> list[torch.device]:
        return self.devices + (self.others._device_types if self.others is not None else [])

    def __repr__(self) -> str:
        return f"<muster.torch ProcessGroup: rank {self.rank()} of {self.size()}>"


def _find_device(arguments: Any) -> torch.device | None:
    """Returns the first tensor's device, or else the one in a barrier's options."""
    for argument in arguments:
        if isinstance(argument, list | tuple):
            if (device := _find_device(argument)) is not None:
                return device
        elif hasattr(argument, "device"):
            return argument.device
    return None


def _rooted(options: Any, root: int, timeout: datetime.timedelta | None) -> Any:
    options.rootRank, options.timeout = root, timeout or options.timeout
    return options


def _reduce(tensor: Any, root: int, op: Any = dist.ReduceOp.SUM, timeout: Any = None) -> Any:
    options = _rooted(dist.ReduceOptions(), root, timeout)
    options.reduceOp = op
    return [tensor], options


def _gather(output_tensors: Any, input_tensor: Any, root: int, timeout: Any = None) -> Any:
    return [output_tensors], [input_tensor], _rooted(dist.GatherOptions(), root, timeout)


def _scatter(output_tensor: Any, input_tensors: Any, root: int, timeout: Any = None) -> Any:
    return [output_tensor], [input_tensors], _rooted(dist.ScatterOptions(), root, timeout)


# A short form, such as broadcast(tensor, root), must become the form with options. For these
# methods PyTorch's C++ does that and calls Python again; for the next three it would not come back.
_STOCK_SHORT_FORMS = {"allreduce", "broadcast", "allgather", "reduce_scatter", "barrier"}
_OWN_SHORT_FORMS: dict[str, Any] = {"reduce": _reduce, "gather": _gather, "scatter": _scatter}


def _dispatcher(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the method of that name."""

    @uncompiled
    def dispatch(group: ProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        device = None if group.others is None else _find_device([*arguments, *keywords.values()])
        if device is not None and not group.serves(device):
            return getattr(group.others, name)(*arguments, **keywords)
        if list(keywords) == ["opts"]:
            return method(group, *arguments, keywords["opts"])
        if not keywords and arguments and hasattr(arguments[-1], "timeout"):
            return method(group, *arguments)
        if name in _STOCK_SHORT_FORMS:
            return getattr(dist.ProcessGroup, name)(group, *arguments, **keywords)
        if name in _OWN_SHORT_FORMS and any(isinstance(one, torch.Tensor) for one in arguments):
            return method(group, *_OWN_SHORT_FORMS[name](*arguments, **keywords))
        if keywords:
            raise muster.InvalidArgumentError(
                f"on PyTorch {torch.__version__}, give {name} its arguments by position"
            )
        return method(group, *arguments)

    return dispatch


for _name, _own_name in _METHODS.items():
    setattr(ProcessGroup, _name, _dispatcher(_name, getattr(Collectives, _own_name)))


def _create(options: Any, _: Any) -> ProcessGroup:
    return ProcessGroup(groups.form(_backend_name, options), options.store)


def _unlist(group: Any) -> None:
    """Removes a stock group from PyTorch's registry, since it now belongs to one of ours."""
    world = c10d._world
    c10d._unregister_process_group(world.pg_names[group])
    for table in (world.pg_map, world.pg_names, world.pg_backend_config, world.pg_to_tag):
        del table[group]
    for members in world.tags_to_pg.values():
        members[:] = [member for member in members if member is not group]


def _new_group(stock: Any, *place: Any, **details: Any) -> Any:
    """Stands in for the function that makes every group."""
    global _backend_name
    size, rank, ranks, backend, store, name, *rest = place
    config = c10d.BackendConfig(backend)
    names = ("muster", "gloo") if groups.replaces_gloo() else ("muster",)
    ours = {device: one for device, one in config.get_device_backend_map().items() if one in names}
    if not ours:
        return stock(*place, **details)
    others = [
        f"{key}:{one}" for key, one in config.get_device_backend_map().items() if key not in ours
    ]
    if not others:
        groups.warn_of_options(details.get("backend_options"))

    _backend_name = str(next(iter(ours.values())))
    own_details = details | {"device_id": None}
    group, group_store = stock(size, rank, ranks, "muster", store, name, *rest, **own_details)
    if not isinstance(group, ProcessGroup) or group.devices:
        return group, group_store
    group.devices = [torch.device(device) for device in ours]
    group.bound_device_id = details.get("device_id")
    c10d._world.pg_map[group] = backend, group_store
    c10d._world.pg_backend_config[group] = str(config)
    if others:
        details |= {"pg_tag": None}
        group.others = stock(size, rank, ranks, ",".join(others), store, f"{name}+", **details)[0]
        _unlist(group.others)
    return group, group_store


def _set_timeout(stock: Any, timeout: datetime.timedelta, group: Any = None) -> None:
    group = group or c10d._get_default_group()
    group.set_timeout(timeout) if isinstance(group, ProcessGroup) else stock(timeout, group)


def _refuse_flight_recorder(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    if any(isinstance(group, ProcessGroup) for group in c10d._world.pg_map):
        raise muster.InvalidArgumentError(
            f"on PyTorch {torch.__version__}, the flight recorder cannot see Muster's calls; "
            "that needs 2.16"
        )
    return stock(*arguments, **keywords)


def _replace(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement gets the function that it replaces as its first argument."""
    setattr(module, name, functools.partial(replacement, inspect.unwrap(getattr(module, name))))


def register() -> None:
    dist.Backend.register_backend("muster", _create, extended_api=True, devices=["cpu", "cuda"])
    _replace(c10d, "_new_process_group_helper", _new_group)
    _replace(c10d, "_set_pg_timeout", _set_timeout)
    for name in ("_dump_fr_trace", "_dump_fr_trace_json"):
        _replace(torch._C._distributed_c10d, name, _refuse_flight_recorder)
