"""Recognizes and names the values of a script."""

import sys
from typing import Any


def is_a(value: object, module: str, class_name: str) -> bool:
    """Imports nothing: a script that holds such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def type_name(value: object) -> str:
    kind = type(value)
    module = kind.__module__.partition(".")[0]
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__name__}"


def a_type(value: object) -> str:
    """As in "an int" or "a numpy.ndarray"."""
    name = type_name(value)
    return f"an {name}" if name[0] in "aeiouAEIOU" else f"a {name}"


def as_utf8(text: str) -> str:
    """Escapes lone surrogates, which file names may hold and a run cannot store."""
    return text.encode(errors="backslashreplace").decode()


def instance_dict(value: object) -> dict[str, Any]:
    """Its own attributes, past any __getattr__ of the script's."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}
