"""NumPy arrays and the frameworks' tensors as the typed bytes of an entry, and back."""

import importlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainback._frameworks import is_a, loaded

# The store's own element types. Any other is kept as bytes, with its name in the details.
STORED_DTYPES = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

Details = dict[str, Any]


class Flattened(NamedTuple):
    dtype: str
    shape: Sequence[int]
    data: NDArray[Any]  # Row-major. It may share the memory of the original.
    details: Details  # What else it takes to make the original again.


def library_of(value: object) -> str | None:
    if isinstance(value, np.ndarray):
        return "numpy"
    if is_a(value, "torch", "Tensor"):
        return "torch"
    return "tensorflow" if is_a(value, "tensorflow", "Tensor") else None


def identity(value: Any) -> Hashable:
    """Equal for two arrays that are the same memory read the same way, as tied weights are."""
    if isinstance(value, np.ndarray):
        return (
            "numpy",
            value.__array_interface__["data"][0],
            value.shape,
            value.strides,
            value.dtype,
        )
    if is_a(value, "torch", "Tensor") and value.layout == loaded("torch").strided:
        view = value.shape, value.stride(), value.dtype, value.is_conj(), value.is_neg()
        return value.device, value.data_ptr(), *view
    return id(value)


def flatten(value: Any, library: str) -> Flattened:
    """Raises TypeError, with the reason, for what cannot be stored."""
    if library == "torch":
        return _flatten_tensor(value)
    if type(value) not in (np.ndarray, np.memmap) and library == "numpy":
        raise TypeError("it is more than a plain array")
    array = np.asarray(value)
    if array.dtype.hasobject or array.dtype.names is not None:
        raise TypeError(f"its elements are of type {array.dtype}")
    details: Details = {"fortran": True} if np.isfortran(array) else {}
    data = np.asarray(array, order="C")
    if array.dtype.name in STORED_DTYPES and array.dtype.isnative:
        return Flattened(array.dtype.name, array.shape, data, details)
    name = array.dtype.str if array.dtype.isbuiltin != 2 else array.dtype.name
    return Flattened("uint8", (*array.shape, array.itemsize), data, {**details, "dtype": name})


def tensor_bytes(tensor: Any) -> Any:
    plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    # A dimension of size 1 may have any stride, and view() minds that.
    return plain.as_strided((plain.numel(),), (1,)).view(loaded("torch").uint8).numpy()


def _flatten_tensor(tensor: Any) -> Flattened:
    torch = loaded("torch")
    if torch.nn.parameter.is_lazy(tensor):
        raise TypeError("it is not initialized; run a batch through the model first")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_nested:
        raise TypeError("it is not a dense tensor with values")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError("it only stands for other tensors")
    details: Details = {}
    if tensor.device.type != "cpu":
        details["device"] = str(tensor.device)
    # Kernels choose their order of operations by the layout, such as channels last.
    if tensor.dim() > 1 and _is_dense(tensor.shape, tensor.stride()):
        details["strides"] = list(tensor.stride())
    name = str(tensor.dtype).removeprefix("torch.")
    if name in STORED_DTYPES:
        return Flattened(name, tensor.shape, tensor_bytes(tensor), details)
    shape = (*tensor.shape, tensor.element_size())
    return Flattened("uint8", shape, tensor_bytes(tensor), {**details, "dtype": name})


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return expected > 0


def rebuild(stored: Flattened, library: str) -> Any:
    """A new array of that library. Raises ValueError or TypeError if the details are not sound."""
    name, shape = stored.dtype, stored.shape
    if "dtype" in stored.details:
        name, shape = stored.details["dtype"], shape[:-1]
    if library == "torch":
        return _rebuild_tensor(name, shape, stored)
    array = as_numpy(name, shape, stored.data)
    array = array.copy(order="F" if stored.details.get("fortran") else "C")
    return importlib.import_module("tensorflow").constant(array) if library != "numpy" else array


def as_numpy(name: str, shape: Sequence[int], data: NDArray[Any]) -> NDArray[Any]:
    """A view of an entry's bytes. Without ml_dtypes, bfloat16 is widened, which loses nothing."""
    if name == "bfloat16" or name.startswith("float8"):
        try:
            importlib.import_module("ml_dtypes")  # It teaches NumPy these names.
        except ImportError:
            if name == "bfloat16":
                return (data.view(np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    dtype = np.dtype(str(name))
    if dtype.hasobject:
        raise TypeError("an array of objects")
    return np.frombuffer(data, dtype).reshape(shape)


def torch_dtype(name: str) -> Any:
    torch = importlib.import_module("torch")
    dtype = vars(torch).get(name)  # Not getattr, which imports submodules on demand.
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"torch has no type {name}")
    return dtype


def _rebuild_tensor(name: str, shape: Sequence[int], stored: Flattened) -> Any:
    torch = importlib.import_module("torch")
    raw = torch.empty(stored.data.size, dtype=torch.uint8, device="cpu")
    raw.numpy()[:] = stored.data
    try:
        tensor = raw.view(torch_dtype(name)).reshape(shape)
        strides = stored.details.get("strides")
        if strides and tuple(strides) != tensor.stride() and _is_dense(shape, strides):
            tensor = tensor.new_empty_strided(shape, strides).copy_(tensor)
        device = torch.device(stored.details.get("device", "cpu"))
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    present = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    return tensor.to(device) if present else tensor
