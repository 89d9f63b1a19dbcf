"""Gradients that travel in one allreduce, and telling whether they changed after they left."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import muster
from muster import _native
from muster.torch.elastic.replica import are_identical
from muster.torch.tensors import dtype_of, flatten, lend

_ALIGNMENT_BYTES = 64
_MOST_HEAP_BYTES = 32 << 20
"""glibc maps a larger block by itself, and unmaps it when it is freed."""
_storage_address = torch._C._data_address


def gradient_dtype(parameter: Tensor) -> torch.dtype:
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def dense_strides(parameter: Tensor) -> tuple[int, ...]:
    """The strides that autograd gives the parameter's gradient, such as channels-last ones."""
    return tuple(torch.empty_like(parameter, device="meta").stride())


def _copy(gradients: list[Tensor], *, is_lazy: bool) -> list[Tensor]:
    if is_lazy:
        # This fails for a sparse tensor, and for memory that is not PyTorch's, such as NumPy's.
        with contextlib.suppress(RuntimeError):
            return list(map(Tensor._lazy_clone, gradients))
    return list(map(Tensor.clone, gradients))


def _bytes_of(tensors: Sequence[Tensor]) -> Tensor:
    dense = [tensor.to_dense() for tensor in tensors]
    return flatten(dense, stays=True).reshape(-1).view(torch.uint8)


class Snapshot:
    """The values that some gradients had when they were sent.

    A tensor's version counter misses writes through `.data` or NumPy. So the snapshot is a
    copy-on-write clone, which costs no pass over the memory. Any write first moves the gradient to
    new memory, so a gradient that is still at its clone's address is unchanged. One that has moved
    is compared, since clipping often multiplies by exactly 1.
    """

    def __init__(self, gradients: list[Tensor | None], *, is_on_gpu: bool) -> None:
        self._gradients = gradients
        self._present = [gradient for gradient in gradients if gradient is not None]
        # Some CUDA kernels write to memory that clones share, without separating them first.
        self.copies = _copy(self._present, is_lazy=not is_on_gpu)

    def matches(self, gradients: list[Tensor | None]) -> bool:
        if not are_identical(gradients, self._gradients):
            return False
        # A sparse tensor has no one address.
        with contextlib.suppress(RuntimeError):
            addresses = list(map(_storage_address, self._present))
            if addresses == list(map(_storage_address, self.copies)):
                return True
        return bool(torch.equal(_bytes_of(self._present), _bytes_of(self.copies)))


class Bucket:
    """Parameters of one type, and the host memory that receives their averaged gradients.

    A rank's weight is its share of the samples times the number of ranks, and the allreduce takes
    the mean. So with equal shares the weight is 1, and a large gradient is sent from where it lies.
    A mean of 16-bit numbers would travel as float32, so those are divided first and then summed.
    """

    def __init__(self, parameters: list[Tensor], strides: list[tuple[int, ...]]) -> None:
        self.parameters = parameters
        self._strides = strides
        self._shapes = [parameter.shape for parameter in parameters]
        self._dtype = gradient_dtype(parameters[0])
        self._gpus = {parameter.device for parameter in parameters if parameter.is_cuda}
        self._needs_copy = [
            not parameter.is_cpu or dense_strides(parameter) != own
            for parameter, own in zip(parameters, strides, strict=True)
        ]
        self._snapshot: Snapshot | None = None
        self._last_gradients: list[Tensor | None] = []
        self._request: muster.Request | None = None
        self._allocate()
        self._wire_dtype = dtype_of(self._result)

    def _allocate(self) -> None:
        unit = _ALIGNMENT_BYTES // self._dtype.itemsize
        offsets = [0]
        for shape in self._shapes:
            offsets.append(-(-offsets[-1] // unit) * unit + shape.numel())
        self._result = torch.zeros(
            offsets[-1], dtype=self._dtype, device="cpu", pin_memory=bool(self._gpus)
        )
        self._places = [
            self._result.as_strided(shape, strides, end - shape.numel())
            for shape, strides, end in zip(self._shapes, self._strides, offsets[1:], strict=True)
        ]
        # The script gets views of its own, since it may point them elsewhere.
        self._averages = [place.detach() for place in self._places]
        self._storage = self._result.untyped_storage()
        self._usage_when_idle = self._usage()

    def _usage(self) -> Any:
        """Returns a value that changes if the script still holds an earlier step's average, or has
        pointed one at other memory."""
        return (
            torch._C._storage_Use_Count(self._storage._cdata),
            sum(map(sys.getrefcount, self._averages)),
            list(map(Tensor.data_ptr, self._averages)),
        )

    def _can_send_in_place(self, gradient: Tensor) -> bool:
        is_plain = gradient.is_cpu and not (gradient.is_sparse or gradient.is_conj())
        return bool(
            is_plain
            and not gradient.is_neg()
            and gradient.dtype == self._dtype
            and gradient.shape == self._shapes[0]
            and gradient.stride() == self._strides[0]
        )

    def _pack(self, gradients: list[Tensor | None], factor: float) -> None:
        places, present = self._places, [one for one in gradients if one is not None]
        if len(present) < len(gradients):
            self._result.zero_()
            places = [p for p, one in zip(places, gradients, strict=True) if one is not None]
        if len(gradients) == 1 and present and self._can_send_in_place(present[0]):
            torch.mul(present[0], factor, out=places[0])
        elif present:
            torch._foreach_copy_(places, [g.to_dense() if g.is_sparse else g for g in present])
            if factor != 1:
                self._result.mul_(factor)

    def send(self, comm: muster.Communicator, weight: float, *, is_early: bool) -> None:
        """Starts the allreduce. Call it without grad mode. An early bucket is always sent, even if
        the script has just changed a parameter's shape, because the other ranks send theirs."""
        if self._usage() != self._usage_when_idle:
            self._allocate()
        for gpu in self._gpus:
            # The gradients may come from streams other than the current one.
            torch.cuda.synchronize(gpu)
        gradients = [parameter.grad if weight else None for parameter in self.parameters]
        is_narrow = self._wire_dtype in ("f16", "bf16")
        factor = weight / comm.size if is_narrow else weight
        self._snapshot = Snapshot(gradients, is_on_gpu=bool(self._gpus)) if is_early else None
        # Freeing all of a step's gradients at once makes malloc give their memory back to the
        # kernel, and the next backward pass would fault every page in again. So these are freed
        # when their successors leave, and the next bucket's gradients reuse the memory.
        is_reusable = is_early and not self._gpus and self._result.nbytes < _MOST_HEAP_BYTES
        self._last_gradients = gradients if is_reusable else []
        data, out, first = lend(self._result), None, gradients[0]
        is_alone = len(gradients) == 1 and factor == 1
        if is_alone and first is not None and self._can_send_in_place(first):
            source = first.detach() if self._snapshot is None else self._snapshot.copies[0]
            # Asking for data_ptr() would count as a write, and separate the copy.
            address = _storage_address(source) + source.storage_offset() * source.itemsize
            data, out = _native.borrow(source, address, source.nbytes), data
        else:
            try:
                _native.in_default_float_mode(lambda: self._pack(gradients, factor))
            except RuntimeError:
                if not is_early:
                    raise
                self._snapshot = None
        op: Any = "sum" if is_narrow else "avg"
        self._request = comm.start.allreduce(data, out, op=op, dtype=self._wire_dtype)

    def is_stale(self, *, has_samples: bool) -> bool:
        """Whether this rank's gradients differ from those that it sent early."""
        gradients = [parameter.grad if has_samples else None for parameter in self.parameters]
        return self._snapshot is None or not self._snapshot.matches(gradients)

    def wait(self) -> None:
        request, self._request = self._request, None
        if request is not None:
            request.wait()
        self._snapshot = None

    def averages(self) -> list[Tensor]:
        """Returns each parameter's averaged gradient, on its device and with its strides."""
        if not any(self._needs_copy):
            return self._averages
        return [
            torch.empty_like(parameter, dtype=self._dtype).copy_(average) if copies else average
            for parameter, average, copies in zip(
                self.parameters, self._averages, self._needs_copy, strict=True
            )
        ]
