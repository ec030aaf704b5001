"""The counters of TensorFlow's stateful random ops.

TensorFlow keeps each in its op's kernel, where nothing can read it. The other modules give the ops
counters that can be read, and list them here in banks: one for each traced function, one for each
Session, and one for the eager ops. A counter's state is its count and its two seeds.
"""

import abc
import contextlib
import gc
import itertools
import secrets
import threading
import weakref
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from trainback import _core
from trainback._base.messages import note

State = tuple[int, int, int]  # The count, seed2 and seed, in the order of Philox's own words.
LARGEST_COUNT = 1 << 54  # Times 256, it has to fit one word of Philox's counter.


class Bank(abc.ABC):
    """Counters that are read and set together, by names of their own."""

    @abc.abstractmethod
    def read(self) -> dict[str, State]: ...

    @abc.abstractmethod
    def write(self, states: Mapping[str, State]) -> None:
        """Those that are not given begin again at 0."""


class Counters:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._banks: weakref.WeakValueDictionary[str, Bank] = weakref.WeakValueDictionary()
        self._waiting: dict[str, dict[str, State]] = {}  # For banks that are yet to be opened.
        self._root, self._seeds_made = secrets.randbits(63), 0
        self._uncovered: dict[str, None] = {}
        self._recordings = 0

    def take_entropy(self, root: int) -> None:
        self._root, self._seeds_made = root, 0

    def new_seeds(self) -> tuple[int, int]:
        """For an op that TensorFlow would seed from the operating system."""
        with self.lock:
            self._seeds_made += 1
            first, second = (_core.mix(self._root, self._seeds_made, it) >> 1 for it in (1, 2))
        return first, second

    def first_state(self, seed: int, seed2: int) -> State:
        seed, seed2 = (seed, seed2) if seed or seed2 else self.new_seeds()
        return 0, seed2, seed

    def open(self, stem: str, bank: Bank, seeds: Set[tuple[int, int]]) -> dict[str, State]:
        """Lists the bank for as long as it lives, and gives what has been restored for it."""
        if stem in self._banks:
            gc.collect()  # Else the name would depend on when the collector last ran.
        with self.lock:
            names = (stem if at == 1 else f"{stem}#{at}" for at in itertools.count(1))
            # Functions that differ only in their seeds may be called in another order now.
            alike = (
                name
                for name, it in self._waiting.items()
                if name.partition("#")[0] == stem and seeds == {(c, b) for _, b, c in it.values()}
            )
            name = next(it for it in itertools.chain(alike, names) if it not in self._banks)
            self._banks[name] = bank
            return self._waiting.pop(name, {})

    def close(self, bank: Bank) -> None:
        with self.lock:
            for name in [name for name, it in self._banks.items() if it is bank]:
                del self._banks[name]

    def forget_waiting(self, but: str) -> None:
        """Of all banks whose names do not begin with `but`."""
        self._waiting = {name: it for name, it in self._waiting.items() if name.startswith(but)}

    def read(self) -> dict[str, dict[str, State]]:
        with self.lock:
            banks = self._waiting | {name: it.read() for name, it in list(self._banks.items())}
        return {name: it for name, it in sorted(banks.items()) if it}

    def write(self, banks: Mapping[str, dict[str, State]]) -> None:
        with self.lock:
            self._waiting = dict(banks)
            for name, bank in list(self._banks.items()):
                bank.write(self._waiting.pop(name, {}))

    def read_one(self, name: str, op: str) -> State | None:
        bank = self._banks.get(name)
        return (bank.read() if bank else self._waiting.get(name, {})).get(op)

    def write_one(self, name: str, op: str, state: State) -> None:
        with self.lock:
            if bank := self._banks.get(name):
                bank.write(bank.read() | {op: state})
            else:
                self._waiting[name][op] = state

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._recordings += 1
        try:
            yield
        finally:
            self._recordings -= 1
            self._uncovered = self._uncovered if self._recordings else {}

    @property
    def is_recording(self) -> bool:
        return self._recordings > 0

    def note_uncovered(self, faults: list[str]) -> None:
        """Call before ops run whose state cannot be saved. Outside a recording that is no loss."""
        for fault in faults if self.is_recording else ():
            if fault not in self._uncovered:
                self._uncovered[fault] = None
                note(f"{fault}. The run is recorded, but a restart from here on will stop")

    def capture(self) -> dict[str, Any]:
        banks = {
            name: {"names": "\n".join(it), "states": np.array([*it.values()], np.int64)}
            for name, it in self.read().items()
        }
        entropy = [self._root, self._seeds_made]
        return {"banks": banks, "entropy": entropy, "uncovered": [*self._uncovered]}

    def restore(self, saved: Any, is_rewind: bool = False) -> list[str]:
        """Returns what the snapshot could not hold. With `is_rewind`, an op that it lacks has come
        since, and so takes the next seeds again. Else that op is one that the run had dropped."""
        banks = {
            str(name): dict(zip(it["names"].split("\n"), _checked(it["states"]), strict=True))
            for name, it in saved["banks"].items()
        }
        root, seeds_made = (int(it) % 2**63 for it in saved["entropy"])
        self._root, self._seeds_made = root, seeds_made
        self.write(banks)
        if not is_rewind:
            self._seeds_made = seeds_made
        return [str(it) for it in saved["uncovered"]]


def _checked(states: Any) -> list[State]:
    if states.dtype != np.int64 or not ((states[:, 0] >= 0) & (states[:, 0] < LARGEST_COUNT)).all():
        raise ValueError("a count is out of range")
    return [(count, seed2, seed) for count, seed2, seed in states.tolist()]


COUNTERS = Counters()
