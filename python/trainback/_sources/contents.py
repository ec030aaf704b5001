"""Looks inside a batch, whatever the script made it of."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainback import _core
from trainback._frameworks import is_a, loaded
from trainback._sources.source import Batch
from trainback._state import tree
from trainback._state.arrays import tensor_bytes
from trainback._state.objects import fields_of

_SCALARS = (int, float, complex, str, bytes)


def leaves(value: Any, path: str = "") -> list[tuple[str, Any]]:
    """The arrays and scalars in a batch or a sample, each with its place, such as "[0]"."""
    if isinstance(value, Mapping):
        return [leaf for key in value for leaf in leaves(value[key], f"{path}[{key!r}]")]
    if isinstance(value, list | tuple):
        return [leaf for at, item in enumerate(value) for leaf in leaves(item, f"{path}[{at}]")]
    if (fields := fields_of(value)) is not None:
        return leaves(fields, path)
    return [(path, value)]


def hash_batch(batch: Batch) -> _core.JournalEntry:
    return batch.entry or _core.hash_batch(batch.value, batch.records, _buffers_of)


def _buffers_of(value: Any) -> list[Any]:
    """For what the extension cannot read by itself: its bytes, or a list to look into further."""
    if isinstance(value, np.ndarray | np.generic):
        return [[value.tolist()] if value.dtype.hasobject else np.asarray(value, order="C")]
    if isinstance(value, _SCALARS):
        return [repr(value).encode()]
    if isinstance(value, Mapping):
        return [[value[key] for key in sorted(value, key=str)]]
    if isinstance(value, list | tuple):
        return [list(value)]
    if is_a(value, "torch", "Tensor"):
        return [_tensor_rows(value)]
    if is_a(value, "tensorflow", "Tensor"):
        return [[value.numpy()]]
    return [] if (fields := fields_of(value)) is None else [[fields]]


def _tensor_rows(tensor: Any) -> Any:
    try:
        return np.asarray(tensor.numpy(), order="C")
    except (RuntimeError, TypeError):  # Such as bf16, a gradient or another device.
        if tensor.layout != loaded("torch").strided or tensor.is_nested or tensor.numel() == 0:
            return b""
        return tensor_bytes(tensor).reshape(*tensor.shape[:1], -1)


def nonfinite_rows(value: Any, count: int) -> list[int]:
    """The rows that hold a NaN or an infinity, in those parts that have `count` rows."""
    bad = np.zeros(count, bool)
    for _, leaf in leaves(value):
        if is_a(leaf, "torch", "Tensor") and leaf.is_floating_point() and not leaf.is_sparse:
            leaf = leaf.detach().cpu().double().numpy()
        elif is_a(leaf, "tensorflow", "Tensor"):
            leaf = leaf.numpy()
        is_float = isinstance(leaf, np.ndarray) and "float" in leaf.dtype.name
        if is_float and count > 0 and leaf.shape[:1] == (count,):
            bad |= ~np.isfinite(leaf).reshape(count, -1).all(axis=1)
    return [int(row) for row in np.flatnonzero(bad)]


def only_rows(value: Any, rows: list[int], count: int) -> Any:
    """A batch of `count` records with only these left. Raises Error if it has no part to cut."""
    was_cut = False

    def cut(part: Any) -> Any:
        nonlocal was_cut
        if isinstance(part, Mapping):
            return _like(part, {key: cut(part[key]) for key in part})
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            return dataclasses.replace(part, **cut(vars(part)))
        if isinstance(part, list | tuple):
            if len(part) == count and all(isinstance(item, _SCALARS) for item in part):
                was_cut = True
                return type(part)(part[row] for row in rows)
            items = list(map(cut, part))
            return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
        if tuple(getattr(part, "shape", ()))[:1] != (count,):
            return part
        was_cut = True
        is_tensorflow = is_a(part, "tensorflow", "Tensor")
        return loaded("tensorflow").gather(part, rows) if is_tensorflow else part[rows]

    smaller = cut(value)
    if not was_cut:
        raise _core.Error(f"cannot take records out of a batch that has no array of {count} rows")
    return smaller


def _like(original: Any, items: dict[Any, Any]) -> Any:
    try:
        return type(original)(items)
    except TypeError:
        return items


def storable(value: Any, most_bytes: int, **more: Any) -> _core.State | None:
    """The value as a state of its own, named "batch", unless it is too odd or too large."""
    if sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(value)) > most_bytes:
        return None
    try:
        return tree.encode({"batch": value, **more})
    except _core.Error:
        return None
