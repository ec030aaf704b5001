"""The weights that each step's hash samples."""

import itertools
import math
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from trainback._adapters.torch import devices, dtensors, private_api
from trainback._adapters.torch.memory import flat_bytes, tensor_bytes
from trainback._interface import portability
from trainback._interface.state import WeightSampler


def weight_sampler(value: object) -> WeightSampler | None:
    if isinstance(value, torch.nn.Module):
        return _ModuleViews(value)
    return WeightViews([value]) if isinstance(value, torch.nn.Parameter) else None


class WeightViews:
    """The bytes of parameters, without a copy: buffers on the host, and tensors on a device."""

    def __init__(self, parameters: list[Any]) -> None:
        self._parameters = [it for it in parameters if not it.is_sparse]
        self._is_sharded = any(map(dtensors.is_dtensor, parameters))
        self._has_lazy = any(map(is_lazy, parameters))
        self._addresses: list[int] = []
        self._rows: list[Any] = []
        self._views: list[Any] = []

    def __call__(self, step: int) -> list[Any]:
        held = [*map(dtensors.local, self._parameters)] if self._is_sharded else self._parameters
        if self._has_lazy:
            held = [it for it in held if not is_lazy(it)]
        addresses = [*map(torch.Tensor.data_ptr, held)]
        if addresses != self._addresses:
            self._addresses = addresses
            pairs = zip(held, addresses, strict=True)
            # An address of 0 is that of a meta tensor, or of one whose memory has been given back.
            rows = [_in_memory_order(it.detach()) for it, at in pairs if at and it.numel() > 0]
            self._rows, self._views = rows, [*map(_bytes_of, rows)]
        if portability.process.is_portable:
            return [*map(_with_one_nan, self._rows, self._views)]
        return self._views


def _bytes_of(row: Any) -> Any:
    return flat_bytes(row) if devices.link_to(row) else tensor_bytes(row).data


def _with_one_nan(row: Any, view: Any) -> Any:
    """The sign and the payload of a NaN follow the processor."""
    if row.is_floating_point() and row.itemsize > 1 and math.isnan(row.max()):
        return _bytes_of(row.masked_fill(row.isnan(), math.nan))
    return view


class _ModuleViews:
    """Follows the parameters that a module has at each step, as a restart would find them."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._find()

    def _find(self) -> None:
        tables = (it for part in self._module.modules() for it in private_api.tables_of(part))
        self._tables = [it.values() for it in tables if isinstance(it, dict)]
        self._members = [*itertools.chain.from_iterable(self._tables)]  # They keep their ids taken.
        self._ids = [*map(id, self._members)]
        self._views = WeightViews(list(self._module.parameters()))

    def __call__(self, step: int) -> list[Any]:
        if [*map(id, itertools.chain.from_iterable(self._tables))] != self._ids:
            self._find()
        return self._views(step)


def _in_memory_order(tensor: Any) -> Any:
    """A flat view. Of a tensor with gaps in its memory, it shows the first element only."""
    ordered = tensor
    if not tensor.is_contiguous():
        ordered = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.as_strided((tensor.numel() if ordered.is_contiguous() else 1,), (1,))
