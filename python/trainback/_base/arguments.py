"""Checks what a script passes to the public calls."""

import math
import numbers
import operator
from typing import Any

from trainback import _core
from trainback._base.values import a_type
from trainback._core import Error

_ANY_COUNT = 2**62


def whole_number(name: str, value: Any, least: int = 0, below: int = _ANY_COUNT) -> int:
    try:
        if least <= (number := operator.index(value)) < below:
            return number
    except TypeError:
        pass
    span = f"from {least}" if below == _ANY_COUNT else f"from {least} to {below - 1}"
    raise Error(f"{name} must be a whole number {span}, and is {value!r}")


def logged_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        # Reading one number is where a device reports the error of an earlier kernel.
        if isinstance(error, RuntimeError) and math.prod(getattr(value, "shape", ())) == 1:
            raise
        raise Error(
            f"cannot log {name}: it is {a_type(value)}, and not one number; log its mean, or each "
            "part under a name of its own"
        ) from None


def accepts_changes(on_change: Any) -> bool:
    if on_change not in ("stop", "accept"):
        raise Error(f'on_change must be "stop" or "accept", and is {on_change!r}')
    return _core.environment_accepts_changes() or bool(on_change == "accept")


def cadence_of(every: Any, seconds: Any, keep: Any, budget: Any) -> _core.Cadence:
    cadence = _core.Cadence()
    if isinstance(budget, str):
        try:
            budget = _core.parse_byte_count(budget)
        except Error as error:
            raise Error(f"budget: {error}") from None
    for name, value in {"every": every, "keep": keep, "budget": budget}.items():
        if value is not None:
            setattr(cadence, name, whole_number(name, value, least=1))
    if seconds is not None:
        if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
            raise Error(f"seconds must be a number above 0, and is {seconds!r}")
        cadence.seconds = float(seconds)
    return cadence
