"""How an adapter describes the state of its framework's objects."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from trainback import _core

Keys = tuple[Any, ...]
# From a step to what its hash covers: buffers, or flat arrays of bytes on a device.
WeightSampler = Callable[[int], list[Any]]


class Accessor(NamedTuple):
    """Reads an object's state as plain values and arrays, and sets it again in place."""

    capture: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]
    # Whether restore() copies arrays into place from the host, and itself places the others.
    takes_host_arrays: bool = False


class Undo(abc.ABC):
    """Takes back some of what a step changes before its update."""

    @abc.abstractmethod
    def note(self) -> None:
        """Call before each step. It takes microseconds."""

    def is_whole(self) -> bool:
        """False if the step has changed what note() has not copied, such as a weight."""
        return True

    def watching_writes(self) -> contextlib.AbstractContextManager[None]:
        """Meanwhile is_whole() also sees writes that change no value. It may slow the step."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def applied(self) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, things are as they were noted."""


class GeneratorKind(NamedTuple):
    """The calls of one class of random generator."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    fingerprint: Callable[[Any], int]  # Cheap enough for every step.
    seed: Callable[[Any, int], object] | None = None


class MersenneMemory(NamedTuple):
    """The state of a Mersenne Twister as buffers: the generator's own memory, or a copy of it."""

    words: list[Any]  # Any bytes in these make a valid state.
    seeded: list[tuple[Any, bytes]]  # The other buffers, with what each holds just after seeding.
    state: list[Any]  # All that decides the next draws, without padding.
    load: Callable[[], None] | None = None  # For a copy: fills it from the generator,
    store: Callable[[], None] | None = None  # and sets the generator from it.

    def fingerprinter(self) -> Callable[[], int]:
        hashed, load = _core.MemoryHash(self.state), self.load
        if load is None:
            return hashed

        def load_and_hash() -> int:
            load()
            return hashed()

        return load_and_hash


class GlobalGenerator(NamedTuple):
    """A generator that a library holds for the whole process."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    fingerprint: Callable[[], int]
    seed: Callable[[int], object] | None = None
    memory: MersenneMemory | None = None

    @staticmethod
    def of(
        generator: Any, kind: GeneratorKind, memory: MersenneMemory | None = None
    ) -> "GlobalGenerator":
        return GlobalGenerator(
            lambda: kind.get(generator),
            lambda state: kind.set(generator, state),
            memory.fingerprinter() if memory else lambda: kind.fingerprint(generator),
            lambda seed: kind.seed and kind.seed(generator, seed),
            memory,
        )


class Setting(NamedTuple):
    """A value that the script chose as it built an object, such as a learning rate."""

    text: str
    keys: Keys | None = None  # Its path in the tracked state, if it has one there.
    value: Any = None
    is_certain: bool = True  # Else it may be a first value that training moves.
    is_rate: bool = False  # A change scales what a schedule has made of it.


class Schedule(Protocol):
    """A learning-rate schedule, as the script has built it."""

    scheduler: Any
    optimizer: Any

    def replay(self) -> None:
        """Takes the restored scheduler from its start to its step, under the settings as built."""
