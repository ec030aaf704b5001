"""The fused optimizers. The plain and the `foreach` forms are made of other operators."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, wide
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops

Tensors = Sequence[Tensor]


def _each(gradients: Tensors, scale: Tensor, found_inf: Tensor, *changed: Tensors) -> Iterator[Any]:
    """Yields each unscaled gradient, then what it changes. 16 bits are worked on in float32."""
    if found_inf is not None and found_inf.item() == 1:
        return
    for at, gradient in enumerate(gradients):
        if scale is not None:
            gradient.div_(scale.item())
        own: list[Tensor] = [it[at] if it else None for it in changed]
        working = [wide(it) for it in own]
        yield wide(gradient), *working
        for tensor, copy in zip(own, working, strict=True):
            if copy is not tensor:
                tensor.copy_(copy)


def _adam(
    decoupled: bool,
    weights: Tensors,
    gradients: Tensors,
    firsts: Tensors,
    seconds: Tensors,
    peaks: Tensors,
    steps: Tensors,
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor = None,
    found_inf: Tensor = None,
) -> None:
    lr, sign = float(lr), -1 if maximize else 1
    decay, keep = (0, 1 - lr * weight_decay) if decoupled else (weight_decay, 1)
    for g, w, m, v, peak, step in _each(
        gradients, grad_scale, found_inf, weights, firsts, seconds, peaks, steps
    ):
        count = step.item()
        rate, correction = lr / (1 - beta1**count), 1 / math.sqrt(1 - beta2**count)
        if w.dtype is torch.float32 and not amsgrad:
            ops.adam(
                g, w, m, v, (sign, decay, keep, rate, 1 - beta1, beta2, 1 - beta2, correction, eps)
            )
            continue
        g = (g * sign).add_(w, alpha=decay)
        m.lerp_(g, 1 - beta1)
        v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
        spread = (torch.maximum(peak, v, out=peak) if amsgrad else v).sqrt() * correction + eps
        w.mul_(keep).addcdiv_(m, spread, value=-rate)


operator("_fused_adam")(functools.partial(_adam, False))
operator("_fused_adamw")(functools.partial(_adam, True))


@operator("_fused_sgd")
def sgd(
    weights: Tensors,
    gradients: Tensors,
    velocities: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor = None,
    found_inf: Tensor = None,
) -> None:
    for g, w, velocity in _each(gradients, grad_scale, found_inf, weights, velocities):
        g = (-g if maximize else g).add(w, alpha=weight_decay)
        if momentum:
            velocity.copy_(
                g if is_first_step else (velocity * momentum).add_(g, alpha=1 - dampening)
            )
            g = g.add_(velocity, alpha=momentum) if nesterov else velocity
        w.add_(g, alpha=-float(lr))


@operator("_fused_adagrad")
def adagrad(
    weights: Tensors,
    gradients: Tensors,
    sums: Tensors,
    steps: Tensors,
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor = None,
    found_inf: Tensor = None,
) -> None:
    for g, w, squares, step in _each(gradients, grad_scale, found_inf, weights, sums, steps):
        g = (-g if maximize else g).add(w, alpha=weight_decay)
        rate = float(lr) / (1 + (step.item() - 1) * lr_decay)
        w.addcdiv_(g, squares.addcmul_(g, g).sqrt() + eps, value=-rate)
