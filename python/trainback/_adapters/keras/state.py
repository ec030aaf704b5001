"""The state of Keras's layers, metrics, variables and optimizers."""

import contextlib
import importlib
from typing import Any

import keras

from trainback._core import Error
from trainback._interface.state import Accessor
from trainback._state import assignable
from trainback._state.assignable import assign, fits, read


def accessor_for(value: Any) -> Accessor | None:
    if isinstance(value, keras.Optimizer):
        return Accessor(_capture_optimizer, _restore_optimizer)
    if isinstance(value, keras.Layer | keras.Metric):
        return Accessor(_capture_built, assignable.OWNER.restore)
    return assignable.VARIABLE if isinstance(value, keras.Variable) else None


def _capture_built(owner: Any) -> dict[str, Any]:
    if isinstance(owner, keras.Model) and not owner.built and not owner.weights:
        raise Error(
            f"cannot track the model {owner.name}, as it has no weights yet: give it a "
            "keras.Input, or call it on a batch first"
        )
    return assignable.capture_owner(owner)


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
        with _outside_any_graph():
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
        if fits(variable, value):
            variable.assign(value)
    _BuildAndAssign(optimizer, values)


def _outside_any_graph() -> Any:
    """For a call that may come from inside a tf.function."""
    if keras.backend.backend() != "tensorflow":
        return contextlib.nullcontext()
    return importlib.import_module("tensorflow").init_scope()
