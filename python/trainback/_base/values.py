"""Recognizes and names the values of a script."""

import functools
import sys
import types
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


def attributes_in(value: object) -> dict[str, Any]:
    """Those in its slots too."""
    found = dict(instance_dict(value))
    for name, slot in _slots_of(type(value)).items():  # type: ignore[arg-type]
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


def set_attribute(owner: object, name: str, value: Any) -> None:
    """Past any __setattr__, such as that of a frozen class."""
    if slot := _slots_of(type(owner)).get(name):  # type: ignore[arg-type]
        slot.__set__(owner, value)
    else:
        held: dict[Any, Any] = instance_dict(owner)
        held[int(name) if str(name).isdecimal() and int(name) in held else name] = value


def copy_attributes(source: object, target: object | None = None) -> Any:
    """Into a new object of the same class, unless one is given. It runs no code of that class."""
    target = object.__new__(type(source)) if target is None else target
    for name, it in attributes_in(source).items():
        set_attribute(target, name, it)
    return target


@functools.lru_cache(maxsize=4096)
def _slots_of(kind: type) -> dict[str, Any]:
    owners = (vars(it) for it in reversed(kind.__mro__) if "__slots__" in vars(it))
    return {
        k: it for each in owners for k, it in each.items() if type(it) is types.MemberDescriptorType
    }


def command_words() -> list[str]:
    """Those that started this process."""
    return [*map(as_utf8, sys.orig_argv)]
