"""The indices that a loader's sampler gives in one pass, drawn when PyTorch would draw them."""

import collections
from collections.abc import Iterator
from typing import Any

from trainback import _core
from trainback._adapters.torch.data.loader_parts import samplers_of
from trainback._adapters.torch.data.plans import batches_of, copy_of
from trainback._adapters.torch.data.resharding import Reshard, resharded_batches, samples_a_step
from trainback._interface.source import OTHER_BATCHES, length_of
from trainback._sources.frozen import SCALARS_ONLY, PlainAttributes, freeze
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.replayable import Replayable, Skipped
from trainback._state.objects import has_state_dict

_LARGEST_ATTRIBUTE = 64 << 20


def _is_torchs(sampler: Any) -> bool:
    """Those change none of their attributes, and draw on nothing that the dataset holds."""
    return type(sampler).__module__.startswith("torch.")


def sampler_attributes(loader: Any, torchs: int = SCALARS_ONLY) -> PlainAttributes:
    def size_for(sampler: Any) -> int:  # A script may set a sampler's weights as it trains.
        return (
            torchs
            if _is_torchs(sampler) and not hasattr(sampler, "weights")
            else _LARGEST_ATTRIBUTE
        )

    sizes = [(it, size_for(it)) for it in samplers_of(loader)]
    return PlainAttributes(sizes, but=loader.dataset)


def storable(batches: list[Any]) -> list[Any] | None:
    """None if the dataset's keys are objects that a snapshot cannot hold."""
    return batches if freeze(batches, _LARGEST_ATTRIBUTE) else None


class _Share:
    """A rank's batches: the sampler's, unless another number of processes began the pass."""

    def __init__(self, samplers: list[Any]) -> None:
        self._samplers = samplers
        self._reshard: Reshard | None = None

    def _batches(self, reshard: Reshard) -> list[list[int]]:
        return [[]] * reshard.batch + resharded_batches(self._samplers, reshard.used)

    def open(self) -> Iterator[Any]:
        return batches_of(self._batches(self._reshard) if self._reshard else self._samplers[0])

    def length(self) -> int | None:
        return length_of(self._batches(self._reshard) if self._reshard else self._samplers[0])

    def position(self) -> Any:
        each, reshard = samples_a_step(self._samplers), self._reshard
        return each and [self._samplers[1].num_replicas, each, reshard and tuple(reshard)]

    def resume(self, position: Any, taken: int) -> bool:
        """Returns whether it has dealt the rest out anew."""
        if not position or not samples_a_step(self._samplers):
            return False
        ranks, each, reshard = position
        self._reshard = reshard and Reshard(*reshard)
        if is_resized := bool(ranks != self._samplers[1].num_replicas):
            batch, used = reshard or (0, 0)
            self._reshard = Reshard(taken, used + (taken - batch) * each) if taken else None
        return is_resized


class BatchOrder:
    def __init__(self, loader: Any) -> None:
        samplers = samplers_of(loader)
        self._share = _Share(samplers)
        self.length = self._share.length
        self.is_dealt_anew = False  # By resume(), for another number of processes.
        roots = {
            f"sampler{number}": getattr(it, "generator", None) if _is_torchs(it) else it
            for number, it in enumerate(samplers)
        }
        self._attributes = sampler_attributes(loader)
        self._indices = Replayable(
            self._share.open,
            GeneratorStates(roots),
            self._attributes,
            [it for it in samplers if has_state_dict(it)],
        )
        self.open = self._indices.open
        self.ahead: collections.deque[Any] = collections.deque()  # Drawn, and not yet read.
        self.taken = 0
        self._first: Any = None  # The indices that were drawn first and last, and taken last.
        self._last: Any = None
        self._last_taken: Any = None

    def draw(self) -> Any:
        """Adds the next batch's indices to `ahead`. Raises StopIteration."""
        self._last = indices = copy_of(next(self._indices))
        if self._first is None:
            self._first = indices
        self.ahead.append(indices)
        return indices

    def take(self) -> Any:
        self.taken += 1
        self._last_taken = self.ahead.popleft()
        return self._last_taken

    def position(self, before_last: bool = False) -> Any:
        return {
            "sampler": self._indices.position(),
            "taken": self.taken - before_last,
            "drawn": self.taken + len(self.ahead),
            "ahead": storable([self._last_taken] * before_last + list(self.ahead)),
            "hashes": self._hashes(),
            **({"share": share} if (share := self._share.position()) else {}),
        }

    def _hashes(self) -> list[int]:
        """Not the last as a rule, since it may follow from weights that training has changed."""
        compared = [self._first, self._last] if self._indices.has_forgotten else [self._first]
        return [_hash_of(it) for it in compared]

    def resume(self, position: Any) -> list[str]:
        self.is_dealt_anew = self._share.resume(position.get("share"), position["taken"])
        if self.is_dealt_anew:  # What was drawn ahead is drawn again, from the new share.
            calls = position["sampler"]["opens"] + position["drawn"]
            self._resume(
                position | {"ahead": None, "sampler": position["sampler"] | {"calls": calls}}
            )
            return []
        before = self._attributes.freeze()
        changes, saved = self._resume(position), position["sampler"]
        if changes and any(it["own"] for it in saved["starts"].values()):
            # A sampler's state_dict may tell how far the last pass got, and not what this one is.
            starts = {call: it | {"own": []} for call, it in saved["starts"].items()}
            self._attributes.apply(self._attributes.changes(self._attributes.freeze(), before))
            return self._resume(position | {"sampler": saved | {"starts": starts}})
        return changes

    def _resume(self, position: Any) -> list[str]:
        self.taken = position["taken"]
        last: collections.deque[Any] = collections.deque(
            maxlen=max(1, position["drawn"] - self.taken)
        )
        count, self._first, self._last = 0, None, None
        for item in self._indices.replay(position["sampler"], range(1, self.taken - 1)):
            if type(item) is Skipped:
                count += item.items
                continue
            count, self._last = count + 1, copy_of(item)
            last.append((count, self._last))
            if count == 1:
                self._first = self._last
        if count < self.taken:
            self.ahead.clear()
            return [f"the pass had {self.taken} batches so far, and now has {count} in all"]
        is_same = count == position["drawn"] and self._hashes() == position["hashes"]
        ahead = position["ahead"] if is_same else None
        self.ahead = collections.deque(ahead or (it for at, it in last if at > self.taken))
        return [] if is_same else [OTHER_BATCHES]


def _hash_of(indices: Any) -> int:
    """The text of any other object may hold its address."""
    return _core.hash_bytes(repr(indices).encode()) if storable([indices]) else 0
