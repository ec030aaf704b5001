"""Sums, and what is made of them."""

import math
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import (
    Tensor,
    apply,
    axes_of,
    in_float32,
    moments,
    result_type,
    squares,
    total,
    wide,
)
from trainback._adapters.torch.portable.pointwise import power
from trainback._adapters.torch.portable.table import operator


def _dropped(kept: Tensor, axes: list[int], keepdim: bool, dtype: Any) -> Tensor:
    if not keepdim:
        kept = kept.view([size for axis, size in enumerate(kept.shape) if axis not in axes])
    return kept if kept.dtype is dtype else kept.to(dtype)


def _count(x: Tensor, axes: list[int]) -> int:
    return math.prod(x.shape[it] for it in axes)


@operator("sum", has_type_of_out=True)
def sum_of(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None and dtype is not x.dtype:
        return torch.sum(x.to(dtype), dim, keepdim)
    axes = axes_of(x, dim)
    if x.is_complex():
        return torch.complex(sum_of(x.real, dim, keepdim), sum_of(x.imag, dim, keepdim))
    return _dropped(total(wide(x), axes), axes, keepdim, x.dtype)


@operator("mean", has_type_of_out=True)
def mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, dtype = axes_of(x, dim), dtype or x.dtype
    return _dropped(total(wide(x.to(dtype)), axes) / _count(x, axes), axes, keepdim, dtype)


@operator("prod", has_type_of_out=True)
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    dtype = dtype or x.dtype
    if dim is None or not axes_of(x, dim):
        x, dim, keepdim = x.reshape(-1), 0, False
    ones = x.new_ones([1 if axis == dim % x.dim() else n for axis, n in enumerate(x.shape)])
    running = torch.cat([ones, x], dim).to(dtype).cumprod(dim)
    return (running.narrow(dim, -1, 1) if keepdim else running.select(dim, -1)).clone(
        memory_format=torch.contiguous_format
    )


def _spread(
    finish: Any, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes, values = axes_of(x, dim), wide(x)
    count = _count(x, axes)
    centre = total(values, axes) / count
    variance = squares(values, axes, centre) / max(
        count - (1 if correction is None else correction), 0
    )
    return _dropped(finish(variance), axes, keepdim, x.dtype), _dropped(
        centre, axes, keepdim, x.dtype
    )


@operator("var_mean")
def var_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return _spread(lambda it: it, *args, **kwargs)


@operator("std_mean")
def std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return _spread(torch.sqrt, *args, **kwargs)


operator("var")(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
operator("std")(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])


@operator("linalg_vector_norm")
def vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    axes, dtype = axes_of(x, dim), dtype or result_type(x)
    values = wide(x.to(dtype))
    if order == 2:
        norm = apply("sqrt", squares(values, axes))
    elif math.isinf(order):
        norm = (torch.amax if order > 0 else torch.amin)(values.abs(), axes, keepdim=True)
    elif order == 0:
        norm = total((values != 0).to(values.dtype), axes)
    else:
        norm = power(total(power(values.abs(), order), axes), 1 / order)
    return _dropped(norm, axes, keepdim, dtype)


@operator("norm")
def norm(
    x: Tensor, p: float | None, dim: Any, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype=dtype)


@operator("dot", "vdot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() != 1 or a.shape != b.shape or a.dtype is not b.dtype:
        raise ValueError("the vectors differ")
    products = moments(wide(b), [0], a=wide(a), first=False, second=True)[1]
    return _dropped(products, [0], False, a.dtype)


@operator("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    values = x.reshape(-1).double()
    if low == high and x.numel():
        low, high = values.min().item(), values.max().item()
    if low == high:
        low, high = low - 1, high + 1
    if not 0 < high - low < math.inf:
        raise ValueError("the range is not finite")
    places = (values[(values >= low) & (values <= high)] - low) * bins / (high - low)
    return torch.bincount(places.long().clamp_(max=bins - 1), minlength=bins).to(x.dtype)


@operator("_cdist_forward")
@in_float32
def distances(a: Tensor, b: Tensor, p: float, _: Any) -> Tensor:
    return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@operator("_cdist_backward")
@in_float32
def distances_backward(dy: Tensor, a: Tensor, b: Tensor, p: float, y: Tensor) -> Tensor:
    differences, y = a.unsqueeze(-2) - b.unsqueeze(-3), y.unsqueeze(-1)
    sizes = differences.abs()
    slopes = sizes == y if math.isinf(p) else (sizes / y) ** (p - 1) * (p != 0)
    terms = differences.sign() * slopes * dy.unsqueeze(-1)
    return terms.masked_fill_(differences == 0, 0).sum(-2)
