"""PyTorch's collectives, in terms of Muster's: what each one accepts, and which call it becomes."""

import datetime
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import muster
from muster import calls
from muster._native import in_default_float_mode
from muster.torch.groups import Group
from muster.torch.runner import Runner
from muster.torch.tensors import COMPLEX_DTYPES, DTYPES, overwrite, parts_of
from muster.torch.tracing import traced, uncompiled
from muster.torch.work import Work

_WORDS = {"SUM": "sum", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "AVG": "avg"}
_WORDS |= {"BAND": "and", "BOR": "or", "BXOR": "xor", "PREMUL_SUM": "premul"}
_OPS: dict[Any, Any] = {getattr(dist.ReduceOp.RedOpType, name): _WORDS[name] for name in _WORDS}

# How the several tensors of one rank are combined before they travel.
_FOLDS = {"sum": torch.add, "avg": torch.add, "prod": torch.mul}
_FOLDS |= {"min": torch.minimum, "max": torch.maximum}
_FOLDS |= {"and": torch.bitwise_and, "or": torch.bitwise_or, "xor": torch.bitwise_xor}

Tensors = Sequence[Tensor]


class Collectives:
    """The methods have the names and arguments of those of PyTorch's Backend, and take what Gloo
    takes. `opts` are PyTorch's options for the call."""

    def _set_up(self, group: Group) -> None:
        """Initialises the object. It is not __init__, because PyTorch's own class needs that."""
        self.group = group
        self.communicator = group.communicator
        self._runner = Runner(group)

    def _check(self, tensors: Tensors, count: int | None = None) -> Tensors:
        if len(tensors) != (count or max(len(tensors), 1)):
            needed = count or "some"
            self._runner.refuse(f"there are {len(tensors)} tensors in a list that needs {needed}")
        if why := _find_fault(tensors):
            self._runner.refuse(why)
        return tensors

    def _reduction(self, opts: Any, inputs: Tensors) -> tuple[Any, Tensors]:
        """Returns Muster's op, and the inputs for it."""
        op = "sum" if opts is None else _OPS.get(opts.reduceOp.op)
        dtype = inputs[0].dtype
        if op == "premul" and (dtype.is_floating_point or dtype.is_complex):
            factor = opts.reduceOp.__getstate__()[1]
            if isinstance(factor, Tensor):
                factor = factor.detach().reshape(()).to(inputs[0].device)
            op, unscaled = "sum", inputs
            inputs = in_default_float_mode(lambda: [one.detach() * factor for one in unscaled])
        if dtype == torch.bool and op == "sum":
            return "or", inputs
        if op in (None, "premul") or (dtype == torch.bool and op == "avg"):
            self._runner.refuse(f"{opts.reduceOp.op} is not supported on {dtype}")
        if dtype not in DTYPES and not (dtype in COMPLEX_DTYPES and op in ("sum", "avg")):
            self._runner.refuse(f"{dtype} has no {op}")
        return op, inputs

    def _join(self, works: Sequence[Work], conclude: Callable[[], None] | None = None) -> Work:
        """Returns one Work that stands for several, which were started in this order."""

        def wait_for_all() -> None:
            for work in works:
                work.wait()
            if conclude is not None:
                conclude()

        tensors = [tensor for work in works for tensor in work.tensors]
        last = next((work.request for work in reversed(works) if work.request is not None), None)
        joined = Work(self.communicator, last, tensors, wait_for_all)
        joined.is_completed()
        return joined

    def _run_each(self, method: Callable[..., Work], *lists: Sequence[Any], opts: Any) -> Work:
        if len({len(items) for items in lists}) > 1:
            self._runner.refuse("the lists of inputs and outputs differ in length")
        return self._join([method(*arguments, opts) for arguments in zip(*lists, strict=True)])

    def _copy_to_all(self, work: Work, source: Tensor, tensors: Tensors) -> Work:
        """Copies the result to all of a rank's tensors, for a call in which it has several."""

        def copy() -> None:
            for tensor in tensors:
                if tensor is not source:
                    overwrite(tensor, source)

        joined = self._join([work], copy)
        joined.tensors = list(tensors)
        return joined

    def _check_alike(self, tensors: Tensors) -> None:
        if any(tensor.shape != tensors[0].shape for tensor in tensors):
            self._runner.refuse("the tensors in one list must have the same shape")

    @traced("all_reduce")
    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        if tensors and tensors[0].is_sparse:
            return self._allreduce_sparse(tensors, opts)
        op, inputs = self._reduction(opts, self._check(tensors))
        if len(tensors) == 1:
            return self._runner.run(calls.ALLREDUCE, inputs, tensors, opts, op)
        self._check_alike(tensors)
        parts = (one.detach().to(inputs[0].device) for one in inputs)
        own = [in_default_float_mode(lambda: functools.reduce(_FOLDS[op], parts))]
        work = self._runner.run(calls.ALLREDUCE, own, own, opts, op)
        return self._copy_to_all(work, own[0], tensors)

    def _allreduce_sparse(self, tensors: Tensors, opts: Any) -> Work:
        self._check_alike(tensors)
        if opts is not None and opts.reduceOp.op != dist.ReduceOp.SUM:
            self._runner.refuse("sparse tensors can only be summed")
        own = in_default_float_mode(lambda: functools.reduce(torch.add, tensors))
        self._runner.sum_sparse(own, opts)
        return self._copy_to_all(Work(self.communicator, None, []), own, tensors)

    allreduce_sparse = allreduce

    @traced("all_reduce")
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        op, inputs = self._reduction(opts, self._check(tensors))
        return self._runner.run(calls.ALLREDUCE, inputs, tensors, opts, op)

    def _check_root_tensor(self, tensors: Tensors, opts: Any) -> int:
        index: int = 0 if opts is None else opts.rootTensor
        if not 0 <= index < len(tensors):
            self._runner.refuse(f"rootTensor is {index}, but there are {len(tensors)} tensors")
        return index

    def _is_root(self, opts: Any) -> bool:
        return bool(getattr(opts, "rootRank", 0) == self.communicator.rank)

    @traced("reduce")
    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        self._check_root_tensor(self._check(tensors, 1), opts)
        op, inputs = self._reduction(opts, tensors)
        work = self._runner.run(
            calls.REDUCE, inputs, tensors if self._is_root(opts) else (), opts, op
        )
        work.tensors = list(tensors)
        return work

    @traced("broadcast")
    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        own = [tensors[self._check_root_tensor(self._check(tensors), opts)]]
        if len(tensors) == 1:
            return self._runner.run(calls.BROADCAST, own, own, opts)
        self._check_alike(tensors)
        return self._copy_to_all(self._runner.run(calls.BROADCAST, own, own, opts), own[0], tensors)

    @traced("barrier", None)
    def barrier(self, opts: Any = None) -> Work:
        """A barrier that names a GPU comes after what this rank has queued there."""
        device = None if opts is None else opts.device
        if device is not None and device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        return self._runner.run(calls.BARRIER, (), (), opts)

    def _blocks(self, lists: Sequence[Tensors]) -> Tensors:
        return self._check(lists[0] if len(lists) == 1 else (), self.communicator.size)

    def _allgather(self, blocks: Tensors, inputs: Tensors, opts: Any) -> Work:
        self._check(blocks, self.communicator.size * len(self._check(inputs)))
        counts = _count(blocks)
        is_even = len(set(counts)) == 1
        operation = calls.ALLGATHER if is_even or len(inputs) > 1 else calls.ALLGATHERV
        return self._runner.run(operation, inputs, blocks, opts, None, (None, counts))

    @traced("all_gather", 1)
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """There is a list of outputs for each input, and each gets all inputs of all ranks."""
        if len(outputs) != len(inputs):
            self._runner.refuse(
                f"there are {len(outputs)} lists of outputs for {len(inputs)} inputs"
            )
        if len(inputs) == 1:
            return self._allgather(outputs[0], inputs, opts)
        self._check_alike([*inputs, *(block for blocks in outputs for block in blocks)])
        return self._join([self._allgather(blocks, inputs, opts) for blocks in outputs])

    def _all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self._runner.run(calls.ALLGATHER, self._check([input]), self._check([output]), opts)

    @traced("all_gather", 1)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._all_gather_single(output, input, opts)

    @traced("all_gather", 1)
    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """There is a list of outputs for each rank."""
        if any(len(blocks) != len(inputs) for blocks in outputs):
            self._runner.refuse(f"each rank's list of outputs must have {len(inputs)} tensors")
        columns = list(zip(*outputs, strict=True))
        return self._run_each(self._allgather, columns, [[one] for one in inputs], opts=opts)

    @traced("all_gather", 1)
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._run_each(self._all_gather_single, outputs, inputs, opts=opts)

    def _blocks_if_root(self, lists: Sequence[Tensors], opts: Any, like: Tensor) -> Tensors:
        if not self._is_root(opts):
            return ()
        blocks = self._blocks(lists)
        if any(block.numel() != like.numel() for block in blocks):
            self._runner.refuse(f"the root's tensors must all have {like.numel()} elements")
        return blocks

    @traced("gather", 1)
    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        blocks = self._blocks_if_root(outputs, opts, self._check(inputs, 1)[0])
        return self._runner.run(calls.GATHER, inputs, blocks, opts)

    @traced("gather", 1)
    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        outputs = self._check([output]) if self._is_root(opts) else ()
        return self._runner.run(calls.GATHER, self._check([input]), outputs, opts)

    @traced("scatter")
    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        blocks = self._blocks_if_root(inputs, opts, self._check(outputs, 1)[0])
        return self._runner.run(calls.SCATTER, blocks, outputs, opts)

    def _reduce_scatter(self, output: Tensor, blocks: Tensors, opts: Any) -> Work:
        op, inputs = self._reduction(opts, self._blocks([blocks]))
        counts = _count(inputs)
        operation = calls.REDUCE_SCATTER if len(set(counts)) == 1 else calls.REDUCE_SCATTERV
        return self._runner.run(operation, inputs, self._check([output]), opts, op, (counts, None))

    @traced("reduce_scatter")
    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        if len(outputs) == len(inputs) == 1:
            return self._reduce_scatter(outputs[0], inputs[0], opts)
        return self._run_each(self._reduce_scatter, outputs, inputs, opts=opts)

    def _reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        op, inputs = self._reduction(opts, self._check([input]))
        return self._runner.run(calls.REDUCE_SCATTER, inputs, self._check([output]), opts, op)

    @traced("reduce_scatter", 1)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._reduce_scatter_single(output, input, opts)

    @traced("reduce_scatter", 1)
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._run_each(self._reduce_scatter_single, outputs, inputs, opts=opts)

    @traced("all_to_all", 1)
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        counts = [_count(self._blocks([blocks])) for blocks in (inputs, outputs)]
        return self._runner.run(calls.ALLTOALLV, inputs, outputs, opts, None, counts)

    def _count_rows(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        size = self.communicator.size
        if tensor.dim() == 0 or (not rows and len(tensor) % size != 0):
            self._runner.refuse(
                f"{size} ranks cannot share the rows of shape {tuple(tensor.shape)} evenly"
            )
        row = tensor.shape[1:].numel() * parts_of(tensor)
        return [count * row for count in rows or [len(tensor) // size] * size]

    @traced("all_to_all", 1)
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Any = None,
    ) -> Work:
        inputs, outputs = self._check([input]), self._check([output])
        counts = self._count_rows(input, input_rows), self._count_rows(output, output_rows)
        return self._runner.run(calls.ALLTOALLV, inputs, outputs, opts, None, counts)

    @traced("send")
    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._runner.send(_one_message(tensors), rank, tag)

    @traced("recv")
    def recv(self, tensors: Tensors, rank: int, tag: int) -> Work:
        if rank < 0:
            raise muster.InvalidArgumentError(f"the rank to receive from is {rank}")
        return self._runner.receive(_one_message(tensors), rank, tag)

    @traced("recvAnySource")
    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._runner.receive(_one_message(tensors), None, tag)

    @uncompiled
    def _monitored_barrier(self, timeout: datetime.timedelta) -> None:
        """Runs a barrier through the scheduler, whose error names every rank that is late."""
        size = self.communicator.size if self.group.key else None
        limit = max(timeout, datetime.timedelta(milliseconds=1))
        self.group.session.node.barrier(f"torch/{self.group.key}", size, limit)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self.communicator.set_op_timeout(timeout or float("inf"))

    def abort(self) -> None:
        self.communicator.abort("its process group was aborted")

    def shutdown(self) -> None:
        self._runner.shut_down()


def _find_fault(tensors: Tensors) -> str | None:
    for tensor in tensors:
        is_reachable = tensor.is_cpu or tensor.is_cuda
        if not is_reachable or tensor.layout != torch.strided or tensor.is_quantized:
            found = f"{tensor.dtype} on {tensor.device}, {tensor.layout}"
            return f"a tensor is {found}; Muster takes dense ones on the CPU or on CUDA"
        if tensor.dtype != tensors[0].dtype:
            return f"one list has both {tensors[0].dtype} and {tensor.dtype}"
    return None


def _one_message(tensors: Tensors) -> Tensor:
    if why := _find_fault(tensors) if len(tensors) == 1 else "a message is one tensor":
        raise muster.InvalidArgumentError(why)
    return tensors[0]


def _count(tensors: Tensors) -> list[int]:
    return [tensor.numel() * parts_of(tensor) for tensor in tensors]
