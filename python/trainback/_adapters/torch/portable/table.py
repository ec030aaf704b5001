"""The operators that portable mode computes itself, by their names in ATen.

A function serves every overload of its name, and the forms that work in place or have an `out`. It
takes the arguments of the operator's schema, and may return NotImplemented to leave a case to
PyTorch's decomposition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Operator(NamedTuple):
    function: Callable[..., Any]
    takes_out: bool = False  # It can work in place through `out`, which spares a copy.
    takes_integers: bool = False  # Else PyTorch computes what has only integers in and out.
    has_type_of_out: bool = False  # Its `dtype` is by default that of `out`.


OPERATORS: dict[str, Operator] = {}

# These make PyTorch's own kernel exact. Each takes that kernel, then any overload's arguments.
GUARDS: dict[str, Callable[..., Any]] = {}


def operator(*names: str, **traits: bool) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, **traits)))
        return function

    return add


def guard(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        GUARDS.update(dict.fromkeys(names, function))
        return function

    return add
