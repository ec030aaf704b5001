"""Finds the operation from which a NaN or an infinity comes, in a replay without the compiler.

Many values that are not finite do no harm, such as a mask or the branch that `where` drops. So
each one passes its origin on to what is computed from it, and only those count that outlive a step.
"""

import functools
import os
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from trainback._adapters.jax import private_api
from trainback._adapters.jax.arrays import Arrays
from trainback._base.errors import Blame
from trainback._base.script import is_library_file
from trainback._interface.adapter import ProbeRequest
from trainback._interface.source import Batch
from trainback._state import arrays

_ARRAYS = Arrays()


class _Origin(NamedTuple):
    number: int  # Earlier operations have smaller ones.
    step: int
    phase: str
    name: str
    inputs: list[Any]  # On the host, so that they keep no array alive.
    output: Any
    is_from_finite: bool


class _Spoiled(NamedTuple):
    array: weakref.ref[Any]
    has_nan: bool
    origin: _Origin

    def rank(self) -> tuple[bool, bool, int]:
        """The smallest is the likeliest cause."""
        return not self.has_nan, not self.origin.is_from_finite, self.origin.number


class OperationProbe:
    """It is both the Probe and the NonFiniteProbe of a process."""

    def __init__(self, request: ProbeRequest) -> None:
        self._request, self._step, self._count = request, 0, 0
        self._spoiled: dict[int, _Spoiled] = {}  # By the id of an array that is alive.
        self.is_watching = False

    def watch(self) -> None:
        self.is_watching, trace = True, private_api.eager_trace_class()
        run = private_api.run_primitive(trace)

        @functools.wraps(run)
        def run_and_look(trace: Any, primitive: Any, inputs: Any, parameters: Any) -> Any:
            result = run(trace, primitive, inputs, parameters)
            for output in result if primitive.multiple_results else [result]:
                self._look_at(primitive.name, inputs, output)
            return result

        private_api.run_primitive.set(trace, run_and_look)

    def _look_at(self, primitive: str, inputs: Any, output: Any) -> None:
        floats = _ARRAYS.as_floats(output) if isinstance(output, jax.Array) else None
        if floats is None or id(output) in self._spoiled or np.isfinite(floats).all():
            return
        causes = [self._spoiled[id(it)] for it in inputs if id(it) in self._spoiled]
        has_nan, first = bool(np.isnan(floats).any()), min(causes, key=_Spoiled.rank, default=None)
        origin = first.origin if first else self._new_origin(primitive, inputs, floats)
        if first and has_nan and not first.has_nan and not origin.is_from_finite:
            origin = self._new_origin(primitive, inputs, floats)  # As the softmax of a full mask.
        forget = functools.partial(self._spoiled.pop, id(output))
        self._spoiled[id(output)] = _Spoiled(weakref.ref(output, forget), has_nan, origin)

    def _new_origin(self, primitive: str, inputs: Any, output: Any) -> _Origin:
        lines, is_backward = private_api.place_of_operation()
        own = (
            f" at {os.path.basename(it)}:{line}" for it, line in lines if not is_library_file(it)
        )
        values = (np.asarray(it) if isinstance(it, float | np.generic) else it for it in inputs)
        floats = [np.array(it) for it in map(arrays.as_floats, values) if it is not None]
        self._count += 1
        return _Origin(
            self._count,
            self._step,
            "backward" if is_backward else "forward",
            primitive + next(own, ""),
            floats,
            np.array(output),
            all(np.isfinite(it).all() for it in floats),
        )

    def _show(self, origin: _Origin) -> None:
        if self._request.wants(origin.phase):
            inputs = {f"operand {at}": it for at, it in enumerate(origin.inputs)}
            self._request.show(origin.phase, origin.name, inputs, {"result": origin.output})

    def end_step(self) -> None:
        """A gradient may spoil the weights in a step whose loss is finite."""
        found = (it for it in list(self._spoiled.values()) if getattr(it.array(), "ndim", 0))
        weights = [it for it in found if it.has_nan or it.origin.is_from_finite]
        if weights:
            self._show(min(weights, key=_Spoiled.rank).origin)

    def begin_step(self, step: int, batch: Batch) -> None:
        self._step = step

    def add_batch(self, batch: Batch) -> None:
        """The operations say nothing of batches."""

    def culprit(self) -> Blame | None:
        if not self._spoiled:
            return None
        origin = min(self._spoiled.values(), key=_Spoiled.rank).origin
        self._show(origin)
        kind = "NaN" if np.isnan(origin.output).any() else "Inf"
        what = "gradient" if origin.phase == "backward" else "output"
        message = f"the {what} of {origin.name} in step {origin.step} is the first to hold {kind}"
        return Blame("nonfinite", origin.name, message)
