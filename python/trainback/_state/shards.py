"""Arrays that several processes hold in slices, as one process captures and restores them."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trainback import _core
from trainback._core import Error
from trainback._interface.arrays import ArrayLibrary, Flattened

DETAIL = "shards"  # Among an array's details, it says that the array was held in slices, and how.


class Box(NamedTuple):
    offset: list[int]
    shape: list[int]

    def key(self, path: str) -> str:
        """Where a process's state has this slice of that entry."""
        ranges = (f"{at}:{at + size}" for at, size in zip(self.offset, self.shape, strict=True))
        return f"{path}/@slice[{', '.join(ranges)}]"


def whole_box(shape: Sequence[int]) -> Box:
    return Box([0] * len(shape), list(shape))


def copy_overlap(box: Box, data: Any, other: Box, into: Any) -> None:
    """Between the bytes of two slices of one array."""
    source, target = (
        np.frombuffer(it, np.uint8).reshape(*its.shape, -1)
        for its, it in ((box, data), (other, into))
    )
    starts = np.maximum(box.offset, other.offset).astype(int)
    ends = np.minimum(np.add(*box), np.add(*other)).astype(int).clip(starts)
    here, there = (tuple(map(slice, starts - it.offset, ends - it.offset)) for it in (box, other))
    target[there] = source[here]


class Outline(NamedTuple):
    """An entry without its values."""

    dtype: str
    shape: list[int]
    incidental: bool


@dataclass
class Sharding:
    """What a process knows of the sharded entries of its state."""

    entries: dict[str, Outline] = field(default_factory=dict)
    slices: dict[str, tuple[str, Box]] = field(default_factory=dict)  # Its own, by their keys.
    copies: list[str] = field(default_factory=list)  # The keys of those that others may hold too.
    pools: dict[str, list[Any]] = field(default_factory=dict)  # By path: its own keys and nodes.

    def add(self, path: str, outline: Outline, boxes: list[Box], is_sole: bool) -> list[str]:
        self.entries[path] = outline
        keys = [box.key(path) for box in boxes]
        self.slices |= {key: (path, box) for key, box in zip(keys, boxes, strict=True)}
        self.copies += [] if is_sole else keys
        return keys


def pool_node(path: str) -> list[Any]:
    """Stands in a process's structure for a dict that only all of them together know."""
    return ["\0pool", path]


def take_structure(
    state: _core.State, path: str, source: _core.State, key: str, pools: dict[str, list[Any]]
) -> None:
    """As State.take() of a structure, with the items of each pool in its place."""
    text = source.entry(key)[2].tobytes()
    for name, pairs in pools.items():
        node = ["dict", sorted(dict(pairs).items())]
        text = text.replace(json.dumps(pool_node(name)).encode(), json.dumps(node).encode())
    state.lend(path, "uint8", [len(text)], text, True)


def add_empty(state: _core.State, path: str, outline: Outline) -> bool:
    """No process has a slice of an array without elements. Returns whether it is one."""
    if is_empty := math.prod(outline.shape) == 0:
        empty = _core.State()
        empty.lend(path, outline.dtype, outline.shape, b"", outline.incidental)
        state.take_as_sharded(path, empty, path)
    return is_empty


def joined_alone(own: _core.State, sharding: Sharding, structure: str) -> _core.State:
    """The state of a process that has no others, and so has to hold each array whole."""
    if not sharding.entries and not sharding.pools:
        return own
    state = _core.State()
    take_structure(state, structure, own, structure, sharding.pools)
    for path in own.paths():
        if path != structure and path not in sharding.slices:
            state.take(path, own, path)
    for path, outline in sharding.entries.items():
        if (key := whole_box(outline.shape).key(path)) in own:
            state.take_as_sharded(path, own, key)
        elif not add_empty(state, path, outline):
            raise Error(f"cannot store {path}: this process has only a slice of it")
    return state


class StoredShards:
    """Reads in place of such an array, until it is known which slices this process needs."""

    def __init__(
        self,
        state: _core.State,
        path: str,
        library: ArrayLibrary,
        details: dict[str, Any],
        memo: dict[str, Any],
    ) -> None:
        """The library may keep in `memo` what serves all the arrays that are read together."""
        self._state, self.path, self.library, self.memo = state, path, library, memo
        self.layout, self.details = details[DETAIL], details
        self._stored_dtype, self._stored_shape = state.outline(path)[:2]
        outline = Flattened(self._stored_dtype, self._stored_shape, None, details)  # type: ignore[arg-type]
        self.dtype, self.shape = outline.original_type()
        self._assembled: Any = None

    def block(self, offset: Sequence[int], shape: Sequence[int]) -> Any:
        """A plain array on the host. If this process's copy of it had differed, it gets its own."""
        byte_sizes = self._stored_shape[len(self.shape) :]
        box = Box([*offset, *(0 for _ in byte_sizes)], [*shape, *byte_sizes])
        if (key := box.key(self.path)) in self._state:
            data = self._state.entry(key)[2]
        else:
            data = self._state.block(self.path, box.offset, box.shape)
        stored = Flattened(self._stored_dtype, box.shape, data, self.details)
        return self.library.rebuild_on_host(stored)

    def whole(self) -> Any:
        return self.block(*whole_box(self.shape))

    def assembled(self, like: Any = None) -> Any:
        """For where no live array can take it. It is made once, so that ties hold."""
        if self._assembled is None:
            self._assembled = self.library.assemble(self, like)
        return self._assembled
