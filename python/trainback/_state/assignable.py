"""The state of objects that keep it in variables, which have numpy() and assign().

Variables are matched by position, since their names hold counters that depend on what else the
process has made.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from trainback import _core
from trainback._core import Error
from trainback._interface.state import Accessor, GeneratorKind, GlobalGenerator, Undo, WeightSampler

_LARGEST_SAMPLED = 1 << 17  # Elements. Reading a variable copies the whole of it.
_LARGEST_NOTED = 1 << 16  # A larger one is mostly frozen.


def read(variables: Any) -> list[Any]:
    return [np.asarray(variable.numpy()) for variable in variables]


def assign(variables: Any, values: list[Any]) -> None:
    if len(variables) != len(values):
        raise Error(f"it has {len(values)} variables in the snapshot, and {len(variables)} here")
    for variable, value in zip(variables, values, strict=True):
        if not fits(variable, value):
            name = getattr(variable, "path", variable.name)
            raise Error(
                f"{name} is {value.dtype}{list(value.shape)} in the snapshot, "
                f"and {_dtype_name(variable)}{list(variable.shape)} here"
            )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _dtype_name(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def fits(variable: Any, value: Any) -> bool:
    return (tuple(variable.shape), _dtype_name(variable)) == (value.shape, value.dtype.name)


def capture_owner(owner: Any) -> dict[str, Any]:
    variables = owner.variables
    names = [f"{index}.{variable.name}" for index, variable in enumerate(variables)]
    return dict(zip(names, read(variables), strict=True))


VARIABLE = Accessor(lambda it: read([it])[0], lambda it, saved: assign([it], [saved]))
OWNER = Accessor(capture_owner, lambda it, saved: assign(it.variables, [*saved.values()]))
GENERATOR = GeneratorKind(
    get=lambda g: np.array(g.state.numpy()),
    set=lambda g, state: g.state.assign(state),
    fingerprint=lambda g: _core.hash_bytes(np.asarray(g.state.numpy())),
)


def weight_sampler(
    owner: Any, value_of: Callable[[Any], Any] = lambda it: it
) -> WeightSampler | None:
    """`value_of` may know a quicker way to what a variable's numpy() gives."""
    small = [it for it in owner.variables if math.prod(it.shape) <= _LARGEST_SAMPLED]
    return (lambda step: read([value_of(small[step % len(small)])])) if small else None


class _VariableUndo(Undo):
    """For small variables that a step sets before its update, such as running statistics. A graph
    that fails may also have counted the step, since the count waits for no gradient."""

    def __init__(self, variables: Iterable[Any], value_of: Callable[[Any], Any]) -> None:
        """What `value_of` gives for a variable does not change with it."""
        unique = {id(it): it for it in variables if None not in tuple(it.shape)}.values()
        self._variables = [it for it in unique if math.prod(it.shape) <= _LARGEST_NOTED]
        self._value_of = value_of

    def note(self) -> None:
        self._noted = [*map(self._value_of, self._variables)]

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as redo:
            for variable, value in zip(self._variables, self._noted, strict=True):
                redo.callback(variable.assign, self._value_of(variable))
                variable.assign(value)
            yield


def undo_of(variables: list[Any], value_of: Callable[[Any], Any]) -> Undo | None:
    untrained = [it for it in variables if not it.trainable or "int" in str(it.dtype)]
    return _VariableUndo(untrained, value_of) if untrained else None


def lazy_generator(find: Callable[[], Any], make: Callable[[], object]) -> GlobalGenerator:
    """A global generator that its library makes on first use. `find` gives None until then."""

    def set_state(state: Any) -> None:
        if state is not None:
            if find() is None:
                make()
            GENERATOR.set(find(), state)

    return GlobalGenerator(
        lambda: None if find() is None else GENERATOR.get(find()),
        set_state,
        lambda: 0 if find() is None else GENERATOR.fingerprint(find()),
    )
