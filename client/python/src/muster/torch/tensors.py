"""Lets the library read and write tensors' memory."""

from collections.abc import Sequence

import torch

from muster import _native, calls

_NAMES = {
    "int8": "i8",
    "uint8": "u8",
    "bool": "u8",
    "int16": "i16",
    "uint16": "u16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
}
DTYPES = {getattr(torch, name): ours for name, ours in _NAMES.items()}
COMPLEX_DTYPES = {torch.complex32: "f16", torch.complex64: "f32", torch.complex128: "f64"}


def dtype_of(tensor: torch.Tensor) -> str:
    """Returns Muster's name for the element type. A type that Muster has no name for travels as
    bytes."""
    return DTYPES.get(tensor.dtype) or COMPLEX_DTYPES.get(tensor.dtype, "u8")


def parts_of(tensor: torch.Tensor) -> int:
    """Returns how many elements of Muster's type make one of the tensor's."""
    if tensor.dtype in DTYPES:
        return 1
    return 2 if tensor.dtype in COMPLEX_DTYPES else int(tensor.element_size())


def is_plain(tensor: torch.Tensor) -> bool:
    """Returns whether the tensor's memory holds its values, in order. A subclass may only wrap
    another tensor."""
    is_own_memory = type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter
    return is_own_memory and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def flatten(tensors: Sequence[torch.Tensor], *, stays: bool = False) -> torch.Tensor:
    """Returns a single tensor itself if its memory can be used as it is, and otherwise a copy of
    all the tensors, end to end. The result is on the CPU, unless it is to stay on their device."""
    flat = room_for(tensors, stays=stays)
    if flat is tensors[0]:
        return flat
    for tensor, part in zip(tensors, _split(flat, tensors), strict=True):
        part.copy_(tensor.detach())
    return flat


def room_for(tensors: Sequence[torch.Tensor], *, stays: bool = False) -> torch.Tensor:
    """Returns a buffer as `flatten` does, but without copying the values."""
    if len(tensors) == 1 and is_plain(tensors[0]) and (stays or tensors[0].is_cpu):
        return tensors[0]
    count = sum(tensor.numel() for tensor in tensors)
    return torch.empty(count, dtype=tensors[0].dtype, device=tensors[0].device if stays else "cpu")


def set_apart(operation: int, data: torch.Tensor, out: torch.Tensor, rank: int) -> torch.Tensor:
    """Returns the input of a call, or a copy of it if it overlaps the output. The only overlap that
    needs no copy is the one in which the shorter buffer is this rank's block of the longer."""
    offset = data.data_ptr() - out.data_ptr()
    if not -data.nbytes < offset < out.nbytes:
        return data
    is_own_block = (operation == calls.ALLGATHER and offset == rank * data.nbytes) or (
        operation == calls.REDUCE_SCATTER and -offset == rank * out.nbytes
    )
    return data if is_own_block else data.detach().clone()


def unflatten(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    if flat is tensors[0]:
        return
    for tensor, part in zip(tensors, _split(flat, tensors), strict=True):
        overwrite(tensor, part)


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Writes into a tensor from any thread, whatever mode the tensor was made in. Autograd sees no
    change, as when the library writes into a plain tensor."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        (tensor if tensor.is_sparse else tensor.data).copy_(values)


def _split(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def lend(tensor: torch.Tensor | None) -> object:
    """Returns a buffer over the memory of a plain tensor on the CPU."""
    return None if tensor is None else _native.borrow(tensor, tensor.data_ptr(), tensor.nbytes)
