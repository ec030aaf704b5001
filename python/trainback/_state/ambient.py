"""The global generators, which are captured without being asked for."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trainback import _core
from trainback._frameworks import loaded
from trainback._state import generators, twisters
from trainback._state.tree import Incidental


class Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    fingerprint: Callable[[], int]
    seed: Callable[[int], object] | None = None
    twister: twisters.Twister | None = None

    @staticmethod
    def of(generator: Any, kind: generators.Kind) -> "Global":
        return Global(
            lambda: kind.get(generator),
            lambda state: kind.set(generator, state),
            lambda: kind.fingerprint(generator),
            lambda seed: kind.seed and kind.seed(generator, seed),
        )

    def lying_in(self, twister: twisters.Twister | None) -> "Global":
        if twister is None:
            return self
        return self._replace(fingerprint=_core.MemoryHash(twister.state), twister=twister)


def seedable_globals(with_torch: bool) -> dict[str, Global]:
    found = {
        "python": Global.of(random, generators.PYTHON).lying_in(twisters.of_python()),
        "numpy": Global.of(np.random, generators.NUMPY_LEGACY).lying_in(twisters.of_numpy()),
    }
    if with_torch:
        cpu = Global.of(loaded("torch").default_generator, generators.TORCH)
        found["torch"] = cpu.lying_in(twisters.of_torch())
    return found


class Ambient:
    """The global generators of the libraries that are loaded when the loop begins.

    One that has not moved since then has decided nothing. It is saved, but stays out of the digest
    and the journal, so a script need not seed a library that it never draws from.
    """

    def __init__(self) -> None:
        torch = loaded("torch")
        self._globals = seedable_globals(with_torch=bool(torch))
        if torch and torch.cuda.is_initialized():
            for index, generator in enumerate(torch.cuda.default_generators):
                self._globals[f"cuda{index}"] = Global.of(generator, generators.TORCH)
        if loaded("tensorflow") or loaded("keras"):
            from trainback._keras.state import global_generators

            self._globals |= global_generators()
        self.initial = {name: each.fingerprint() for name, each in self._globals.items()}

    def watched(self) -> list[tuple[Callable[[], int], int]]:
        """Each one's fingerprint, and what that is while it has not moved."""
        return [(each.fingerprint, self.initial[name]) for name, each in self._globals.items()]

    def get(self) -> dict[str, Any]:
        return {name: each.get() for name, each in self._globals.items()}

    def set(self, states: dict[str, Any]) -> None:
        for name, state in states.items():
            if name in self._globals:
                self._globals[name].set(state)

    def branch(self, number: int) -> None:
        """Seeds each from where it is and this number, for a process that is a copy of another."""
        for each in self._globals.values():
            if each.seed:
                each.seed(_core.mix(each.fingerprint(), number))

    def capture(self) -> dict[str, Any]:
        states = {
            name: each.get() if each.fingerprint() != self.initial[name] else Incidental(each.get())
            for name, each in self._globals.items()
        }
        return {**states, "@initial": Incidental(self.initial)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.set(saved)
        self.initial = {**self.initial, **saved["@initial"]}
