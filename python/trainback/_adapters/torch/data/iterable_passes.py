"""A script's own pass over an iterable dataset."""

from typing import Any

from trainback import _core
from trainback._adapters.torch.data.indexed_passes import Mark, TorchPass
from trainback._adapters.torch.data.loader_parts import (
    changed_settings,
    datasets_of,
    generators_of,
    keep_workers,
    pass_settings,
    samplers_of,
)
from trainback._adapters.torch.data.streams import Passes, is_stream
from trainback._base.errors import headline
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._base.values import type_name
from trainback._core import Error
from trainback._interface.source import OTHER_BATCHES, Batch
from trainback._sources import late_hash
from trainback._sources.batches import begin_hash
from trainback._sources.frozen import PlainAttributes
from trainback._sources.replayable import Replayable
from trainback._sources.trail import NOT_WHOLE, Reader, Trail, keeper_of
from trainback._state.objects import load_own_state

_LARGEST_ATTRIBUTE = 1 << 20


def dataset_attributes(loader: Any) -> PlainAttributes:
    return PlainAttributes([(it, _LARGEST_ATTRIBUTE) for it in datasets_of(loader)])


def keeps_position(loader: Any) -> bool:
    is_direct = is_stream(loader) and loader.num_workers == 0
    return is_direct and keeper_of(loader.dataset) is loader.dataset


class _IterablePass(TorchPass):
    def upcoming(self) -> _core.Records:
        return NO_RECORDS

    def skip(self) -> None:
        self.read()

    def remaining(self) -> int | None:
        return None  # Its length is only an estimate.


class StatefulPass(_IterablePass):
    taken = 0

    def __init__(self, loader: Any) -> None:
        self.loader, self._passes = loader, Passes(loader)
        self._batches, self._ended = iter(self._passes), False
        self._trail = Trail([*datasets_of(loader), loader.collate_fn], sees_training=True)
        self._trail.begin(self._reader, with_globals=True)

    @property
    def iterator(self) -> Any:
        return self._batches.iterator

    @property
    def _reader(self) -> Reader:
        return Reader(self._place, self._go_to, self._fetch)

    def _place(self) -> Any:
        counts = {"taken": self.taken, "ended": self._ended, "place": self._batches.place}
        return {"own": self.loader.dataset.state_dict(), **counts}

    def _go_to(self, place: Any) -> None:
        load_own_state(self.loader.dataset, place["own"])
        self.taken, self._ended = place["taken"], place["ended"]
        if not self._ended:
            self._batches = iter(self._passes)
        self._batches.place = place.get("place", 0)

    def _fetch(self) -> Batch | None:
        batch = None if self._ended else next(self._batches, None)
        self.taken += batch is not None
        self._ended = batch is None or self._batches.ended
        return batch

    def position(self) -> Any:
        return {"settings": pass_settings(self.loader), **self._trail.position(self._reader)}

    def mark(self) -> Mark:
        position = self.position()
        return lambda: position

    def resume(self, position: Any) -> list[str]:
        changes = changed_settings(position["settings"], self.loader)
        if "own" not in position:
            return changes or [OTHER_BATCHES]
        has_arrived = self._trail.resume(self._reader, position, with_globals=True)
        return changes or ([] if has_arrived else [NOT_WHOLE])

    def read(self) -> Batch:
        if (batch := self._trail.fetch(self._reader)) is None:
            raise StopIteration
        return batch


class Rereader:
    """Lives as long as the workers would. Persistent ones are restored by all their passes."""

    def __init__(self, opener: Passes) -> None:
        self._opener, self._loader = opener, opener.loader
        owners = [*datasets_of(self._loader), *samplers_of(self._loader)]
        self._attributes = PlainAttributes([(it, _LARGEST_ATTRIBUTE) for it in owners])
        self.passes: list[Replayable] = []
        self.taken = 0
        self._last: _core.JournalEntry | None = None
        self._is_just_resumed = False

    def _add_pass(self) -> Replayable:
        self.passes.append(
            Replayable(
                self._opener.__iter__,
                generators_of(self._loader, with_globals=True),
                self._attributes,
            )
        )
        self.taken, self._last, self._is_just_resumed = 0, None, False
        return self.passes[-1]

    def begin(self) -> None:
        self._add_pass().open()

    def read(self) -> Batch:
        self._is_just_resumed = False
        if error := self.passes[-1].error:  # It has kept the pass from its place.
            self.passes[-1].error = None
            raise error
        return self._counted(next(self.passes[-1]))

    def _counted(self, batch: Batch) -> Batch:
        self._last = batch.entry = begin_hash(batch)
        self.taken += 1
        return batch

    def _end(self) -> list[int]:
        return _end_at(self.taken, self._last)

    def capture(self, between_passes: bool = False) -> Any:
        passes = [it.position() for it in self.passes]
        return {"passes": passes, "end": self._end(), "start": self._opener.start()}

    def mark(self) -> Mark:
        (*earlier, present), taken, last = self.passes, self.taken, self._last
        calls = present.calls
        return lambda: {
            "passes": [*(it.position() for it in earlier), present.position(calls)],
            "end": _end_at(taken, last),
            "start": self._opener.start(),
        }

    def restore(self, saved: Any) -> None:
        """Between passes."""
        if self._is_just_resumed:
            return
        with (
            generators_of(self._loader, with_globals=True).preserved(),
            self._attributes.as_in(self._attributes.freeze()),
        ):
            if not self.resume(saved):
                raise Error(OTHER_BATCHES)

    def resume(self, saved: Any) -> bool:
        """Whether it has ended on the same batch."""
        if count := sum(it["calls"] - it["opens"] for it in saved["passes"]):
            note(f"fast-forwarding the {type_name(self._loader.dataset)} by {count} batches")
        self.passes = []
        self._opener.rewind(saved.get("start"))
        for position in saved["passes"]:
            for batch in self._add_pass().replay(position):
                self._counted(batch)
        self._is_just_resumed = True
        is_same = bool(self._end() == saved["end"])
        for each in self.passes if is_same else ():
            each.error = None
        return is_same


def _end_at(taken: int, last: _core.JournalEntry | None) -> list[int]:
    return [taken, *(late_hash.completed(last).data if last else ())]


class RereadPass(_IterablePass):
    def __init__(self, loader: Any, rereader: Rereader) -> None:
        self.loader, self._rereader = loader, rereader
        rereader.begin()

    @property
    def taken(self) -> int:
        return self._rereader.taken

    @property
    def iterator(self) -> Any:
        return getattr(self._rereader.passes[-1].iterator, "iterator", None)

    def position(self) -> Any:
        return {"settings": pass_settings(self.loader), **self._rereader.capture()}

    def mark(self) -> Mark:
        marked = self._rereader.mark()
        return lambda: {"settings": pass_settings(self.loader), **marked()}

    def resume(self, position: Any) -> list[str]:
        is_same = "passes" in position and self._rereader.resume(position)
        if self.loader.persistent_workers:
            keep_workers(self.loader, self._rereader)
        changes = changed_settings(position["settings"], self.loader)
        if error := self._rereader.passes[-1].error:
            changes.append(f"reading the data up to its place raised {headline(error)}")
        return changes or ([] if is_same else [OTHER_BATCHES])

    def read(self) -> Batch:
        return self._rereader.read()
