"""The operators in which each result depends on the inputs at its own position."""

import functools
import math
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import (
    Tensor,
    apply,
    in_float32,
    is_complex,
    result_type,
)
from trainback._adapters.torch.portable.table import operator

_AS_THEY_ARE = """
    acos acosh asin asinh atan atan2 atanh cos cosh digamma erf erfc erfinv exp exp2 expm1 hypot
    lgamma log log10 log1p log2 rsqrt sigmoid sigmoid_backward silu silu_backward sin sinh sqrt tan
    tanh tanh_backward
"""
for _name in _AS_THEY_ARE.split():
    operator(_name, takes_out=True)(functools.partial(apply, _name))


@operator("add", takes_out=True)
def add(a: Any, b: Any, alpha: Any = 1, *, out: Tensor = None) -> Tensor:
    if is_complex(a) or is_complex(b):
        return _add_complex(a, b, alpha, out)
    return apply("fma", b, alpha, a, out=out)


def _add_complex(a: Tensor, b: Any, alpha: Any, out: Tensor) -> Tensor:
    dtype = torch.result_type(a, b)
    a, b = (torch.view_as_real(torch.as_tensor(it, dtype=dtype, device="cpu")) for it in (a, b))
    result = torch.view_as_complex(add(a, b, alpha).contiguous())
    return result if out is None else out.copy_(result)


@operator("sub", takes_out=True)
def sub(a: Any, b: Any, alpha: Any = 1, *, out: Tensor = None) -> Tensor:
    if torch.bool in (getattr(a, "dtype", None), getattr(b, "dtype", None)):
        raise TypeError("a mask cannot be subtracted")
    return add(a, b, -alpha, out=out)


@operator("rsub")
def rsub(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return sub(b, a, alpha)


@operator("addcmul", takes_out=True)
def addcmul(a: Tensor, b: Tensor, c: Tensor, *, value: Any = 1, out: Tensor = None) -> Tensor:
    return apply("add_product", a, b, c, value, out=out)


@operator("addcdiv", takes_out=True)
def addcdiv(a: Tensor, b: Tensor, c: Tensor, *, value: Any = 1, out: Tensor = None) -> Tensor:
    return apply("add_quotient", a, b, c, value, out=out)


operator("lerp", takes_out=True)(functools.partial(apply, "lerp"))

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


@operator("gelu", takes_out=True)
def gelu(x: Tensor, *, approximate: str = "none", out: Tensor = None) -> Tensor:
    return apply(_GELUS[approximate], x, out=out)


@operator("gelu_backward")
def gelu_backward(dy: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return apply(f"{_GELUS[approximate]}_backward", dy, x)


_POWERS = {
    1: lambda x: x.clone(),
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: apply("rsqrt", x),
    -1: lambda x: x.reciprocal(),
    -2: lambda x: (x * x).reciprocal(),
}


@operator("pow")
def power(base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, torch.Tensor) or exponent not in _POWERS:
        return apply("pow", base, exponent)
    return in_float32(_POWERS[exponent])(base.to(result_type(base)))


@operator("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * apply("cos", angle), size * apply("sin", angle))


@operator("arange", has_type_of_out=True)
def arange(start: Any, end: Any, step: Any = 1, *, dtype: Any) -> Tensor:
    if (end - start) * step < 0:
        raise ValueError("the step leads away from the end")
    return _steps(math.ceil((end - start) / step), start, step).to(dtype)


@operator("linspace", takes_integers=True, has_type_of_out=True)
def linspace(start: Any, end: Any, steps: int, *, dtype: Any) -> Tensor:
    if not dtype.is_floating_point:
        start, end = int(start), int(end)
    values = _steps(steps, start, (end - start) / max(steps - 1, 1))
    values[max(steps - 1, 1) :] = end
    return values.to(dtype)


@operator("logspace", takes_integers=True, has_type_of_out=True)
def logspace(start: Any, end: Any, steps: int, base: float = 10, *, dtype: Any) -> Tensor:
    return apply("pow", base, linspace(start, end, steps, dtype=torch.float64)).to(dtype)


def _steps(count: int, start: float, step: float) -> Tensor:
    return apply("fma", torch.arange(count, device="cpu").double(), step, start)
