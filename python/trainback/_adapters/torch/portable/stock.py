"""Calls the CPU kernels that portable mode has replaced."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from trainback._adapters.torch.portable import private_api

# PyTorch hands these a Python number where their schema has a tensor, and will not take it back so.
_TAKE_NUMBERS = (
    "add",
    "sub",
    "rsub",
    "mul",
    "div",
    "xlogy",
    "special_xlog1py",
    "pow.Tensor_Tensor_out",
)
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def kernel_of(name: str, base_name: str) -> Callable[..., Any]:
    """Ask before the kernel is replaced."""
    kernel = torch.library.get_kernel(name, "CPU")
    call = functools.partial(kernel.call_boxed, private_api.key_set("CPU"))
    takes_numbers = base_name in _TAKE_NUMBERS or name.removeprefix("aten::") in _TAKE_NUMBERS
    return functools.partial(_with_numbers, call) if takes_numbers else call


def _with_numbers(call: Callable[..., Any], a: Any, b: Any, *rest: Any, **options: Any) -> Any:
    if isinstance(a, torch.Tensor):
        if isinstance(b, torch.Tensor):
            return call(a, b, *rest, **options)
        return _with_number(lambda x, n: call(x, n, *rest, **options), a, b, options.get("out"))
    if not isinstance(b, torch.Tensor):
        b = torch.tensor(b, device="cpu")
    return _with_number(lambda x, n: call(n, x, *rest, **options), b, a, options.get("out"))


def _with_number(call: Callable[[Any, Any], Any], tensor: Any, number: Any, out: Any) -> Any:
    """A tensor with no dimensions yields its type as a number does, to a tensor that has some."""
    kind = type(number)
    keeps_type = tensor.is_floating_point() if kind is float else kind is not complex
    dtype = _NUMBER_TYPES[kind] if keeps_type else torch.result_type(tensor, number)
    scalar = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    if tensor.dim() or tensor.dtype is dtype or out is not None:
        return call(tensor, scalar)
    result = call(row := tensor.view(1), scalar)
    return tensor if result is row else result.resize_(())
