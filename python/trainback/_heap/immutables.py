"""Values of the standard library that are made anew from a few plain ones."""

import datetime
import decimal
import enum
import fractions
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

_WAYS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    range: (lambda it: [it.start, it.stop, it.step], lambda it: range(*it)),
    slice: (lambda it: [it.start, it.stop, it.step], lambda it: slice(*it)),
    pathlib.PosixPath: (str, pathlib.PosixPath),
    decimal.Decimal: (str, decimal.Decimal),
    fractions.Fraction: (fractions.Fraction.as_integer_ratio, lambda it: fractions.Fraction(*it)),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.timedelta: (
        lambda it: [it.days, it.seconds, it.microseconds],
        lambda it: datetime.timedelta(*it),
    ),
    np.dtype: (lambda it: it.str, lambda it: np.dtype(str(it))),
}


def covers(kind: type) -> bool:
    return issubclass(kind, enum.Enum | np.dtype) or kind in _WAYS


def take_apart(value: Any) -> tuple[str, Any]:
    """For all but the member of an Enum."""
    kind = np.dtype if isinstance(value, np.dtype) else type(value)
    return kind.__name__, _WAYS[kind][0](value)


def put_together(name: str, parts: Any) -> Any:
    return {kind.__name__: it for kind, it in _WAYS.items()}[name][1](parts)
