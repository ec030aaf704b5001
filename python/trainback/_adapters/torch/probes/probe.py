"""Shows a replay each module's outputs and gradients. Its hooks change no bits."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from trainback._adapters.torch.dtensors import local
from trainback._adapters.torch.probes.compiler import outside_compiled_code
from trainback._adapters.torch.state import modules_in
from trainback._interface.adapter import ProbeRequest, Tensors
from trainback._sources.batches import leaves


class ModuleProbe:
    def __init__(self, tracked: Mapping[str, Any], request: ProbeRequest) -> None:
        self._wants, self._show = request.wants, request.show
        self._gradients: Tensors = {}  # Of the weights, as they were before any clipping.
        self._arrived: dict[str, Tensors] = {}  # The gradient of each module's output.
        for name, model in modules_in(tracked):
            for path, module in model.named_modules():
                self._hook(name, path, module)

    def _hook(self, name: str, path: str, module: Any) -> None:
        where = f"{name}{path and '.'}{path} ({type(module).__name__})"
        entry = f"{name}{path and '/'}{path}"  # As the state has it.
        own = module.named_parameters(recurse=False)
        weights = {f"{entry}{'.' if path else '/'}{key}": weight for key, weight in own}
        with contextlib.suppress(RuntimeError):  # TorchScript takes no hooks.
            module.register_forward_hook(
                outside_compiled_code(self._forward, where, entry, weights)
            )
        for key, weight in weights.items():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(
                    outside_compiled_code(self._backward, where, key)
                )

    def _forward(
        self, where: str, entry: str, weights: Tensors, _: Any, inputs: Any, output: Any
    ) -> None:
        if not self._wants("forward") or not torch.is_grad_enabled():
            return
        outputs = _named(f"activation/{entry}", output)
        self._show("forward", where, _named(f"input/{entry}", inputs) | weights, outputs)
        for name, tensor in _named(f"gradient/{entry}", output).items():
            if tensor.requires_grad and not tensor.is_leaf:
                tensor.register_hook(outside_compiled_code(self._arrive, where, name))

    def _arrive(self, where: str, name: str, gradient: Any) -> None:
        if gradient is not None and self._wants("backward"):
            self._arrived[where] = {name: gradient}
            self._show("backward", where, self._arrived[where], {})

    def _backward(self, where: str, key: str, weight: Any) -> None:
        if not self._wants("gradients") or weight.grad is None:
            return
        made = {f"gradient/{key}": local(weight.grad).detach().to_dense().clone()}
        self._gradients |= made
        if self._wants("backward"):
            self._show("backward", where, self._arrived.get(where, {}) | {key: weight}, made)

    def end_step(self) -> None:
        if self._gradients and self._wants("gradients"):
            self._show("gradients", "sum of the gradients", {}, self._gradients)
        self._gradients, self._arrived = {}, {}


def _named(name: str, value: Any) -> Tensors:
    tensors = [leaf for _, leaf in leaves(value) if torch.is_tensor(leaf) and not leaf.is_sparse]
    return {f"{name}[{at}]" if at else name: tensor for at, tensor in enumerate(tensors)}
