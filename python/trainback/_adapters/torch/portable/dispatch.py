"""Replaces each of PyTorch's CPU kernels that is not known to be exact.

An operator that has no kernel for a device is made of other operators, and needs none here. Ours
computes the result itself, or by PyTorch's decomposition, or else refuses.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from trainback._adapters.torch.portable import exact, private_api, stock
from trainback._adapters.torch.portable.forms import base_name, decomposition_of, in_form_of
from trainback._adapters.torch.portable.table import GUARDS, OPERATORS
from trainback._base.script import script_frames
from trainback._core import Error, ops

_OTHER_KEYS = ("SparseCPU", "SparseCsrCPU", "QuantizedCPU", "MkldnnCPU", "NestedTensorCPU")

# These would choose between kernels by the processor.
_WITHOUT_KERNEL = ("convolution", "convolution_backward", "_convolution", "_convolution.deprecated")

_libraries: dict[str, Any] = {}  # By namespace. A library's kernels last as long as it does.
_seen: set[str] = set()


def is_installed() -> bool:
    return bool(_libraries)


def install() -> None:
    _replace_new_kernels()
    # An extension such as torchvision brings its kernels later, and is called through a namespace.
    namespace = private_api.namespace_class()
    look_up = namespace.__getattr__

    def look_up_and_replace(self: Any, name: str) -> Any:
        found = look_up(self, name)
        if self.name != "aten" and is_installed():
            _replace_new_kernels()
        return found

    namespace.__getattr__ = look_up_and_replace


def _replace_new_kernels() -> None:
    new = set(private_api.operator_names()()) - _seen
    _seen.update(new)
    has_kernel = private_api.has_kernel()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of each kernel that is replaced.
        for name in sorted(new):
            for key in ("CPU", *_OTHER_KEYS):
                is_ours = key == "CPU" and name.partition("::")[2] in _WITHOUT_KERNEL
                if (is_ours or has_kernel(name, key)) and not _is_exact(name, key):
                    namespace, _, own_name = name.partition("::")
                    if namespace not in _libraries:
                        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
                    _libraries[namespace].impl(own_name, _kernel_for(name, key), key)


def _is_exact(name: str, key: str) -> bool:
    listed = exact.DENSE if key == "CPU" else exact.OTHER_LAYOUTS
    return base_name(name) in listed or name.partition("::")[0] in exact.NAMESPACES


def _kernel_for(name: str, key: str) -> Callable[..., Any]:
    if key != "CPU" or not name.startswith("aten::"):
        return functools.partial(_refuse, name, key)
    native = stock.kernel_of(name, base_name(name))
    compute: Callable[..., Any]
    if guard := GUARDS.get(base_name(name)):
        compute, takes_integers = functools.partial(guard, native), True
    else:
        operator = OPERATORS.get(base_name(name))
        compute = in_form_of(name, operator) if operator else lambda *_, **__: NotImplemented
        takes_integers = operator is not None and operator.takes_integers
    is_autocast_on, float32 = torch.is_autocast_enabled, torch.float32

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if is_autocast_on("cpu"):  # It has had its say, and must not reach what a kernel calls.
            with private_api.without_autocast()():
                return kernel(*args, **kwargs)
        may_be_integers = not takes_integers and getattr(args[0], "dtype", None) is not float32
        if may_be_integers and _has_only_integers((args, kwargs)):
            result = native(*args, **kwargs)
            if _has_only_integers(result):
                return result
        try:
            result = compute(*args, **kwargs)
            if result is NotImplemented:
                result = decomposition_of(name)(*args, **kwargs)
            if result is not NotImplemented:
                return result
            cause = None
        except Refusal as refusal:  # The script knows this operator, and not those within it.
            raise _refusal(name, key, (args, kwargs), None) from refusal
        except Exception as error:
            cause = error
        if cause is not None:
            with contextlib.suppress(Refusal):
                native(*args, **kwargs)  # If the call is wrong, the script gets PyTorch's error.
        raise _refusal(name, key, (args, kwargs), cause) from cause

    return _with_short_cut(kernel, *_SHORT_CUTS[name]) if name in _SHORT_CUTS else kernel


# These are called most often. Each has its formula, and whether it works in place.
_SHORT_CUTS = {
    "aten::mul.Tensor": ("multiply", False),
    "aten::mul_.Tensor": ("multiply", True),
    "aten::div.Tensor": ("divide", False),
    "aten::div_.Tensor": ("divide", True),
}


def _with_short_cut(kernel: Callable[..., Any], formula: str, in_place: bool) -> Callable[..., Any]:
    """A formula gives PyTorch's bits here, sooner than its kernel can be called from Python."""

    def try_formula(a: Any, b: Any) -> Any:
        try:
            result = ops.pointwise(formula, (a, b), a if in_place else None)
        except Exception:
            result = None
        return kernel(a, b) if result is None else result

    return try_formula


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _has_only_integers(value: Any) -> bool:
    return not any(it.is_floating_point() or it.is_complex() for it in _tensors_in(value))


def _refuse(name: str, key: str, *args: Any, **kwargs: Any) -> None:
    raise _refusal(name, key, (args, kwargs), None)


class Refusal(Error):
    """An operator whose bits may follow the processor."""

    __module__ = "trainback"


def _refusal(name: str, key: str, arguments: Any, cause: Exception | None) -> Error:
    types = sorted({str(it.dtype).removeprefix("torch.") for it in _tensors_in(arguments)})
    kinds = ([] if key == "CPU" else [key.removesuffix("CPU").lower()]) + [" and ".join(types)]
    place = ""
    for frame in script_frames()[:1]:
        place = f", at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
    reason = f" ({cause})" if cause else ""
    return Refusal(
        f"{name.partition('.')[0]} on {' '.join(kinds)} tensors is not portable{place}{reason}. "
        "Its bits may depend on the processor: use another operator, or train without portable mode"
    )
