"""A tensor's bytes, read without a trace.

Tensor.numpy() makes a storage unresizable for good, and quantization's observers resize theirs.
"""

import ctypes
import operator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainback import _core

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_KIND = operator.attrgetter("is_cpu", "layout", "is_quantized", "is_nested")
_PLAIN_KIND = True, torch.strided, False, False


def dtype_named(name: str) -> Any:
    dtype = vars(torch).get(name)  # Not getattr, which imports submodules on demand.
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"torch has no type {name}")
    return dtype


def flat_bytes(tensor: Any) -> Any:
    """A row-major tensor of bytes on the same device. It is a view if the layout allows that."""
    plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # view() refuses the arbitrary stride that a dimension of size 1 may have.
    return plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)


def tensor_bytes(tensor: Any) -> NDArray[np.uint8]:
    """It may share the tensor's memory, and is then valid until that is resized."""
    flat = tensor.detach() if is_row_major(tensor) else flat_bytes(tensor).cpu()
    size, address = flat.nbytes, flat.data_ptr()
    if size == 0:
        return np.empty(0, np.uint8)
    if address == 0:
        raise TypeError("it has no memory of its own")
    return np.asarray(_Exported(flat, address, size))


def is_row_major(tensor: Any) -> bool:
    """Whether the host's memory holds its values as a snapshot does."""
    return (
        _is_plain(tensor) and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    )


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in _PLAIN and _KIND(tensor) == _PLAIN_KIND


def _memory_at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


def set_bytes(tensor: Any, data: NDArray[np.uint8]) -> None:
    """For a new, row-major tensor on the host."""
    if data.size and (address := tensor.data_ptr()):
        _memory_at(address, tensor.nbytes).raw = np.ascontiguousarray(data)
    else:
        tensor_bytes(tensor)[:] = data


def checksum_of(tensors: list[Any]) -> int | None:
    """None unless all are plain tensors with values on the host."""
    if not all(map(_is_plain, tensors)):
        return None
    sums = []
    for it in tensors:
        if not (address := it.data_ptr()):
            return None
        is_as_stored = it.is_contiguous() and not (it.is_conj() or it.is_neg())
        values = _core.hash_bytes(
            _memory_at(address, it.nbytes) if is_as_stored else tensor_bytes(it)
        )
        sums.append(hash((address, it.dtype, it.shape, it.stride(), values)))
    return hash(tuple(sums))


class _Exported:
    __slots__ = ("__array_interface__", "tensor")

    def __init__(self, tensor: Any, address: int, size: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }
