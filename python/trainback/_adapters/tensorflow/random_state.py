"""The public calls on TensorFlow's random state."""

from typing import Any

from trainback._adapters.tensorflow import hooks
from trainback._adapters.tensorflow.adapter import ADAPTER
from trainback._adapters.tensorflow.counters import COUNTERS, LARGEST_COUNT, State
from trainback._base.arguments import whole_number
from trainback._core import Error


class OpCounter:
    """The counter of one stateful random op. op_counters() makes these."""

    __module__ = "trainback.tensorflow"
    _bank: str
    _op: str

    def _state(self) -> State:
        if (state := COUNTERS.read_one(self._bank, self._op)) is None:
            raise Error(f"{self._bank}/{self._op} is gone; call op_counters() again")
        return state

    @property
    def seeds(self) -> tuple[int, int]:
        """The op's `seed` and `seed2`."""
        _, seed2, seed = self._state()
        return seed, seed2

    @property
    def counter(self) -> int:
        """How much the op has drawn: for most ops, the number of values."""
        return self._state()[0]

    @counter.setter
    def counter(self, value: int) -> None:
        count = whole_number("counter", value, 0, LARGEST_COUNT)
        COUNTERS.write_one(self._bank, self._op, (count, *self._state()[1:]))

    def skip(self, count: int) -> None:
        """Moves on as if the op had drawn that much."""
        self.counter += whole_number("count", count, 0, LARGEST_COUNT)

    def __repr__(self) -> str:
        return f"<trainback.tensorflow.OpCounter {self._bank}/{self._op} at {self.counter}>"


def op_counters() -> dict[str, OpCounter]:
    """Those of the eager ops that have run, of the tf.functions that have been called, and of the
    open Sessions' graphs. A name begins with `eager`, the function's name or `Session`."""
    hooks.require_installed()
    found = {}
    for bank, states in COUNTERS.read().items():
        for op in states:
            counter = found[f"{bank}/{op}"] = OpCounter()
            vars(counter).update(_bank=bank, _op=op)
    return found


def get_random_state() -> dict[str, Any]:
    """All counters, the source of the eager ops' seeds and the global tf.random.Generator, as plain
    values and NumPy arrays."""
    hooks.require_installed()
    generators = {name: it.get() for name, it in ADAPTER.global_generators().items()}
    return {"counters": COUNTERS.capture(), "generators": generators}


def set_random_state(state: dict[str, Any]) -> None:
    """Takes what get_random_state() gave, in this process or another. A function that has not been
    called yet gets its counters at its first call."""
    hooks.require_installed()
    earlier = get_random_state()
    try:
        _set(state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        _set(earlier)
        raise Error(f"this is not what get_random_state() gives: {error!r}") from error


def _set(state: dict[str, Any]) -> None:
    COUNTERS.restore(state["counters"], is_rewind=True)
    for name, generator in ADAPTER.global_generators().items():
        generator.set(state["generators"][name])
