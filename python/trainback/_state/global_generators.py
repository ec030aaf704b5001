"""The global generators, which are captured without being asked for."""

import random
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from trainback import _core
from trainback._interface import registry
from trainback._interface.state import GlobalGenerator
from trainback._state import generators, mersenne
from trainback._state.tree import Incidental


def _standard_generators() -> dict[str, GlobalGenerator]:
    return {
        "python": GlobalGenerator.of(random, generators.PYTHON, mersenne.of_python()),
        "numpy": GlobalGenerator.of(np.random, generators.NUMPY_LEGACY, mersenne.of_numpy()),
    }


def data_generators(names: Container[str]) -> dict[str, GlobalGenerator]:
    """Those that a dataset may draw from: Python's, NumPy's, and the named ones of frameworks."""
    found = _standard_generators()
    for adapter in registry.adapters():
        found |= {name: it for name, it in adapter.data_generators().items() if name in names}
    return found


class GlobalGenerators:
    """The global generators of the libraries that are loaded when the loop begins.

    One that has not moved since then has decided nothing. It is saved, but stays out of the digest
    and the journal, so a script need not seed a library that it never draws from. So does one that
    appeared after the run's loop began, as a GPU's does at its first use.
    """

    def __init__(self) -> None:
        self._adapters, self._globals = registry.adapters(), _standard_generators()
        self._find_new()
        self.initial = {name: each.fingerprint() for name, each in self._globals.items()}
        self._hashed = [*self._globals]

    def watched(self) -> list[tuple[Callable[[], int], int]]:
        """Each one's fingerprint, and what that is while it has not moved."""
        return [(self._globals[name].fingerprint, self.initial[name]) for name in self._hashed]

    def each(self) -> list[GlobalGenerator]:
        return [*self._globals.values()]

    def get(self) -> dict[str, Any]:
        return {name: each.get() for name, each in self._globals.items()}

    def _find_new(self) -> None:
        for adapter in self._adapters:
            for name, each in adapter.global_generators().items():
                self._globals.setdefault(name, each)

    def set(self, states: dict[str, Any]) -> None:
        if missing := states.keys() - self._globals.keys() - {"@initial"}:
            for adapter in self._adapters:
                adapter.start_generators(missing)
            self._find_new()
        for name, each in self._globals.items():
            if name in states:
                each.set(states[name])

    def branch(self, numbers: dict[str, int]) -> None:
        """Seeds each from where it is and its number, for a process that is a copy of another."""
        for name, each in self._globals.items():
            if each.seed and name in numbers:
                each.seed(_core.mix(each.fingerprint(), numbers[name]))

    def capture(self) -> dict[str, Any]:
        self._find_new()
        initial = {name: self.initial[name] for name in self._hashed}
        moved = {name for name, it in initial.items() if self._globals[name].fingerprint() != it}
        states = {
            name: each.get() if name in moved else Incidental(each.get())
            for name, each in self._globals.items()
        }
        return {**states, "@initial": Incidental(initial)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.set(saved)
        self.initial.update(saved["@initial"])
        self._hashed = [name for name in self._globals if name in saved["@initial"]]
