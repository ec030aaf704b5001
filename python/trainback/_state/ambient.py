"""The global generators, which are captured without being asked for."""

import ctypes
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator

from trainback import _core
from trainback._frameworks import loaded
from trainback._state import generators, python_random
from trainback._state.tree import Incidental

_MERSENNE_BYTES = 624 * 4 + 4


class Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    fingerprint: Callable[[], int]

    @staticmethod
    def of(generator: Any, kind: generators.Kind) -> "Global":
        return Global(
            lambda: kind.get(generator),
            lambda state: kind.set(generator, state),
            lambda: kind.fingerprint(generator),
        )


class Ambient:
    """The global generators of the libraries that are loaded when the loop begins.

    One that has not moved since then has decided nothing. It is saved, but stays out of the digest
    and the journal, so a script need not seed a library that it never draws from.
    """

    def __init__(self) -> None:
        python = Global(random.getstate, random.setstate, python_random.fingerprint)
        self._globals = {"python": python, "numpy": _numpy()}
        if torch := loaded("torch"):
            self._globals["torch"] = Global.of(torch.default_generator, generators.TORCH)
            if torch.cuda.is_initialized():
                for index, generator in enumerate(torch.cuda.default_generators):
                    self._globals[f"cuda{index}"] = Global.of(generator, generators.TORCH)
        if loaded("tensorflow") or loaded("keras"):
            from trainback._keras.state import global_generators

            self._globals |= global_generators()
        self.initial = {name: each.fingerprint() for name, each in self._globals.items()}

    def fingerprint(self) -> int:
        initial = self.initial
        return _core.mix(
            *[
                0 if (now := each.fingerprint()) == initial[name] else now
                for name, each in self._globals.items()
            ]
        )

    def get(self) -> dict[str, Any]:
        return {name: each.get() for name, each in self._globals.items()}

    def set(self, states: dict[str, Any]) -> None:
        for name, state in states.items():
            if name in self._globals:
                self._globals[name].set(state)

    def capture(self) -> dict[str, Any]:
        states = {
            name: each.get() if each.fingerprint() != self.initial[name] else Incidental(each.get())
            for name, each in self._globals.items()
        }
        return {**states, "@initial": Incidental(self.initial)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.set(saved)
        self.initial = {**self.initial, **saved["@initial"]}


def _numpy() -> Global:
    views: dict[Any, Any] = {}

    def fingerprint() -> int:
        bits = get_bit_generator()
        if bits not in views:
            if not isinstance(bits, np.random.MT19937):
                return _core.hash_bytes(repr(bits.state).encode())
            # get_state() copies word by word, and takes a twentieth of a small model's step.
            views.clear()
            views[bits] = (ctypes.c_char * _MERSENNE_BYTES).from_address(bits.ctypes.state_address)
        return _core.hash_bytes(views[bits])

    return Global(lambda: np.random.get_state(legacy=False), np.random.set_state, fingerprint)
