"""The calls of engine/ops/ that many operators share. Those know float32 and float64 alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from trainback._core import Error, ops

Tensor = Any
HALVES = (torch.bfloat16, torch.float16)

_pointwise = ops.pointwise


def wide(value: Any) -> Any:
    return value.float() if getattr(value, "dtype", None) in HALVES else value


def in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes on 16-bit tensors in float32, and rounds the first result to the first's type."""

    @functools.wraps(function)
    def widened(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        if first.dtype not in HALVES:
            return function(first, *args, **kwargs)
        result = function(
            first.float(), *map(wide, args), **{k: wide(v) for k, v in kwargs.items()}
        )
        if isinstance(result, tuple):
            return (result[0] if result[0] is None else result[0].to(first.dtype), *result[1:])
        return result if result is NotImplemented else result.to(first.dtype)

    return widened


def is_complex(value: Any) -> bool:
    return value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, complex)


def result_type(*values: Any) -> Any:
    """By PyTorch's rule, for an operator whose result is real."""
    tensors = [it for it in values if isinstance(it, torch.Tensor)]
    if any(map(is_complex, values)):
        raise Error("it has no kernel for complex numbers")
    floating = [it for it in tensors if it.is_floating_point()]
    types = [it.dtype for it in [it for it in floating if it.dim()] or floating]
    return functools.reduce(torch.promote_types, types) if types else torch.get_default_dtype()


def apply(name: str, *inputs: Any, out: Tensor = None) -> Tensor:
    """A formula or an elementary function of engine/ops/, on tensors and numbers."""
    result = _pointwise(name, inputs, out)
    if result is not None:
        return result
    dtype = result_type(*inputs)
    working = torch.float64 if dtype is torch.float64 else torch.float32
    converted = [it.to(working) if isinstance(it, torch.Tensor) else it for it in inputs]
    if not any(isinstance(it, torch.Tensor) for it in inputs):
        converted[0] = torch.tensor(inputs[0], dtype=working, device="cpu")
    result = _pointwise(name, tuple(converted), None)
    if out is None:
        return result.to(dtype)
    if out.shape != result.shape or not out.is_floating_point():
        raise Error("the result does not fit its output")
    return out.copy_(result)


def row_major(x: Tensor) -> Tensor:
    if x.is_contiguous():
        return x
    result = x.new_empty(x.shape)
    ops.copy(x, result)
    return result


def axes_of(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """In order. As in PyTorch's reductions, none means all."""
    rank = x.dim()
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    count = max(rank, 1)
    axes = sorted({it % count for it in listed if -count <= it < count})
    if len(axes) != len(listed):
        raise Error("the dimensions do not fit the tensor")
    return axes if rank else []


def moments(
    x: Tensor,
    axes: list[int],
    centre: Tensor = None,
    a: Tensor = None,
    first: bool = True,
    second: bool = False,
) -> tuple[Tensor, Tensor]:
    """With d = x - centre, and a = d if none is given: the sums of a and of a * d, as asked for.

    The axes are kept, with a size of 1. Neighbouring ones are summed as one, from the last.
    """
    shape = list(x.shape)
    end = start = axes[-1] + 1 if axes else 0
    while start - 1 in axes:
        start -= 1
    kept = shape[:start] + [1] * (end - start) + shape[end:]
    outer, inner = math.prod(shape[:start]), math.prod(shape[end:])
    three = outer, math.prod(shape[start:end]), inner
    sums = [x.new_empty((outer, inner)) if wanted else None for wanted in (first, second)]
    ops.moments(
        row_major(x).view(three),
        None if centre is None else centre.expand(kept).contiguous().view(outer, inner),
        None if a is None else row_major(a).view(three),
        *sums,
    )
    rest = [it for it in axes if it < start]
    one, other = (
        None if it is None else total(it.view(kept), rest) if rest else it.view(kept) for it in sums
    )
    return one, other


def total(x: Tensor, axes: list[int]) -> Tensor:
    return moments(x, axes)[0]


def squares(x: Tensor, axes: list[int], centre: Tensor = None) -> Tensor:
    return moments(x, axes, centre, first=False, second=True)[1]
