"""Tells `trainback record` of the script's backward passes and of its optimizers' steps."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from trainback._adapters.torch import backward, devices
from trainback._adapters.torch.dtensors import local
from trainback._adapters.torch.state import modules_in
from trainback._adapters.torch.weights import WeightViews
from trainback._interface.adapter import UpdateListener


def watch(listener: UpdateListener) -> None:
    views: weakref.WeakKeyDictionary[Any, tuple[int, WeightViews]] = weakref.WeakKeyDictionary()

    def before_backward(tensors: Any) -> None:
        is_loss = isinstance(tensors, torch.Tensor) and tensors.numel() == 1
        has_value = is_loss and not tensors.is_complex() and not devices.is_capturing()
        listener.backward(tensors.detach() if has_value else None)

    def after_step(optimizer: Any, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if devices.is_capturing():
            listener.captures_update()
            return
        groups = optimizer.param_groups
        count = sum(len(it["params"]) for it in groups)
        known = views.get(optimizer)
        if known is None or known[0] != count:
            weights = WeightViews([it for group in groups for it in group["params"]])
            known = views[optimizer] = count, weights
        listener.update(known[1])

    backward.listen(before_backward)
    register_optimizer_step_post_hook(after_step)


def is_spoiled(tracked: Mapping[str, Any]) -> bool:
    weights = [it for _, module in modules_in(tracked) for it in module.parameters()]
    weights += [it for it in tracked.values() if isinstance(it, torch.Tensor)]
    # A loss scaler drops the gradients that are not finite.
    if not any(isinstance(it, torch.amp.GradScaler) and it.is_enabled() for it in tracked.values()):
        weights += [it.grad for it in weights if it.grad is not None]
    return any(local(it).isnan().any() for it in weights if it.layout == torch.strided)
