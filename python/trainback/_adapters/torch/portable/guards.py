"""The operators whose kernels in PyTorch are exact under a condition, which these see to."""

from collections.abc import Callable
from typing import Any

import torch

from trainback._adapters.torch.portable import private_api
from trainback._adapters.torch.portable.kernels import HALVES, Tensor, is_complex, wide
from trainback._adapters.torch.portable.table import guard
from trainback._core import Error

Native = Callable[..., Any]


@guard("abs", "angle", "cumprod", "div", "reciprocal", "sgn")
def if_real(native: Native, *args: Any, **kwargs: Any) -> Any:
    """On complex numbers, these add products, which a compiler may fuse."""
    if is_complex(args[0]) or is_complex(args[-1]):
        raise Error("it has no kernel for complex numbers")
    return native(*args, **kwargs)


@guard("mul")
def multiply(native: Native, a: Any, b: Any, **kwargs: Any) -> Any:
    if not (is_complex(a) and is_complex(b)):
        return native(a, b, **kwargs)
    product = torch.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    return native(a, b, **kwargs).copy_(product)  # PyTorch knows where this form puts it.


@guard("_index_put_impl", "index_copy", "max_unpool2d", "max_unpool3d", "put", "index_reduce")
def on_one_thread(native: Native, *args: Any, **kwargs: Any) -> Any:
    """Where an index comes twice, threads would race."""
    openmp, threads = private_api.openmp(), torch.get_num_threads()
    if threads == 1:
        return native(*args, **kwargs)
    if openmp is None:
        raise Error("this PyTorch has no OpenMP, so it needs torch.set_num_threads(1)")
    openmp.omp_set_num_threads(1)  # Unlike PyTorch's call, it is for this thread alone.
    try:
        return native(*args, **kwargs)
    finally:
        openmp.omp_set_num_threads(threads)


@guard("scatter_add", "scatter_reduce")
def scatter(native: Native, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """On 16 bits, some builds round after each addition, and some at the end."""
    if x.dtype not in HALVES:
        return native(x, *args, **kwargs)
    options = {name: value for name, value in kwargs.items() if name != "out"}
    widened = (torch.scatter_add if len(args) == 3 else torch.scatter_reduce)(
        x.float(), *map(wide, args), **options
    )
    return native(x, *args, **kwargs).copy_(widened)


@guard("index_add")
def index_add(
    native: Native,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: Any = 1,
    **kwargs: Any,
) -> Any:
    scaled = source if alpha == 1 else (source * alpha).to(source.dtype)
    return on_one_thread(native, x, dim, index, scaled, **kwargs)


@guard("sort")
def sort(native: Native, x: Tensor, *, stable: bool | None, **kwargs: Any) -> Any:
    return native(x, stable=True, **kwargs)


@guard("embedding_dense_backward")
def embedding_backward(native: Native, *args: Any) -> Any:
    scales_by_frequency = args[-1]
    return NotImplemented if scales_by_frequency else native(*args)


@guard("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    native: Native, x: Tensor, target: Tensor, weight: Tensor, *args: Any, **kwargs: Any
) -> Any:
    return native(x, target, weight, *args, **kwargs) if weight is None else NotImplemented
