"""Large arrays that the training has made or changed, and that no longer change.

Each is copied once, if there is room. The store knows the copy from the snapshot before, and does
not read it again.
"""

import re
import weakref
from dataclasses import dataclass
from typing import Any

from trainback import _core
from trainback._heap import marks
from trainback._heap.baseline import Baseline
from trainback._state import arrays, tree


@dataclass
class _Seen:
    array: weakref.ref[Any]
    marks: marks.Marks
    is_still: bool = False  # As far as a sample has shown.
    kept: tree.Kept | None = None


class RestingArrays:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._seen: dict[str, _Seen] = {}

    def stand_ins(self, leaves: dict[str, Any]) -> dict[str, Any]:
        """Call once for each snapshot."""
        large = {k: it for k, it in leaves.items() if arrays.library_of(it) and marks.is_large(it)}
        self._seen = {label: self._look_at(label, it) for label, it in large.items()}
        return {label: it.kept for label, it in self._seen.items() if it.kept}

    def _look_at(self, label: str, array: Any) -> _Seen:
        seen, must_read = self._seen.get(label), self._must_read(label, array)
        if seen is None or seen.array() is not array:
            return _Seen(weakref.ref(array), marks.Marks(array, is_read=False))
        may_read = marks.is_due(self._baseline.looks) and marks.may_be_read(array)
        if seen.marks.differ(array, must_read and seen.is_still, may_read and seen.is_still):
            return _Seen(seen.array, marks.Marks(array, is_read=False))
        if not seen.is_still:
            is_read = must_read or marks.may_be_read(array)
            return _Seen(seen.array, marks.Marks(array, is_read), is_still=True)
        if seen.kept is None and _core.has_room_for_copy(marks.size_of(array)):
            seen.kept = tree.Kept(array)
        return seen

    def _must_read(self, label: str, array: Any) -> bool:
        baseline = self._baseline
        assert baseline.writes
        if node := baseline.by_id.get(id(array)):
            return baseline.must_read(node)
        # Within an object, it may be a library that writes to it.
        is_written = not label.isidentifier() or baseline.writes.may_change(label)
        names = set(re.findall(r"\w+", label))
        return marks.can_change_unseen(array, names, baseline.writes, is_written)
