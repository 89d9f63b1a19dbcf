"""A collective whose arguments the members have agreed on in advance."""

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from muster import calls
from muster._values import as_array, choice
from muster.calls import Buffer, Calls, Request, Result
from muster.errors import InvalidArgumentError

if TYPE_CHECKING:
    from muster.communicator import Communicator

_OPERATIONS = {
    "allreduce": calls.ALLREDUCE,
    "reduce": calls.REDUCE,
    "reduce_scatter": calls.REDUCE_SCATTER,
    "allgather": calls.ALLGATHER,
    "gather": calls.GATHER,
    "scatter": calls.SCATTER,
    "alltoall": calls.ALLTOALL,
    "broadcast": calls.BROADCAST,
    "barrier": calls.BARRIER,
}


class Instance:
    """A collective whose arguments the members have agreed on. Communicator.resolve returns one."""

    def __init__(
        self,
        comm: "Communicator",
        key: str,
        operation: str,
        shape: Sequence[int],
        dtype: Any,
        op: Any,
        is_source: bool,
    ) -> None:
        import numpy as np

        choice("operation", operation, list(_OPERATIONS))
        self._comm, self._operation, self._op = comm, operation, op
        self._taken_for = "bf16" if isinstance(dtype, str) and dtype == "bf16" else None
        self._dtype = np.dtype("uint16" if self._taken_for else dtype)
        if self._dtype.kind not in "biuf" or not all(0 <= length < 2**63 for length in shape):
            raise InvalidArgumentError(f"an instance cannot have {self._dtype} in shape {shape}")
        blocks = comm.size if operation in ("reduce_scatter", "alltoall") else 1
        self._count = blocks * math.prod(shape)
        like, packed = np.empty(0, self._dtype), struct.pack(f"{len(shape)}N", *shape)
        source, implementation = comm._handle.resolve(
            key, _OPERATIONS[operation], like, self._taken_for, op, is_source, packed
        )
        self.source = source if source >= 0 else None
        """The root, if the operation has one."""
        self.implementation = implementation

    def _check(self, block: Buffer) -> None:
        try:
            array = as_array(block)
            found = f"{array.size} of {array.dtype}"
        except (TypeError, ValueError):
            found = type(block).__name__
        if found != (agreed := f"{self._count} of {self._dtype}"):
            self._comm._handle.skip()
            raise InvalidArgumentError(f"the instance is for {agreed}, not {found}")

    def _call(self, form: Calls[Result], data: Buffer, out: Buffer) -> Result:
        name = self._operation
        if name == "barrier":
            return form.barrier()
        self._check(out if name == "scatter" else data)
        options: dict[str, Any] = {"dtype": self._taken_for}
        options |= {"op": self._op} if "reduce" in name else {}
        options |= {} if self.source is None else {"root": self.source}
        result: Result = getattr(form, name)(data, *[out] * (name != "broadcast"), **options)
        return result

    def run(self, data: Buffer = None, out: Buffer = None) -> Buffer:
        """Runs the collective, and returns its output. It raises InvalidArgumentError if the buffer
        does not have the agreed size and type."""
        return self._call(self._comm, data, out)

    def start(self, data: Buffer = None, out: Buffer = None) -> Request:
        """Starts the collective as `run` would, and returns its Request."""
        return self._call(self._comm.start, data, out)
