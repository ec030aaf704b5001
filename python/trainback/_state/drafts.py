"""A state whose arrays on devices have yet to be copied.

A large array is first digested on its device. It is not copied if the last snapshot has it already,
as with a frozen base, or if another rank's is the same. That reads every bit, since a write through
`.data` or by a native kernel leaves no other trace.
"""

import collections
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from trainback import _core
from trainback._interface.arrays import DeviceReader
from trainback._state.shards import Outline, Sharding

_SMALLEST_DIGESTED = 1 << 16  # Bytes. A smaller array is copied faster than it is digested.

Copies = dict[
    str, tuple[str, _core.State]
]  # By path: a fingerprint, and a state of that one entry.


class DeviceEntry(NamedTuple):
    dtype: str
    shape: Sequence[int]
    incidental: bool
    array: Any
    size: int  # In bytes.
    reader: DeviceReader


class Draft:
    def __init__(self) -> None:
        self.state = _core.State()
        self.on_devices: dict[str, DeviceEntry] = {}
        self.sharding = Sharding()  # Its slices are among the entries, under keys of their own.
        self.earlier: Copies | None = None  # The last snapshot's. complete() brings it up to date.
        self._digests: dict[str, str] | None = None

    def copy(self) -> "Draft":
        """One that is complete, and borrows nothing."""
        size = sum(self.outline(path)[1] for path in self.state.paths())
        if not _core.has_room_for_copy(size):
            raise _core.Error(f"there is too little memory for a copy of it ({size >> 20} MiB)")
        draft = Draft()
        draft.state, draft.sharding = self.complete().copy(), self.sharding
        return draft

    def outline(self, path: str) -> tuple[Outline, int]:
        """With the entry's size in bytes."""
        if it := self.on_devices.get(path):
            return Outline(it.dtype, list(it.shape), it.incidental), it.size
        dtype, shape, size, incidental, _ = self.state.outline(path)
        return Outline(dtype, shape, incidental), size

    def fingerprints(self, skip: Collection[str]) -> dict[str, str]:
        """By path. Equal for entries that are the same in every way."""
        self._copy([path for path in self.on_devices if path not in self._digested()])
        digests = {path: it for path, it in self._digested().items() if path not in skip}
        paths = (it for it in self.state.paths() if it not in skip and it not in digests)
        return {path: self.state.fingerprint(path) for path in paths} | digests

    def complete(self, wanted: Collection[str] | None = None) -> _core.State:
        """Of the entries that are still on devices, the state gets only those that are wanted."""
        paths = [it for it in self.on_devices if wanted is None or it in wanted]
        if (earlier := self.earlier) is None:
            self._copy(paths)
            return self.state
        digests = self._digested()
        for path in [path for path, it in earlier.items() if it[0] != digests.get(path)]:
            del earlier[path]  # Before the new copies take their memory.
        for path in filter(earlier.__contains__, paths):
            self.state.take(path, earlier[path][1], path)
            del self.on_devices[path]
        copies = self._copy([it for it in paths if it not in earlier])
        earlier |= {path: (digests[path], it) for path, it in copies.items() if path in digests}
        return self.state

    def _digested(self) -> dict[str, str]:
        if self._digests is None:
            large = {k: it for k, it in self.on_devices.items() if it.size >= _SMALLEST_DIGESTED}
            sums = {path: it.reader.digest(it.array, 1) for path, it in large.items()}
            self._digests = {
                path: f"{it.dtype}{list(it.shape)}{it.incidental}"
                f"{_core.hash_bytes(sums[path].value()):x} on a device"
                for path, it in large.items()
            }
        return self._digests

    def _copy(self, paths: list[str]) -> dict[str, _core.State]:
        copies, pairs = {}, collections.defaultdict(list)
        for path in paths:
            it, copies[path] = self.on_devices.pop(path), _core.State()
            target = copies[path].allocate(path, it.dtype, list(it.shape), it.size, it.incidental)
            pairs[it.reader].append((it.array, target))
            self.state.take(path, copies[path], path)
        for reader, its_pairs in pairs.items():
            reader.copy(its_pairs)
        return copies
