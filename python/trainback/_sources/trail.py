"""Resumes data by its own state_dict, but only where that is seen to be whole.

A state_dict may leave something out, such as a shuffle buffer or a worker's generator. So a
position also holds an earlier state, and the hashes of the batches since. A restart loads that one
and reads those batches again. If they differ, it reads the pass from its start.
"""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trainback._base.messages import note
from trainback._base.values import type_name
from trainback._core import Error, JournalEntry
from trainback._interface import registry
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources import late_hash
from trainback._sources.batches import begin_hash
from trainback._sources.frozen import Frozen, PlainAttributes, freeze
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.within import find_within
from trainback._state import tree
from trainback._state.objects import has_state_dict

NOT_WHOLE = (
    "the data gives other batches than it did, both from its state_dict and from the start of the "
    "epoch; seed it, or have state_dict() hold all that its batches follow from"
)
_STRIDE = 32  # Batches between two anchors. A restart compares one to two times as many.
_LARGEST_ATTRIBUTE = 1 << 20
_Hashes = JournalEntry | list[int]
_END, _FAILED = [0], [1]  # In place of a batch's hashes.


def keeper_of(data: Any) -> Any:
    """The data, or what stands in for it, if its state_dict may be whole. Else None."""
    adapters = registry.adapters()
    if not has_state_dict(data) or any(
        find_within({"data": data}, lambda part: any(it.omits_state(part) for it in adapters))
    ):
        return None
    stand_in = registry.first_answer(lambda it: it.keeper_for(data))
    return data if stand_in is None else stand_in


class Reader(NamedTuple):
    """A pass over the data. A place is a dict that has the state_dict as "own"."""

    place: Callable[[], Any]
    go_to: Callable[[Any], None]
    fetch: Callable[[], Batch | None]


class _Anchor(NamedTuple):
    reads: int
    place: Any
    attributes: Frozen
    generators: dict[str, Any]


class Trail:
    def __init__(self, owners: Sequence[Any], sees_training: bool) -> None:
        """The first of `owners` is the data. `sees_training` is false for data in workers."""
        self._owners, self._sees_training = owners, sees_training
        self._attributes = PlainAttributes([(it, _LARGEST_ATTRIBUTE) for it in owners])
        self._as_made = self._attributes.freeze()
        self._generators: GeneratorStates
        self._anchors: list[_Anchor] = []  # That of the start, and the last two.
        self._count = 0
        self._first: _Hashes | None = None
        # Since the last anchor but one: each read's hashes, and the generators that it drew from.
        self._reads: list[tuple[_Hashes, dict[str, Any]]] = []

    def _find_generators(self, with_globals: bool) -> None:
        self._generators = GeneratorStates({"data": list(self._owners)}, with_globals)

    def begin(self, reader: Reader, with_globals: bool) -> None:
        """Call once the pass is open. `with_globals` if it draws from the script's own streams."""
        self._find_generators(with_globals)
        self._count, self._first, self._reads = 0, None, []
        self._anchors = [self._anchor(reader)]

    def _anchor(self, reader: Reader) -> _Anchor:
        place = copy.deepcopy(reader.place())
        return _Anchor(self._count, place, self._attributes.freeze(), self._generators.get())

    def fetch(self, reader: Reader) -> Batch | None:
        if self._anchors and self._count == self._anchors[-1].reads + _STRIDE:
            self._anchors = [self._anchors[0], self._anchors[-1], self._anchor(reader)]
            self._reads = self._reads[-_STRIDE:]
        before = self._generators.get()
        hashes: _Hashes = _FAILED
        try:
            hashes = _hashes_of(batch := reader.fetch())
            return batch
        finally:
            after = self._generators.get()
            self._reads.append((hashes, {k: it for k, it in before.items() if it is not after[k]}))
            self._first = self._first or hashes
            self._count += 1

    def position(self, reader: Reader) -> dict[str, Any]:
        now = self._anchor(reader)
        earlier = [self._anchors[0], self._anchors[-2:][0]] if self._anchors else []
        return {
            **now.place,
            "reads": self._count,
            "attributes": self._values(self._as_made, now.attributes),
            "generators": now.generators,
            "anchors": [
                {
                    "reads": it.reads,
                    "inner": it.place,
                    "attributes": self._values(now.attributes, it.attributes),
                    "generators": it.generators,
                }
                for it in earlier
            ],
            "first": self._first and _plain(self._first),
            "last": [(_plain(hashes), drawn) for hashes, drawn in self._reads],
        }

    def _values(self, start: Frozen, end: Frozen) -> list[dict[str, Any]]:
        return [it["set"] for it in self._attributes.changes(start, end)]

    def _frozen_with(self, values: list[dict[str, Any]], base: Frozen) -> Frozen:
        return [
            old | {k: made for k, it in new.items() if (made := freeze(it, _LARGEST_ATTRIBUTE))}
            for old, new in zip(base, values or [{}] * len(base), strict=False)
        ]

    def _set_parts(self, anchor: _Anchor) -> None:
        attributes = self._attributes
        attributes.apply(attributes.changes(attributes.freeze(), anchor.attributes))
        self._generators.set(anchor.generators)

    def _go_to(self, reader: Reader, anchor: _Anchor) -> None:
        self._set_parts(anchor)
        reader.go_to(copy.deepcopy(anchor.place))

    def resume(self, reader: Reader, position: Any, with_globals: bool) -> bool:
        """Whether it has reached the position. It disturbs the generators."""
        self._find_generators(with_globals)
        values = self._frozen_with(position.get("attributes", []), self._attributes.freeze())
        now = _Anchor(position.get("reads", 0), position, values, position.get("generators", {}))
        anchors = [
            _Anchor(
                it["reads"],
                it["inner"],
                self._frozen_with(it["attributes"], values),
                it["generators"],
            )
            for it in position.get("anchors", [])
        ]
        self._count, self._first = now.reads, position.get("first")
        self._anchors, self._reads = anchors, [*map(tuple, position.get("last", []))]
        if anchors and now.reads > 0:
            has_arrived = self._find_way(reader, now)
            self._anchors = [*anchors, self._anchor(reader)]
            return has_arrived
        self._go_to(reader, now)
        self._note_use()
        if anchors:
            self.begin(reader, with_globals)
        return True

    def _note_use(self) -> None:
        note(f"the {type_name(self._owners[0])} goes on from its own state_dict")

    def _find_way(self, reader: Reader, now: _Anchor) -> bool:
        start, recent = self._anchors
        has_same_batches = self._leads_here(reader, recent)
        has_same_state = _is_at(reader, now)
        if not has_same_batches and recent.reads > 0:
            name = type_name(self._owners[0])
            note(
                f"the {name}'s state_dict is incomplete; fast-forwarding it by {now.reads} batches"
            )
            if self._leads_here(reader, start):
                self._set_parts(now)
                return not self._sees_training or _is_at(reader, now)
        self._note_use()
        if has_same_batches and (has_same_state or not self._sees_training):
            self._set_parts(now)
            return True
        # What is left is data that the training steers, as by priorities or the model's weights.
        self._go_to(reader, now)
        return self._sees_training and (has_same_batches or has_same_state)

    def _leads_here(self, reader: Reader, anchor: _Anchor) -> bool:
        self._go_to(reader, anchor)
        known = dict(enumerate(self._reads, self._count - len(self._reads)))
        is_same = True
        for number in range(anchor.reads, self._count):
            expected, drawn = known.get(number, (self._first if number == 0 else None, {}))
            self._generators.set(drawn)
            hashes = _FAILED
            with contextlib.suppress(Exception):
                hashes = _plain(_hashes_of(reader.fetch()))
            is_same &= expected is None or hashes == expected
            if not is_same and number not in known:
                break
        return is_same


def _hashes_of(batch: Batch | None) -> _Hashes:
    if batch is None:
        return _END
    batch.entry = begin_hash(batch)
    return batch.entry


def _plain(hashes: _Hashes) -> list[int]:
    """It waits for the device, if the batch lies on one."""
    return hashes if isinstance(hashes, list) else list(late_hash.completed(hashes).data)


def _is_at(reader: Reader, anchor: _Anchor) -> bool:
    with contextlib.suppress(Error):
        one, other = (tree.encode({"own": it["own"]}) for it in (reader.place(), anchor.place))
        return one.digest() == other.digest()
    return False


class Positioned(Source):
    """A source whose position() holds the data's state_dict, and is taken on trust."""

    owners: Sequence[Any]  # The data, and whatever else its batches follow from.
    sees_training = True


class Verified(Source):
    def __init__(self, inner: Positioned) -> None:
        super().__init__(inner.data)
        self.kind, self.keeper = inner.kind, inner.keeper
        self._inner, self._trail = inner, Trail(inner.owners, inner.sees_training)
        self._pass: Reader

    def _read_in(self, epoch: int, context: DataContext) -> Reader:
        inner = self._inner
        self._pass = Reader(
            inner.position, lambda it: inner.resume(epoch, it, context), inner.fetch
        )
        return self._pass

    def start(self, epoch: int, context: DataContext) -> None:
        self._inner.start(epoch, context)
        self._trail.begin(self._read_in(epoch, context), context.keep_streams)

    def position(self) -> Any:
        return self._trail.position(self._pass)

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        if not self._trail.resume(self._read_in(epoch, context), position, context.keep_streams):
            context.changes.append(NOT_WHOLE)

    def fetch(self) -> Batch | None:
        return self._trail.fetch(self._pass)

    def is_used_up(self) -> bool:
        return self._inner.is_used_up()

    def settings(self) -> dict[str, str]:
        return self._inner.settings()

    def set_epoch(self, epoch: int) -> None:
        self._inner.set_epoch(epoch)

    def leave(self) -> None:
        self._inner.leave()
