"""Finds the operator from which a loss that is not finite comes.

Many such values do no harm: a mask, the gradients that a loss scaler drops, or what torch.empty
holds. So each passes its origin on to what is computed from it, and only the loss's origin counts.
"""

import cmath
import itertools
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from trainback._adapters.torch import private_api
from trainback._adapters.torch.probes.operator_calls import Call, Operands, dense_values, span_of
from trainback._adapters.torch.state import modules_in
from trainback._base.errors import Blame
from trainback._interface.adapter import OperatorRequest
from trainback._interface.source import Batch
from trainback._sources.batches import nonfinite_rows

_COMPUTED, _GIVEN, _FOUND, _UNWRITTEN = range(4)  # How a value came about. See _Origin.


class _Origin(NamedTuple):
    # The operator computed the value; or was given it as a number; or found it in a tensor that no
    # watched operator had written; or left its memory unwritten.
    how: int
    number: int  # Earlier ones have smaller numbers.
    step: int
    batch: Batch
    name: str
    phase: str
    inputs: dict[str, Any]  # Copies.
    output: Any
    weight: str = ""  # The name of the one in which it was found.


class _Cause(NamedTuple):
    """An origin, with the values from it that reach an operator."""

    origin: _Origin
    has_nan: bool
    is_negative: bool  # All are minus infinity, as in a mask.

    @staticmethod
    def of(origin: _Origin, values: Any) -> "_Cause":
        has_nan = bool(values.isnan().any())
        return _Cause(origin, has_nan, not has_nan and not (values == torch.inf).any())

    @property
    def is_mask(self) -> bool:
        return self.is_negative and self.origin.how in (_GIVEN, _FOUND)

    def rank(self) -> tuple[int, ...]:
        """The smallest is the likeliest."""
        how, number = self.origin.how, self.origin.number
        order = how != _FOUND, number
        return how == _UNWRITTEN, not self.has_nan, self.is_mask, self.is_negative, *order


class NonFiniteTracer:
    def __init__(self, tracked: Mapping[str, Any], request: OperatorRequest) -> None:
        self._request, self._numbers = request, itertools.count()
        self._step, self._batch = 0, Batch(None)
        # For each storage, the spans of bytes that hold such values.
        self._origins: weakref.WeakKeyDictionary[Any, dict[tuple[int, int], _Origin]] = (
            weakref.WeakKeyDictionary()
        )
        self._read: list[_Cause] = []  # Of the numbers that this step has taken out of tensors.
        self._in_graph: set[int] = set()  # The origins that have met a weight, as the loss's has.
        self._weights: dict[str, Any] = {
            path: it
            for name, model in modules_in(tracked)
            for path, it in (*model.named_parameters(name), *model.named_buffers(name))
        }

    def begin_step(self, step: int, batch: Batch) -> None:
        self._step, self._batch, self._read = step, batch, []

    def add_batch(self, batch: Batch) -> None:
        self._batch = batch

    def see(self, call: Call) -> None:
        if call.operator == private_api.READ_OF_NUMBER:
            for _, tensor in call.inputs:
                if _is_spoiled(tensor):
                    self._read += self._causes_in(tensor, tensor, call, call.inputs, tensor)
        # An output may be the input of another, so all are traced before any is marked.
        traced = [(it, self._origin_of(call, name, it)) for name, it in call.outputs]
        for tensor, origin in traced:
            self._mark(tensor, origin)
            if origin and call.is_in_graph:
                self._in_graph.add(origin.number)

    def _origin_of(self, call: Call, name: str, output: Any) -> _Origin | None:
        if not _is_spoiled(output):
            return None
        if call.leaves_unwritten:
            return self._new_origin(_UNWRITTEN, call, [], output)
        inputs = _inputs_for(call, name)
        output = _floats(output)
        spoiled = fresh = ~output.isfinite()
        causes = []
        for key, values in inputs:
            if not _is_spoiled(values):
                continue
            if call.is_pointwise and values.dim() <= output.dim():
                here = ~_floats(values).isfinite().to(output.device)
                if not (here & spoiled).any():
                    continue  # As the branch that `where` drops.
                fresh = fresh & ~here
            else:
                fresh = torch.zeros_like(spoiled)
            causes += self._causes_in(call.copied.get(key, values), values, call, inputs, output)
        first = min(causes, key=_Cause.rank, default=None)
        if first and first.is_mask and output.isnan().any():
            fresh = spoiled  # As the softmax of a row that is all masked.
        if fresh.any():
            numbers = (it for _, it in inputs if isinstance(it, float | complex))
            how = _COMPUTED if all(map(cmath.isfinite, numbers)) else _GIVEN
            origin = self._new_origin(how, call, inputs, output)
            causes.append(_Cause.of(origin, output.where(fresh, 0)))
        return min(causes, key=_Cause.rank).origin

    def _causes_in(
        self, tensor: Any, values: Any, call: Call, inputs: Operands, output: Any
    ) -> list[_Cause]:
        """`values` are those that the tensor had before the call."""
        storage, (start, end) = tensor.untyped_storage(), span_of(tensor)
        marks = self._origins.get(storage, {})
        found = [it for span, it in marks.items() if span[0] < end and start < span[1]]
        if not found:
            origin = self._new_origin(_FOUND, call, inputs, output)
            found = [origin._replace(weight=self._weight_in(storage))]
        return [_Cause.of(it, _floats(values)) for it in found]

    def _weight_in(self, storage: Any) -> str:
        for name, weight in self._weights.items():
            values = None if torch.nn.parameter.is_lazy(weight) else dense_values(weight)
            if values is not None and values.untyped_storage() is storage:
                return name
        return ""

    def _new_origin(self, how: int, call: Call, inputs: Operands, output: Any) -> _Origin:
        copies = {name: it.to("cpu", copy=True) for name, it in inputs if torch.is_tensor(it)}
        when = next(self._numbers), self._step, self._batch
        return _Origin(how, *when, call.name, call.place.phase, copies, output.to("cpu", copy=True))

    def _mark(self, tensor: Any, origin: _Origin | None) -> None:
        storage, (start, end) = tensor.untyped_storage(), span_of(tensor)
        marks = self._origins.pop(storage, {})
        if end - start == tensor.numel() * tensor.element_size():  # It has no gaps.
            marks = {span: it for span, it in marks.items() if span[0] < start or span[1] > end}
        marks.pop((start, end), None)
        if origin:
            marks[start, end] = origin
        if marks:
            self._origins[storage] = marks

    def culprit(self) -> Blame | None:
        # The loss is among the numbers that were read, unless that went by way of NumPy.
        alive = (it for marks in list(self._origins.values()) for it in marks.values())
        causes = self._read or [_Cause.of(it, it.output) for it in alive if it.how == _COMPUTED]
        if not causes:
            return None
        in_graph = [it for it in causes if it.origin.number in self._in_graph]
        origin = min(in_graph or causes, key=_Cause.rank).origin
        records = origin.batch.records
        rows = nonfinite_rows(origin.output, len(records)) if origin.phase == "forward" else []
        outputs = {"result": origin.output}
        self._request.show_cause(
            origin.step,
            origin.phase,
            origin.name,
            origin.inputs,
            outputs,
            len(rows) and len(records),
        )
        return Blame("nonfinite", origin.name, _in_words(origin), rows or None, records)


def _in_words(origin: _Origin) -> str:
    kind = "NaN" if origin.output.isnan().any() else "Inf"
    if origin.weight:
        return f"{origin.weight} was not finite before {origin.name} in step {origin.step} read it"
    words = f"the output of {origin.name} in step {origin.step} is the first to hold {kind}"
    if origin.how == _FOUND:
        return f"{words}, which was in its input already"
    return words + (", in memory that was never written" if origin.how == _UNWRITTEN else "")


def _inputs_for(call: Call, output: str) -> Operands:
    """A foreach operator makes each output from the items at the same place of its lists."""
    index = output[output.find("[") :] if output.endswith("]") else ""
    if not index or not private_api.WORKS_ON_LISTS.match(call.operator):
        return call.inputs
    return [(name, it) for name, it in call.inputs if name.endswith(index) or "[" not in name]


def _floats(tensor: Any) -> Any:
    return tensor.float() if tensor.element_size() == 1 else tensor  # 8-bit floats lack isfinite.


def _is_spoiled(value: Any) -> bool:
    if not torch.is_tensor(value) or not (value.is_floating_point() or value.is_complex()):
        return False
    return not _floats(value).isfinite().all()
