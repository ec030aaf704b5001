"""Finds the first module whose output or gradient is not finite. Its hooks change no bits."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from trainback._adapters.torch import dtensors, private_api
from trainback._adapters.torch.compiler import outside_compiled_code
from trainback._adapters.torch.state import modules_in
from trainback._base.errors import Blame
from trainback._interface.source import Batch
from trainback._sources.batches import leaves, nonfinite_rows


class NonFiniteModuleProbe:
    def __init__(self, tracked: Mapping[str, Any]) -> None:
        self._step = 0
        self._batch = Batch(None)
        self._found: list[tuple[int, str, Blame]] = []  # Step, "output" or "gradient", and where.
        self._harmless: set[str | None] = set()  # Such as a mask, which is always infinite.
        self._spoiled_before = ""
        self._parameters: dict[str, Any] = {}
        for name, model in modules_in(tracked):
            for path, module in model.named_modules(prefix=name):
                self._hook(path, module)

    def _hook(self, path: str, module: Any) -> None:
        where = f"{path} ({type(module).__name__})"
        with contextlib.suppress(RuntimeError):  # TorchScript takes no hooks.
            module.register_forward_hook(outside_compiled_code(self._after_forward, where))
        for name, parameter in module.named_parameters(recurse=False):
            self._parameters[f"{path}.{name}"] = parameter
            if parameter.requires_grad:
                parameter.register_hook(outside_compiled_code(self._check, "gradient", where))

    def _after_forward(self, where: str, module: Any, inputs: Any, output: Any) -> None:
        self._check("output", where, output)
        for _, value in leaves(inputs):
            if torch.is_tensor(value) and value.requires_grad and not value.is_leaf:
                value.register_hook(outside_compiled_code(self._check, "gradient", where))

    def _check(self, what: str, where: str, value: Any) -> None:
        bad = next(filter(None, (_nonfinite_in(leaf) for _, leaf in leaves(value))), None)
        if bad:
            message = f"the {what} of {where} in step {self._step} is the first to hold {bad}"
            records = self._batch.records
            rows = nonfinite_rows(value, len(records)) if what == "output" else []
            blame = Blame("nonfinite", where, message, rows or None, records)
            self._found.append((self._step, what, blame))

    def begin_step(self, step: int, batch: Batch) -> None:
        spoiled = next((name for name, it in self._parameters.items() if _nonfinite_in(it)), "")
        if not spoiled:
            # The last step did no harm, unless its gradients are still to be applied.
            self._harmless |= {it.where for _, what, it in self._found if what == "output"}
            pending = any(_nonfinite_in(it.grad) for it in self._parameters.values())
            self._found = [it for it in self._found if pending and it[1] == "gradient"]
        self._step, self._batch, self._spoiled_before = step, batch, spoiled

    def add_batch(self, batch: Batch) -> None:
        self._batch = batch

    def culprit(self) -> Blame | None:
        found = [
            (step, blame)
            for step, what, blame in self._found
            if what == "gradient" or blame.where not in self._harmless
        ]
        if not self._spoiled_before:
            # Gradients that overflowed earlier were dropped, as a loss scaler does.
            return next((blame for step, blame in found if step == self._step), None)
        if found and found[0][0] < self._step:
            return found[0][1]
        message = f"{self._spoiled_before} was not finite before the step"
        return Blame("nonfinite", found[0][1].where if found else self._spoiled_before, message)


def _nonfinite_in(value: Any) -> str | None:
    if not torch.is_tensor(value) or not (value.is_floating_point() or value.is_complex()):
        return None
    value = (
        private_api.sparse_values(value)() if value.is_sparse else dtensors.local(value).detach()
    )
    if value.isfinite().all():
        return None
    return "NaN" if value.isnan().any() else "Inf"
