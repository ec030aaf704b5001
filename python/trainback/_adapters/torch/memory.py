"""A tensor's bytes, read without a trace.

Tensor.numpy() makes a storage unresizable for good, and quantization's observers resize theirs.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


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
    flat = flat_bytes(tensor)
    flat = flat if flat.is_cpu else flat.cpu()
    if flat.numel() == 0:
        return np.empty(0, np.uint8)
    if flat.data_ptr() == 0:
        raise TypeError("it has no memory of its own")
    return np.asarray(_Exported(flat))


class _Exported:
    def __init__(self, flat: Any) -> None:
        self.tensor = flat
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (flat.numel(),),
            "data": (flat.data_ptr(), False),
        }
