"""Data that can only be read from front to back."""

import contextlib
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainback._base.messages import note
from trainback._base.values import type_name
from trainback._core import Error, JournalEntry
from trainback._interface.source import OTHER_BATCHES, Batch, DataContext, Source
from trainback._sources import late_hash
from trainback._sources.attributes import Attributes, differing
from trainback._sources.batches import begin_hash
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.keyed_streams import KeyedStreams
from trainback._sources.trail import Positioned
from trainback._state.objects import load_own_state

_END = object()
_OPENING = -1  # In place of a batch's number, for the draws that iter() makes.


def ends_early(count: int) -> Error:
    return Error(
        f"cannot go on after {count} batches of the epoch: the data now has fewer; give the run "
        "the data that it had, or choose another folder"
    )


class _Iterated(Source):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.epoch = 0
        self.taken = 0
        self.items: Iterable[Any] = data  # What is read in the data's place.
        self.iterator: Iterator[Any] = iter(())
        self._streams: KeyedStreams | None = None

    def seeds(self, context: DataContext) -> dict[str, int] | None:
        """For the streams that the data draws from, or None to leave it the script's own."""
        return None if context.keep_streams else context.seeds

    def to_batch(self, item: Any) -> Batch:
        return Batch(item)

    def open_epoch(self, epoch: int, context: DataContext) -> None:
        seeds = self.seeds(context)
        self._streams = None if seeds is None else KeyedStreams(seeds)
        self.epoch, self.taken = epoch, 0
        with self._streams.at(epoch, _OPENING) if self._streams else contextlib.nullcontext():
            self.iterator = iter(self.items)

    def fetch(self) -> Batch | None:
        if self._streams is None:
            item = next(self.iterator, _END)
        else:
            self._streams.enter(self.epoch << 40 | self.taken)
            try:
                item = next(self.iterator, _END)
            finally:
                self._streams.leave()
        if item is _END:
            return None
        self.taken += 1
        return self.to_batch(item)

    def leave(self) -> None:
        self.iterator = iter(())


class StatefulIterable(_Iterated, Positioned):
    """An iterable that keeps its own position, through state_dict and load_state_dict."""

    kind = "an iterable with state_dict"

    def __init__(self, data: Any, keeper: Any) -> None:
        super().__init__(data)
        self.keeper, self.owners = data, [data]
        self.items = self._keeper = keeper
        self._ended = False

    def start(self, epoch: int, context: DataContext) -> None:
        self._ended = False
        self.leave()
        self.open_epoch(epoch, context)

    def position(self) -> Any:
        return {"taken": self.taken, "ended": self._ended, "own": self._keeper.state_dict()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.leave()
        load_own_state(self._keeper, position["own"])
        self._ended = position["ended"]
        if not self._ended:  # Else its state is already that of the next pass.
            self.open_epoch(epoch, context)
        self.epoch, self.taken = epoch, position["taken"]

    def fetch(self) -> Batch | None:
        batch = super().fetch()
        self._ended = batch is None
        return batch


class FastForwarded(_Iterated):
    """Resumes by starting the pass as it started before, and reading up to its position."""

    kind = "an iterable"
    # Whether a pass depends on the earlier ones in ways that cannot be saved, so that those have
    # to be read again as well.
    remembers_passes = False

    def __init__(self, data: Any, owners: Sequence[Any], holders: Sequence[Any] = ()) -> None:
        """The attributes of `owners` are saved, and the generators within those and `holders`."""
        super().__init__(data)
        self._attributes, self._holders = Attributes(owners), {"data": [*owners, *holders]}
        self._passes: list[dict[str, Any]] = []
        self._values: list[dict[str, Any]] = []  # Of the attributes, as the pass began.
        self._last: JournalEntry | None = None

    def _held_generators(self) -> GeneratorStates:
        return GeneratorStates(self._holders, with_globals=False)

    def start(self, epoch: int, context: DataContext) -> None:
        earlier = self.position()["passes"] if self.remembers_passes else []
        generators = context.generator_states() | {"held": self._held_generators().get()}
        start = {"epoch": epoch, "generators": generators, "attributes": self._attributes.capture()}
        if self.remembers_passes:
            # A restart may find the attributes as the script has set them for a later pass.
            before, self._values = self._values, self._attributes.values()
            if earlier:
                earlier = [_with_values(it, differing(before, self._values)) for it in earlier]
                start = _with_values(start, differing(self._values, before))
        self._passes = [*earlier, start]
        self._last = None
        self.open_epoch(epoch, context)

    def position(self) -> Any:
        current = [{**each, "taken": self.taken} for each in self._passes[-1:]]
        return {"passes": self._passes[:-1] + current, "last": self._last_hashes()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._passes, self._last = position["passes"], None
        if count := sum(each["taken"] for each in self._passes):
            note(f"fast-forwarding the {type_name(self.data)} by {count} batches")
        for each in self._passes:
            context.set_generator_states(each["generators"])
            self._attributes.restore(each["attributes"])
            self._held_generators().set(each["generators"].get("held", {}))
            self._values = self._attributes.values() if self.remembers_passes else []
            self._last = None
            self.open_epoch(each["epoch"], context)
            self.forward(each["taken"])
            if each is not self._passes[-1]:
                self.fetch()  # Finds the end, as the loop did.
        if self._last_hashes() != position["last"]:
            context.changes.append(OTHER_BATCHES)

    def carries_state(self) -> bool:
        # A generator is new in each pass. Any other object may keep more than its attributes show.
        return not isinstance(self.data, types.GeneratorType)

    def forward(self, count: int) -> None:
        while self.taken < count:
            if self.fetch() is None:
                raise ends_early(count)

    def fetch(self) -> Batch | None:
        batch = _Iterated.fetch(self)
        if batch is not None:
            self._last = batch.entry = begin_hash(batch)
        return batch

    def _last_hashes(self) -> tuple[int, ...] | None:
        if self._last is None:
            return None
        # On the script's own streams, a batch read again meets other draws, and that does no harm.
        last = late_hash.completed(self._last)
        return (last.cursor, *(last.data if self._streams else ()))


def _with_values(start: dict[str, Any], values: list[dict[str, Any]]) -> dict[str, Any]:
    pairs = zip(values, start["attributes"], strict=False)
    return start | {"attributes": [more | own for more, own in pairs]}
