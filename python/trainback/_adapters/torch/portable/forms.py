"""An operator's other forms, which work in place or fill `out`, from the one that returns."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from trainback._adapters.torch.portable import private_api
from trainback._adapters.torch.portable.table import Operator
from trainback._core import Error

_decomposing = threading.local()


def base_name(name: str) -> str:
    """Gives add for aten::add_.Tensor. Another namespace stays a part of the name."""
    base = name.removeprefix("aten::").partition(".")[0]
    return base if base.endswith("__") else base.removesuffix("_")


def in_form_of(name: str, operator: Operator) -> Callable[..., Any]:
    """The operator's function, as the overload of that name calls it."""
    function = operator.function
    outputs = private_api.output_names(private_api.overload_named(name))

    def in_place(target: Any, *args: Any, **kwargs: Any) -> Any:
        if operator.takes_out:
            return function(target, *args, out=target, **kwargs)
        result = function(target, *args, **kwargs)
        return result if result is None or result is NotImplemented else _store(result, target)

    def into_outputs(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(it) for it in outputs]
        if operator.has_type_of_out:
            kwargs["dtype"] = kwargs.get("dtype") or targets[0].dtype
        results = function(*args, **kwargs)
        if results is NotImplemented:
            return results
        pairs = zip([results] if len(targets) == 1 else results, targets, strict=True)
        stored = [
            _store(it, to if to.shape == it.shape else to.resize_(it.shape)) for it, to in pairs
        ]
        return stored[0] if len(stored) == 1 else tuple(stored)

    is_in_place = name.partition(".")[0].endswith("_")
    return in_place if is_in_place else into_outputs if outputs else function


def _store(result: Any, target: Any) -> Any:
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        raise Error("the result does not fit its output")
    return target if result is target else target.copy_(result)


@functools.cache
def decomposition_of(name: str) -> Callable[..., Any]:
    """PyTorch's own, from other operators. It gives NotImplemented if there is none.

    Only that of the form which returns is used: some of the others lose a 16-bit result.
    """
    found = private_api.decompositions().get(private_api.functional_form(name, base_name(name)))

    def decomposed(*args: Any, **kwargs: Any) -> Any:
        under_way = vars(_decomposing).setdefault("names", set())
        if found is None or name in under_way:  # Some lead back to their own operator.
            return NotImplemented
        under_way.add(name)
        try:
            return found(*args, **kwargs)
        finally:
            under_way.discard(name)

    return in_form_of(name, Operator(decomposed))
