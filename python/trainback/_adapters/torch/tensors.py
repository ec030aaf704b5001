"""Tensors, and the values that describe them, as a state holds them."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainback._adapters.torch import devices, dtensors, private_api, transfers
from trainback._adapters.torch.memory import (
    checksum_of,
    dtype_named,
    is_row_major,
    set_bytes,
    tensor_bytes,
)
from trainback._interface.arrays import (
    NO_DATA,
    STORED_DTYPES,
    ArrayLibrary,
    DeviceReader,
    Flattened,
    Shards,
)

_HOME = (
    "trainback_home"  # Of a tensor read on the host: its device's link, and then its copy there.
)


class Tensors(ArrayLibrary):
    name, array_type, is_mutable = "torch", torch.Tensor, True

    def flatten(self, array: Any) -> Flattened:
        dtype, shape, _, details = self.outline(array)
        return Flattened(dtype, shape, tensor_bytes(array), details)

    def reader_of(self, array: Any) -> DeviceReader | None:
        is_readable = devices.link_to(array) and not _why_not_dense(array) and array.numel() > 0
        return transfers.reader_of(array) if is_readable else None

    def outline(self, array: Any) -> Flattened:
        if reason := _why_not_dense(array):
            raise TypeError(reason)
        details: dict[str, Any] = {}
        if link := devices.link_to(array):
            details["device"] = link.name
        # Kernels choose their order of operations by the layout, such as channels last.
        if array.dim() > 1 and _is_dense(array.shape, array.stride()):
            details["strides"] = list(array.stride())
        name = str(array.dtype).removeprefix("torch.")
        if name in STORED_DTYPES:
            return Flattened(name, array.shape, NO_DATA, details)
        shape = (*array.shape, array.element_size())
        return Flattened("uint8", shape, NO_DATA, {**details, "dtype": name})

    def rebuild(self, stored: Flattened) -> Any:
        return placed(self.rebuild_on_host(stored))

    def rebuild_on_host(self, stored: Flattened) -> Any:
        tensor = _row_major(stored, stored.data.size)
        set_bytes(tensor, stored.data)
        if strides := _other_strides(stored, tensor):
            tensor = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        return _with_home(tensor, stored)

    def is_encoded(self, array: Any) -> bool:
        return bool(array.is_sparse)

    def checksum_of(self, arrays: list[Any]) -> int | None:
        return checksum_of(arrays)

    def blank(self, outline: Flattened) -> Any:
        tensor = _row_major(outline, math.prod(outline.shape) * dtype_named(outline.dtype).itemsize)
        return None if _other_strides(outline, tensor) else _with_home(tensor, outline)

    def fill_bytes(self, live: Any, outline: Flattened, read: Callable[[Any], None]) -> bool:
        name, shape = outline.original_type()
        is_alike = str(live.dtype) == f"torch.{name}" and list(live.shape) == list(shape)
        if fits := is_alike and is_row_major(live) and not live.is_inference():
            read(tensor_bytes(live))
            torch.autograd.graph.increment_version(live)
        return fits

    def placed(self, array: Any) -> Any:
        return placed(array)

    def may_shard(self) -> bool:
        return dtensors.are_possible()

    def local_part(self, array: Any) -> Any:
        return dtensors.local(array)

    def is_sharded(self, array: Any) -> bool:
        return dtensors.is_dtensor(array)

    def shards_of(self, array: Any) -> Shards | None:
        return dtensors.shards_of(array) if dtensors.is_dtensor(array) else None

    def fill(self, live: Any, stored: Any) -> bool:
        if not torch.is_tensor(live) or not dtensors.is_like(live, stored):
            return False
        if not dtensors.is_dtensor(live):
            return self.assign(live, stored.whole())
        dtensors.fill(live, stored)
        return True

    def assemble(self, stored: Any, like: Any) -> Any:
        return dtensors.assembled(stored, like)

    def laid_out_like(self, live: Any, saved: Any) -> Any:
        fits = dtensors.is_dtensor(live) and live.shape == saved.shape
        return dtensors.beside(live, None, saved) if fits else saved

    def hashed_part(self, array: Any) -> Any:
        array = dtensors.local(array)
        if _why_not_dense(array) or array.numel() == 0:
            return b""
        return tensor_bytes(array).reshape(len(array) if array.dim() else 1, -1)

    def as_floats(self, array: Any) -> NDArray[Any] | None:
        if not array.is_floating_point() or array.layout != torch.strided:
            return None
        return np.asarray(
            dtensors.local(array).detach().to("cpu", torch.float64, copy=True).numpy()
        )

    def identity(self, array: Any) -> Hashable:
        if array.layout != torch.strided or torch.nn.parameter.is_lazy(array):
            return id(array)
        if dtensors.is_dtensor(array):
            return dtensors.identity(array)
        view = array.shape, array.stride(), array.dtype, array.is_conj(), array.is_neg()
        return array.device, array.data_ptr(), *view

    def size_of(self, array: Any) -> int:
        return 0 if _why_not_dense(array) else int(array.nbytes)

    def can_store(self, array: Any) -> bool:
        return array.is_sparse or _why_not_dense(dtensors.local(array)) is None

    def version_of(self, array: Any) -> int | None:
        array = dtensors.local(array)
        is_lazy = torch.nn.parameter.is_lazy(array)
        return None if is_lazy or array.is_inference() else private_api.version(array)

    def can_stack(self, array: Any) -> bool:
        return type(array) is torch.Tensor and not _why_not_dense(array) and not array.requires_grad

    def stack(self, arrays: list[Any]) -> Any:
        return torch.stack(arrays)

    def memory_of(self, array: Any) -> Hashable | None:
        if _why_not_dense(array) or array.numel() == 0:
            return None
        address = array.untyped_storage().data_ptr()  # FSDP2 frees that of a gathered weight.
        return (array.device, address) if address else None

    def fills_memory(self, array: Any) -> bool:
        is_whole = array.nbytes == array.untyped_storage().nbytes()
        return is_whole and _is_dense(array.shape, array.stride())

    def layout_of(self, array: Any) -> list[Any] | None:
        is_plain = not (array.requires_grad or array.is_conj() or array.is_neg())
        return (
            [list(array.shape), list(array.stride()), array.storage_offset()] if is_plain else None
        )

    def view(self, base: Any, layout: list[Any]) -> Any:
        return base.detach().as_strided(*layout)

    def graph_of(self, array: Any) -> bool:
        return array.grad_fn is not None

    def with_graph(self, array: Any, on_gradient: Callable[[], None]) -> Any:
        if array.grad_fn is None:
            with torch.enable_grad():
                array = array.requires_grad_().clone()
        array.register_hook(lambda _: on_gradient())
        return array

    def assign(self, live: Any, saved: Any) -> bool:
        if live.is_sparse or saved.is_sparse or 0 in live.stride():
            return False
        if dtensors.is_dtensor(live) and not dtensors.is_dtensor(saved):
            dtensors.fill(live, saved)
        else:
            live.detach().copy_(saved)
        return True

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def unversioned(self, array: Any) -> Any:
        return array.data

    def equal(self, a: Any, b: Any) -> bool:
        return bool(a.equal(b))


def _row_major(stored: Flattened, size: int) -> Any:
    """Without values. They have to take that many bytes, whatever the details say."""
    name, shape = stored.original_type()
    dtype = dtype_named(name)
    if math.prod(shape) * dtype.itemsize != size or name.startswith(("qint", "quint")):
        raise ValueError(f"{size} bytes are no tensor of {name}{list(shape)}")
    return torch.empty(shape, dtype=dtype, device="cpu")


def _other_strides(stored: Flattened, tensor: Any) -> Sequence[int] | None:
    strides = stored.details.get("strides")
    is_other = strides and tuple(strides) != tensor.stride() and _is_dense(tensor.shape, strides)
    return strides if is_other else None


def _with_home(tensor: Any, stored: Flattened) -> Any:
    try:
        device = stored.details.get("device")
        if link := device and devices.link_named(device):
            setattr(tensor, _HOME, link)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    return tensor


def _why_not_dense(tensor: Any) -> str | None:
    if torch.nn.parameter.is_lazy(tensor):
        return "it is not initialized; run a batch through the model first"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_nested:
        return "it is not a dense tensor with values"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return "it only stands for other tensors"
    return None


def placed(tensor: Any, device: Any = None) -> Any:
    """For one that was read on the host. Another GPU may stand in for the one that it came from."""
    home = getattr(tensor, _HOME, None)
    if isinstance(home, devices.Link):
        link = (device and devices.link_named(str(device))) or home
        setattr(tensor, _HOME, home := link.upload(tensor))
    return tensor if home is None else home


def can_take(live: Any, saved: Any) -> bool:
    """Whether a copy into `live` gives it all that `saved` has."""
    if not all(torch.is_tensor(it) and not _why_not_dense(it) for it in (live, saved)):
        return False
    sizes = zip(live.shape, live.stride(), saved.stride(), strict=False)
    has_layout = all(size == 1 or ours == theirs for size, ours, theirs in sizes)
    is_alike = (live.shape, live.dtype) == (saved.shape, saved.dtype)
    return is_alike and has_layout and not live.is_inference()


def address_of(tensor: Any) -> Hashable:
    return id(tensor) if _why_not_dense(tensor) else (tensor.device, tensor.data_ptr())


def encode_value(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, torch.dtype | torch.device):
        return type(value).__name__, str(value).removeprefix("torch.")
    if isinstance(value, torch.Tensor) and value.is_sparse:
        return "sparse", {
            "indices": private_api.sparse_indices(value)(),
            "values": private_api.sparse_values(value)(),
            "size": list(value.shape),
            "is_coalesced": value.is_coalesced(),
        }
    return None


def decode_value(kind: str, parts: Any) -> Any:
    if kind == "sparse":
        parts = parts | {name: placed(parts[name]) for name in ("indices", "values")}
        return torch.sparse_coo_tensor(**parts, check_invariants=True)
    return dtype_named(parts) if kind == "dtype" else torch.device(parts)


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return expected > 0
