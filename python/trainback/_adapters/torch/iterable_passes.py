"""A script's own pass over an iterable dataset."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from trainback import _core
from trainback._adapters.torch import private_api
from trainback._adapters.torch.indexed_passes import Mark, TorchPass
from trainback._adapters.torch.loader_parts import (
    changed_settings,
    datasets_of,
    pass_settings,
    start_worker,
)
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._base.values import type_name
from trainback._core import Error
from trainback._interface.source import OTHER_BATCHES, Batch
from trainback._sources.batches import hash_batch
from trainback._sources.frozen import PlainAttributes
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.replayable import Replayable
from trainback._state.objects import has_state_dict, load_own_state

PlainIter = Callable[[Any], Iterator[Any]]  # DataLoader's own __iter__.
_LARGEST_ATTRIBUTE = 1 << 20


def dataset_attributes(loader: Any) -> PlainAttributes:
    return PlainAttributes([(it, _LARGEST_ATTRIBUTE) for it in datasets_of(loader)])


def keeps_position(loader: Any) -> bool:
    """The state_dict of a Hugging Face dataset lacks its shuffle buffer."""
    is_whole = not type(loader.dataset).__module__.startswith("datasets.")
    return loader.num_workers == 0 and has_state_dict(loader.dataset) and is_whole


class _IterablePass(TorchPass):
    def upcoming(self) -> _core.Records:
        return NO_RECORDS

    def skip(self) -> None:
        self.read()

    def remaining(self) -> int | None:
        return None  # Its length is only an estimate.


class StatefulPass(_IterablePass):
    taken = 0
    iterator: Any = None

    def __init__(self, loader: Any, plain_iter: PlainIter) -> None:
        self.loader, self._plain_iter = loader, plain_iter
        self.iterator, self._ended = plain_iter(loader), False

    def position(self) -> Any:
        own = copy.deepcopy(self.loader.dataset.state_dict())
        counts = {"taken": self.taken, "ended": self._ended}
        return {"settings": pass_settings(self.loader), "own": own, **counts}

    def mark(self) -> Mark:
        position = self.position()
        return lambda: position

    def resume(self, position: Any) -> list[str]:
        if "own" not in position:
            return changed_settings(position["settings"], self.loader) or [OTHER_BATCHES]
        note(f"the {type_name(self.loader.dataset)} goes on from its own state_dict")
        load_own_state(self.loader.dataset, copy.deepcopy(position["own"]))
        self.taken, self._ended = position["taken"], position["ended"]
        self.iterator = iter(()) if self._ended else self._plain_iter(self.loader)
        return changed_settings(position["settings"], self.loader)

    def read(self) -> Batch:
        try:
            value = next(self.iterator)
        except StopIteration:
            self._ended = True
            raise
        self.taken += 1
        self._ended = private_api.dataset_has_ended(self.iterator)  # Within a short last batch.
        return Batch(value)


class Rereader:
    """Lives as long as the workers would. Persistent ones are restored by all their passes."""

    def __init__(self, loader: Any, plain_iter: PlainIter) -> None:
        self._loader = own = copy.copy(loader)  # The script's holds this object.
        private_api.persistent_iterator.set(own, None)
        if own.num_workers > 0:
            own.worker_init_fn = functools.partial(start_worker, None, loader.worker_init_fn)
        self._make = functools.partial(plain_iter, own)
        self._attributes = dataset_attributes(own)
        self.passes: list[Replayable] = []
        self.taken = 0
        self._last: _core.JournalEntry | None = None
        self._is_just_resumed = False

    def _generators(self) -> GeneratorStates:
        own = self._loader
        return GeneratorStates(
            {"loader": own.generator, "dataset": own.dataset, "collate": own.collate_fn}
        )

    def _add_pass(self) -> Replayable:
        self.passes.append(Replayable(self._make, self._generators(), self._attributes))
        self.taken, self._last, self._is_just_resumed = 0, None, False
        return self.passes[-1]

    def begin(self) -> None:
        self._add_pass().open()

    def read(self) -> Batch:
        self._is_just_resumed = False
        return self._counted(next(self.passes[-1]))

    def _counted(self, value: Any) -> Batch:
        batch = Batch(value)
        self._last = batch.entry = hash_batch(batch)
        self.taken += 1
        return batch

    def _end(self) -> list[int]:
        return [self.taken, *(self._last.data if self._last else ())]

    def capture(self, between_passes: bool = False) -> Any:
        return {"passes": [it.position() for it in self.passes], "end": self._end()}

    def mark(self) -> Mark:
        (*earlier, present), end = self.passes, self._end()
        calls = present.calls
        return lambda: {
            "passes": [*(it.position() for it in earlier), present.position(calls)],
            "end": end,
        }

    def restore(self, saved: Any) -> None:
        """Between passes."""
        if self._is_just_resumed:
            return
        with self._generators().preserved(), self._attributes.as_in(self._attributes.freeze()):
            if not self.resume(saved):
                raise Error(OTHER_BATCHES)

    def resume(self, saved: Any) -> bool:
        """Whether it has ended on the same batch."""
        if count := sum(it["calls"] - it["opens"] for it in saved["passes"]):
            note(f"fast-forwarding the {type_name(self._loader.dataset)} by {count} batches")
        self.passes = []
        private_api.persistent_iterator.set(self._loader, None)
        for position in saved["passes"]:
            for value in self._add_pass().replay(position):
                self._counted(value)
        self._is_just_resumed = True
        return bool(self._end() == saved["end"])


class RereadPass(_IterablePass):
    def __init__(self, loader: Any, rereader: Rereader) -> None:
        self.loader, self._rereader = loader, rereader
        rereader.begin()

    @property
    def taken(self) -> int:
        return self._rereader.taken

    @property
    def iterator(self) -> Any:
        return self._rereader.passes[-1].iterator

    def position(self) -> Any:
        return {"settings": pass_settings(self.loader), **self._rereader.capture()}

    def mark(self) -> Mark:
        marked = self._rereader.mark()
        return lambda: {"settings": pass_settings(self.loader), **marked()}

    def resume(self, position: Any) -> list[str]:
        is_same = "passes" in position and self._rereader.resume(position)
        if self.loader.persistent_workers:
            private_api.persistent_iterator.set(self.loader, self._rereader)
        changes = changed_settings(position["settings"], self.loader)
        return changes or ([] if is_same else [OTHER_BATCHES])

    def read(self) -> Batch:
        return self._rereader.read()
