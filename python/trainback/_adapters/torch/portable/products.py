"""Matrix products."""

from typing import Any

from trainback._adapters.torch.portable.kernels import HALVES, Tensor, apply
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops


def _product(rank: int, a: Tensor, b: Tensor, bias: Tensor = None) -> Tensor:
    """In float32 if the factors have 16 bits."""
    if a.dtype in HALVES and b.dtype is a.dtype:
        a, b = a.float(), b.float()
    sizes = a.shape
    if len(sizes) != rank:
        raise ValueError(f"a factor must have {rank} dimensions")
    result = a.new_empty((*sizes[:-1], b.shape[-1]))
    ops.matmul(a, b, bias, result)
    return result


def _rounded(result: Tensor, like: Tensor) -> Tensor:
    return result if result.dtype is like.dtype else result.to(like.dtype)


def _added(x: Tensor, product: Tensor, like: Tensor, beta: Any, alpha: Any) -> Tensor:
    if x.dtype is not like.dtype:
        raise TypeError("the types differ")
    x = x.expand(product.shape).to(product.dtype)
    if beta == 0:  # Then a NaN in x has no effect.
        return _rounded(product * alpha, like)
    return _rounded(apply("fma", product, alpha, x if beta == 1 else x * beta, out=product), like)


@operator("mm")
def mm(a: Tensor, b: Tensor) -> Tensor:
    return _rounded(_product(2, a, b), a)


@operator("bmm")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    return _rounded(_product(3, a, b), a)


@operator("addmm")
def addmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if (
        beta == alpha == 1
        and x.stride() == (1,)
        and x.shape[0] == b.shape[1]
        and x.dtype not in HALVES
    ):
        return _product(2, a, b, x)
    return _added(x, _product(2, a, b), a, beta, alpha)


@operator("baddbmm")
def baddbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, _product(3, a, b), a, beta, alpha)


@operator("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, _product(3, a, b).sum(0), a, beta, alpha)


@operator("addmv")
def addmv(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, _product(2, a, b.unsqueeze(1)).squeeze(1), a, beta, alpha)
