"""The variables of Keras and TensorFlow objects, and those libraries' global generators.

Variables are matched by position, since their names hold counters that depend on what else the
process has made.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trainback import _core
from trainback._core import Error
from trainback._frameworks import is_a, loaded
from trainback._state import generators
from trainback._state.ambient import Global
from trainback._state.objects import Adapter

_LARGEST_SAMPLED = 1 << 17  # Elements. Reading a variable copies the whole of it.


def adapter_for(value: Any) -> Adapter | None:
    if is_a(value, "keras", "Optimizer"):
        return Adapter(_capture_optimizer, _restore_optimizer)
    if is_a(value, "keras", "Layer", "Metric") or is_a(value, "tensorflow", "Module"):
        return Adapter(_capture_owner, lambda it, saved: assign(it.variables, [*saved.values()]))
    if is_a(value, "keras", "Variable") or is_a(value, "tensorflow", "Variable"):
        return Adapter(lambda it: read([it])[0], lambda it, saved: assign([it], [saved]))
    return None


def read(variables: Any) -> list[Any]:
    return [np.asarray(variable.numpy()) for variable in variables]


def assign(variables: Any, values: list[Any]) -> None:
    if len(variables) != len(values):
        raise Error(f"it has {len(values)} variables in the snapshot, and {len(variables)} here")
    for variable, value in zip(variables, values, strict=True):
        if not _fits(variable, value):
            name = getattr(variable, "path", variable.name)
            raise Error(
                f"{name} is {value.dtype}{list(value.shape)} in the snapshot, "
                f"and {_dtype_name(variable)}{list(variable.shape)} here"
            )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _dtype_name(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def _fits(variable: Any, value: Any) -> bool:
    return (tuple(variable.shape), _dtype_name(variable)) == (value.shape, value.dtype.name)


def _capture_owner(owner: Any) -> dict[str, Any]:
    if is_a(owner, "keras", "Model") and not owner.built and not owner.weights:
        raise Error(
            f"cannot track the model {owner.name}, as it has no weights yet: give it a "
            "keras.Input, or call it on a batch first"
        )
    variables = owner.variables
    names = [f"{index}.{variable.name}" for index, variable in enumerate(variables)]
    return dict(zip(names, read(variables), strict=True))


class _BuildAndAssign:
    """Stands in for an optimizer's build(), since its slots exist only from its first update."""

    def __init__(self, optimizer: Any, values: list[Any]) -> None:
        self.optimizer, self.values = optimizer, values
        self.build = vars(optimizer).get("build")  # Keras may have wrapped it there.
        object.__setattr__(optimizer, "build", self)

    def withdraw(self) -> None:
        object.__delattr__(self.optimizer, "build")
        if self.build is not None:
            object.__setattr__(self.optimizer, "build", self.build)

    def __call__(self, variables: Any) -> None:
        self.withdraw()
        with loaded("tensorflow").init_scope():  # The call may come from inside a tf.function.
            self.optimizer.build(variables)
            assign(self.optimizer.variables, self.values)


def _capture_optimizer(optimizer: Any) -> list[Any]:
    waiting = optimizer.build
    return waiting.values if isinstance(waiting, _BuildAndAssign) else read(optimizer.variables)


def _restore_optimizer(optimizer: Any, values: list[Any]) -> None:
    if isinstance(optimizer.build, _BuildAndAssign):
        optimizer.build.withdraw()
    variables = optimizer.variables
    if optimizer.built or len(values) <= len(variables):
        assign(variables, values)
        return
    for variable, value in zip(variables, values, strict=False):  # The step count and the rate.
        if _fits(variable, value):
            variable.assign(value)
    _BuildAndAssign(optimizer, values)


def weight_sampler(value: Any) -> Callable[[int], list[Any]] | None:
    if not is_a(value, "keras", "Layer") and not is_a(value, "tensorflow", "Module"):
        return None
    small = [it for it in value.variables if math.prod(it.shape) <= _LARGEST_SAMPLED]
    return (lambda step: read([small[step % len(small)]])) if small else None


def global_generators() -> dict[str, Global]:
    found = {}
    if tf := loaded("tensorflow"):
        ops = importlib.import_module("tensorflow.python.ops.stateful_random_ops")
        found["tensorflow"] = _made_on_first_use(
            lambda: ops.global_generator,
            lambda: tf.random.set_global_generator(tf.random.Generator.from_seed(0)),
        )
        found["tensorflow_ops"] = _eager_seeds()
    if loaded("keras"):
        shared = importlib.import_module("keras.src.backend.common.global_state")
        name = "global_seed_generator"
        found["keras"] = _made_on_first_use(
            lambda: shared.get_global_attribute(name),
            lambda: shared.set_global_attribute(name, loaded("keras").random.SeedGenerator(0)),
        )
    return found


def _made_on_first_use(find: Callable[[], Any], make: Callable[[], object]) -> Global:
    kind = generators.VARIABLE

    def set_state(state: Any) -> None:
        if state is not None:
            if find() is None:
                make()
            kind.set(find(), state)

    return Global(
        lambda: None if find() is None else kind.get(find()),
        set_state,
        lambda: 0 if find() is None else kind.fingerprint(find()),
    )


def _eager_seeds() -> Global:
    """After tf.random.set_seed, each eager random op takes its seed from a Python generator."""
    context = importlib.import_module("tensorflow.python.eager.context").context()
    kind = generators.PYTHON

    def seeded() -> bool:
        return context._seed is not None

    def set_state(state: Any) -> None:
        if state is not None and seeded():
            kind.set(context._rng, state)

    return Global(
        lambda: kind.get(context._rng) if seeded() else None,
        set_state,
        lambda: _core.mix(kind.fingerprint(context._rng)) if seeded() else 0,
    )
