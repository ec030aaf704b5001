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
    and the journal, so a script need not seed a library that it never draws from.
    """

    def __init__(self) -> None:
        self._globals = _standard_generators()
        for adapter in registry.adapters():
            self._globals |= adapter.global_generators()
        self.initial = {name: each.fingerprint() for name, each in self._globals.items()}

    def watched(self) -> list[tuple[Callable[[], int], int]]:
        """Each one's fingerprint, and what that is while it has not moved."""
        return [(each.fingerprint, self.initial[name]) for name, each in self._globals.items()]

    def each(self) -> list[GlobalGenerator]:
        return [*self._globals.values()]

    def get(self) -> dict[str, Any]:
        return {name: each.get() for name, each in self._globals.items()}

    def set(self, states: dict[str, Any]) -> None:
        for name, each in self._globals.items():
            if name in states:
                each.set(states[name])

    def branch(self, numbers: dict[str, int]) -> None:
        """Seeds each from where it is and its number, for a process that is a copy of another."""
        for name, each in self._globals.items():
            if each.seed:
                each.seed(_core.mix(each.fingerprint(), numbers[name]))

    def capture(self) -> dict[str, Any]:
        states = {
            name: each.get() if each.fingerprint() != self.initial[name] else Incidental(each.get())
            for name, each in self._globals.items()
        }
        return {**states, "@initial": Incidental(self.initial)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.set(saved)
        self.initial.update(saved["@initial"])
