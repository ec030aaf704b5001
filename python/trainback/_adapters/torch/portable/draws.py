"""The random operators.

Each takes one number from its PyTorch generator as the key of a Philox stream. So the generator
stays the whole state, and `get_rng_state`, `fork_rng` and activation checkpoints keep working.
"""

import math
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, apply, result_type, wide
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops


def _key(generator: Any) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def _drawn(kernel: Any, shape: Any, dtype: Any, generator: Any) -> Tensor:
    working = torch.float64 if dtype is torch.float64 else torch.float32
    values = torch.empty(shape, dtype=working, device="cpu")
    kernel(_key(generator), values)
    return values


def _unit(like: Tensor, generator: Any) -> Tensor:
    return _drawn(ops.uniform, like.shape, like.dtype, generator)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("the distribution's parameters are out of range")


@operator("uniform", takes_integers=True)
def uniform(x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Tensor:
    _require(low <= high and x.is_floating_point())
    values = _unit(x, generator)
    values = apply("fma", values, high - low, low, out=values).to(x.dtype)
    return values.masked_fill_(values == high, low)  # Rounding may reach the open end.


@operator("normal", takes_out=True, takes_integers=True)
def normal(*args: Any, generator: Any = None, out: Tensor = None) -> Tensor:
    given = args if out is None else args[1:]
    mean, deviation = list(given) + [0.0, 1.0][len(given) :]
    tensors = [it for it in args if isinstance(it, torch.Tensor)]
    _require(torch.as_tensor(deviation >= 0, device="cpu").all() and tensors[0].is_floating_point())
    dtype = result_type(*tensors)
    values = _drawn(
        ops.normal,
        torch.broadcast_shapes(*(it.shape for it in tensors))
        if len(tensors) > 1
        else tensors[0].shape,
        dtype,
        generator,
    )
    result = apply("fma", values, deviation, mean, out=out)
    return result.to(dtype)


@operator("bernoulli", takes_out=True, takes_integers=True)
def bernoulli(x: Tensor, p: Any = 0.5, *, generator: Any = None, out: Tensor = None) -> Tensor:
    p = x if out is None else p
    if isinstance(p, torch.Tensor):
        _require(((p >= 0) & (p <= 1)).all())
        values = _drawn(ops.uniform, x.shape, p.dtype, generator) < p
    else:
        is_direct = x.dtype is torch.float32 and x.is_contiguous()
        values = x if is_direct else torch.empty(x.shape, dtype=torch.float32, device="cpu")
        ops.bernoulli(_key(generator), p, values)
    return values.to(x.dtype) if out is None else out if values is out else out.copy_(values)


@operator("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return x * mask * (0 if p == 1 else 1 / (1 - p)), mask


@operator("exponential")
def exponential(x: Tensor, rate: float = 1, *, generator: Any = None) -> Tensor:
    _require(rate > 0)
    # Half a step up, so that no draw is zero: samplers divide by it.
    half_step = 2.0**-54 if x.dtype is torch.float64 else 2.0**-25
    unit = _unit(x, generator)
    return apply("log1p", -torch.where(unit == 0, half_step, unit)) / -rate


@operator("log_normal")
def log_normal(
    x: Tensor, mean: float = 1, deviation: float = 2, *, generator: Any = None
) -> Tensor:
    _require(deviation > 0)
    return apply(
        "exp", apply("fma", _drawn(ops.normal, x.shape, x.dtype, generator), deviation, mean)
    )


@operator("cauchy")
def cauchy(x: Tensor, median: float = 0, scale: float = 1, *, generator: Any = None) -> Tensor:
    _require(scale > 0)
    return apply("fma", apply("tan", (_unit(x, generator) - 0.5) * math.pi), scale, median)


@operator("geometric", takes_integers=True)
def geometric(x: Tensor, p: float, *, generator: Any = None) -> Tensor:
    _require(0 < p < 1)
    return exponential(x, -math.log1p(-p), generator=generator).ceil_().to(x.dtype)


@operator("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    _require(weights.dim() in (1, 2) and count > 0)
    _require((weights.isfinite() & (weights >= 0)).all() and (weights > 0).any(-1).all())
    if not replacement:  # A race of exponential clocks.
        keys = wide(weights) / exponential(weights, generator=generator)
        return keys.argmax(-1, keepdim=True) if count == 1 else keys.topk(count).indices
    running = weights.double().cumsum(-1).contiguous()
    unit = _drawn(ops.uniform, (*weights.shape[:-1], count), torch.float64, generator)
    return torch.searchsorted(running, (1 - unit) * running[..., -1:])


def _gamma(shape: Tensor, generator: Any) -> Tensor:
    """By Marsaglia and Tsang's rejection, in float64."""
    shape = shape.double()
    _require((shape >= 0).all())
    d = torch.where(shape < 1, shape + 1, shape) - 1 / 3
    values = torch.zeros_like(d)
    while (missing := values == 0).any():
        z = _drawn(ops.normal, d.shape, d.dtype, generator)
        v = (1 + z / (9 * d).sqrt()) ** 3
        is_rejected = (v <= 0) | (
            (1 - _unit(d, generator)).log() >= z * z / 2 + d * (1 - v + v.log())
        )
        values = torch.where(missing & ~is_rejected, d * v, values)
    return torch.where(shape < 1, values * (1 - _unit(d, generator)) ** (1 / shape), values)


@operator("_standard_gamma")
def standard_gamma(shape: Tensor, generator: Any = None) -> Tensor:
    return _gamma(shape, generator).to(shape.dtype).clamp_(min=torch.finfo(shape.dtype).tiny)


@operator("_sample_dirichlet")
def dirichlet(shape: Tensor, generator: Any = None) -> Tensor:
    values, limits = (
        _gamma(shape, generator).clamp_(min=torch.finfo(torch.float64).tiny),
        torch.finfo(shape.dtype),
    )
    return (
        (values / values.sum(-1, keepdim=True))
        .to(shape.dtype)
        .clamp_(limits.tiny, 1 - limits.eps / 2)
    )
