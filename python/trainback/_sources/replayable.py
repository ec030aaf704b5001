"""An iterator that can be brought back to its place, although it draws on shared generators.

It notes a generator's state before each call that draws from it, unless that follows from the call
before. So running it again takes none of the draws that the training steps made in between.
"""

import bisect
import collections
import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from trainback._sources.frozen import Frozen, PlainAttributes
from trainback._sources.generator_states import GeneratorStates
from trainback._state.objects import load_own_state

# Of each generator, this many first and last states are kept. That is about 40 MB.
_FIRST_KEPT, _LAST_KEPT = 16384, 16


class Skipped(NamedTuple):
    items: int


class Replayable:
    def __init__(
        self,
        make: Callable[[], Iterator[Any]],
        generators: GeneratorStates,
        attributes: PlainAttributes,
        keepers: Sequence[Any] = (),
    ) -> None:
        """`make` gives the iterator. `keepers` have a state_dict on which its items depend."""
        self._make, self._generators, self._attributes = make, generators, attributes
        self._keepers = keepers
        self.iterator: Iterator[Any] = iter(())
        self.error: Exception | None = None  # The last that replay() has passed over.
        self._opens = self.calls = 0  # The calls include those of open(), which come first.
        # The attributes and the keepers' states before the first open(), and before the first item.
        self._starts: dict[int, tuple[Frozen, list[Any]]] = {}
        self._draws: dict[str, list[tuple[int, Any]]] = {name: [] for name in generators.names}
        self._settled: dict[str, Any] = {}  # The state that running again would leave by itself.

    def open(self) -> None:
        """Makes the iterator, or makes it anew before its first item."""
        if self.calls == 0:
            self._note_start()
            self._settled = self._generators.get()
            self._draws = {name: [(0, state)] for name, state in self._settled.items()}
        self._opens += 1
        self.iterator = self._noting_draws(self._make)

    def __next__(self) -> Any:
        if self.calls == self._opens:
            self._note_start()
        return self._noting_draws(self.iterator.__next__)

    def _note_start(self) -> None:
        own = [copy.deepcopy(it.state_dict()) for it in self._keepers]
        self._starts[self.calls] = self._attributes.freeze(), own

    def _noting_draws(self, call: Callable[[], Any]) -> Any:
        read = self._generators.read
        before = read()
        try:
            return call()
        finally:
            if any(map(operator.is_not, before, after := read())):
                self._note_draws(before, after)
            self.calls += 1

    def _note_draws(self, before: list[Any], after: list[Any]) -> None:
        for name, was, now in zip(self._generators.names, before, after, strict=True):
            if was is now:
                continue
            draws = self._draws.setdefault(name, [])
            if was is not self._settled.get(name):
                draws.append((self.calls, was))
                if len(draws) > _FIRST_KEPT + _LAST_KEPT:
                    del draws[_FIRST_KEPT]
            self._settled[name] = now

    @property
    def has_forgotten(self) -> bool:
        """Whether replay() is exact only for an iterator that keeps nothing of its old draws."""
        return any(len(it) >= _FIRST_KEPT + _LAST_KEPT for it in self._draws.values())

    def position(self, calls: int | None = None) -> Any:
        """Now, or after that many calls. It holds only those attributes that were not at the start
        what they are now."""
        calls = self.calls if calls is None else calls
        now = earlier = self._attributes.freeze()
        starts = {}
        for call, (frozen, own) in self._starts.items():
            if call < calls:
                starts[call] = {"attributes": self._attributes.changes(earlier, frozen), "own": own}
                earlier = frozen
        made = {name: [it for it in draws if it[0] < calls] for name, draws in self._draws.items()}
        return {
            "opens": self._opens,
            "calls": calls,
            "starts": starts,
            "draws": {name: _packed(it) for name, it in made.items() if it},
            "end": self._attributes.changes(earlier, now) if calls == self.calls else [],
        }

    def replay(self, position: Any, unwanted: range = range(0)) -> Iterator[Any]:
        """Yields each item again. It has to be read to its end, and disturbs the generators.
        If the iterator has skip_batches(count), a Skipped stands for the `unwanted` items."""
        self._opens, self.calls = position["opens"], position["calls"]
        self._draws = {name: _unpacked(it) for name, it in position["draws"].items()}
        self._settled, self._starts = {}, {}
        states: dict[int, dict[str, Any]] = collections.defaultdict(dict)
        for name, draws in self._draws.items():
            for call, state in draws:
                states[call][name] = state
        starts = position["starts"]
        skipped = range(self._opens + unwanted.start, min(self._opens + unwanted.stop, self.calls))
        stops = sorted({*starts, *states, skipped.stop})
        following = 0
        while (call := following) < self.calls:
            following += 1
            if call in starts:
                self._start_as(call, starts[call])
            if call in states:
                self._generators.set(states[call])
            if call < self._opens:
                self.iterator = self._make()
                continue
            try:
                if call in skipped and hasattr(self.iterator, "skip_batches"):
                    following = stops[bisect.bisect_right(stops, call)]
                    item = Skipped(self.iterator.skip_batches(following - call))
                else:
                    item = next(self.iterator)
            except Exception as error:  # It did so before, or else the caller finds other items.
                self.error = self.error if type(error) is StopIteration else error
                continue
            yield item
        self._attributes.apply(position["end"])

    def _start_as(self, call: int, start: Any) -> None:
        self._attributes.apply(start["attributes"])
        for keeper, own in zip(self._keepers, start["own"], strict=False):
            if call == 0:  # Later it would take the iterator for one that is to be resumed.
                load_own_state(keeper, copy.deepcopy(own))
        self._starts[call] = self._attributes.freeze(), start["own"]


def _packed(draws: list[tuple[int, Any]]) -> Any:
    calls, states = map(list, zip(*draws, strict=True))
    return calls, b"".join(states) if type(states[0]) is bytes else states


def _unpacked(packed: Any) -> list[tuple[int, Any]]:
    calls, states = packed
    if type(states) is bytes:
        size = len(states) // len(calls)
        states = [states[at : at + size] for at in range(0, len(states), size)]
    return list(zip(calls, states, strict=True))
