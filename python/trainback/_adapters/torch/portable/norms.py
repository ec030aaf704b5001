"""Softmax, and the layers that normalize."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import (
    Tensor,
    apply,
    in_float32,
    moments,
    row_major,
    squares,
    total,
    wide,
)
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops


def _along(kernel: Any, dim: int, logarithm: bool, *tensors: Tensor) -> Tensor:
    first = tensors[0]
    if first.dtype is torch.float64:
        return NotImplemented
    is_last = dim in (-1, max(first.dim() - 1, 0))
    rows = [row_major(it if is_last else it.transpose(dim, -1)) for it in tensors]
    result = torch.empty_like(rows[0])
    kernel(*rows, logarithm, result)
    return result if is_last else row_major(result.transpose(dim, -1))


@operator("_softmax")
@in_float32
def softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    return _along(ops.softmax, dim, False, x)


@operator("_log_softmax")
@in_float32
def log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    return _along(ops.softmax, dim, True, x)


@operator("_softmax_backward_data")
@in_float32
def softmax_backward(dy: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    return _along(ops.softmax_backward, dim, False, y, dy)


@operator("_log_softmax_backward_data")
@in_float32
def log_softmax_backward(dy: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    return _along(ops.softmax_backward, dim, True, y, dy)


def _wanted(mask: Sequence[bool], *gradients: Tensor) -> tuple[Tensor, ...]:
    return tuple(it if wanted else None for it, wanted in zip(gradients, mask, strict=True))


def _as_rows(x: Tensor, shape: Sequence[int]) -> Tensor:
    if not shape or list(x.shape[-len(shape) :]) != list(shape):
        raise ValueError("the input does not end in the normalized shape")
    return row_major(x).view(math.prod(x.shape[: -len(shape)]), math.prod(shape))


def _as_row(parameter: Tensor, shape: Sequence[int], like: Tensor, otherwise: float) -> Tensor:
    if parameter is None:
        return like.new_full((math.prod(shape),), otherwise)
    return _as_rows(wide(parameter), shape).view(math.prod(shape))


@operator("native_layer_norm")
@in_float32
def layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> Any:
    if x.dtype is torch.float64:
        return NotImplemented
    rows = _as_rows(x, shape)
    y, mean, inverse = torch.empty_like(rows), x.new_zeros(len(rows)), x.new_zeros(len(rows))
    ops.layer_norm(
        rows, _as_row(weight, shape, x, 1), mean, inverse, _as_row(bias, shape, x, 0), eps, y
    )
    kept = [*x.shape[: -len(shape)], *[1] * len(shape)]
    return y.view(x.shape), mean.view(kept), inverse.view(kept)


@operator("native_layer_norm_backward")
@in_float32
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor,
    _: Tensor,
    mask: Sequence[bool],
) -> Any:
    if x.dtype is torch.float64:
        return NotImplemented
    rows, weight = _as_rows(x, shape), _as_row(weight, shape, x, 1)
    dx, dweight, dbias = torch.empty_like(rows), torch.empty_like(weight), torch.empty_like(weight)
    ops.layer_norm_backward(
        rows, weight, mean.reshape(-1), inverse.reshape(-1), _as_rows(dy, shape), dx, dweight, dbias
    )
    return _wanted(mask, dx.view(x.shape), dweight.view(shape), dbias.view(shape))


def _by_channel(value: Tensor, x: Tensor, otherwise: Any = None) -> Any:
    return otherwise if value is None else wide(value).view(x.shape[1], *[1] * (x.dim() - 2))


def _channel_moments(x: Tensor, centre: Tensor = None, a: Tensor = None, **wanted: bool) -> Any:
    """Summed in the order of x's memory format, which spares a copy."""
    if x.is_contiguous() or not x.movedim(1, -1).is_contiguous():
        found = moments(x, [0, *range(2, x.dim())], centre, a, **wanted)
    else:
        centre, a = (
            None if centre is None else centre.view(-1),
            None if a is None else a.movedim(1, -1),
        )
        found = moments(x.movedim(1, -1), list(range(x.dim() - 1)), centre, a, **wanted)
    return [_by_channel(it, x) for it in found]


@operator("native_batch_norm")
def batch_norm(
    given: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    x = wide(given)
    if training:
        count = x.numel() // x.shape[1]
        mean = _channel_moments(x)[0] / count
        spread = _channel_moments(x, mean, first=False, second=True)[1]
        variance = spread / count
        for running, new in ((running_mean, mean), (running_var, spread / (count - 1))):
            if running is not None:
                apply("lerp", running, new.view(-1), momentum, out=running)
    else:
        mean, variance = _by_channel(running_mean, x), _by_channel(running_var, x)
    inverse = apply("rsqrt", variance + eps)
    y = apply("normalize", x, mean, inverse * _by_channel(weight, x, 1), _by_channel(bias, x, 0))
    saved = (mean.view(-1), inverse.view(-1)) if training else (x.new_empty(0), x.new_empty(0))
    return y.to(given.dtype), *saved


@operator("native_batch_norm_backward")
@in_float32
def batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    inverse: Tensor,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> Any:
    if not training:
        mean, inverse = running_mean, apply("rsqrt", wide(running_var) + eps)
    mean, inverse = _by_channel(mean, x), _by_channel(inverse, x)
    dbias, moment = _channel_moments(x, mean, dy, second=True)
    scale, dweight, count = (
        inverse * _by_channel(weight, x, 1),
        moment * inverse,
        x.numel() // x.shape[1],
    )
    dx = None
    if mask[0] and training:
        share = scale / -count
        dx = apply(
            "normalize_backward", x, mean, dweight * inverse * share, dy, scale, dbias * share
        )
    elif mask[0]:
        dx = dy * scale
    return _wanted(mask, dx, dweight.view(-1), dbias.view(-1))


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return row_major(x).view(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _like(result: Tensor, x: Tensor) -> Tensor:
    result = result.view(x.shape)
    return result if x.is_contiguous() else torch.empty_like(x).copy_(result)


@operator("native_group_norm")
@in_float32
def group_norm(x: Tensor, weight: Tensor, bias: Tensor, *sizes_and_eps: Any) -> Any:
    *_, groups, eps = sizes_and_eps
    grouped = _in_groups(x, groups)
    count, by_channel = math.prod(grouped.shape[2:]), (*grouped.shape[1:3], 1)
    mean = total(grouped, [2, 3]) / count
    inverse = apply("rsqrt", squares(grouped, [2, 3], mean) / count + eps)
    scale = inverse if weight is None else inverse * weight.reshape(by_channel)
    y = apply("normalize", grouped, mean, scale, 0 if bias is None else bias.reshape(by_channel))
    return _like(y, x), mean.view(grouped.shape[:2]), inverse.view(grouped.shape[:2])


@operator("native_group_norm_backward")
@in_float32
def group_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor, *sizes_and_mask: Any
) -> Any:
    *_, groups, mask = sizes_and_mask
    grouped, dy = _in_groups(x, groups), _in_groups(dy, groups)
    mean, inverse = (it.reshape(*grouped.shape[:2], 1, 1) for it in (mean, inverse))
    weight = 1 if weight is None else weight.reshape(*grouped.shape[1:3], 1)
    sums, moment = moments(grouped, [3], mean, dy, second=True)
    share = inverse / -math.prod(grouped.shape[2:])
    slope = total(moment * weight, [2]) * inverse * inverse * share
    shift = total(sums * weight, [2]) * share
    dx = apply("normalize_backward", grouped, mean, slope, dy, inverse * weight, shift)
    return _wanted(
        mask, _like(dx, x), total(moment * inverse, [0]).view(-1), total(sums, [0]).view(-1)
    )


@operator("_weight_norm_interface_backward")
@in_float32
def weight_norm_backward(dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    others = [axis for axis in range(v.dim()) if axis != dim]
    dg = moments(v, others, a=dw, first=False, second=True)[1] / norms
    return (dw - v * (dg / norms)) * (g / norms), dg
