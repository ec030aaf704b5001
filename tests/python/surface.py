"""Describes what a module of the package offers, for the tests that pin it."""

import inspect
import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def _call(name, function):
    signature = inspect.signature(function)
    untyped = [it.replace(annotation=it.empty) for it in signature.parameters.values()]
    public = [it for it in untyped if it.name != "self" and not it.name.startswith("_")]
    return f"{name}{inspect.Signature(public)}"


def _members(kind):
    own = {**getattr(kind, "__annotations__", {}), **vars(kind)}
    inherited = {name for base in kind.__bases__ for name in dir(base)}
    for name in sorted(own.keys() - inherited):
        if not name.startswith("_"):
            yield _call(name, own[name]) if inspect.isfunction(own[name]) else name


def surface_of(module):
    """Each name with its arguments, and a class's members after a colon."""
    lines = []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            lines.append(_call(name, value))
        elif inspect.isclass(value):
            is_called = "__init__" in vars(value) and "__dataclass_fields__" not in vars(value)
            made = _call(name, value.__init__).removesuffix("()") if is_called else name
            lines.append(f"{made}: {' '.join(_members(value))}".removesuffix(": "))
        else:
            lines.append(name)
    return lines


def expect_surface(module, expected):
    """Every name is there for good, so one is added here and to the manual together."""
    assert surface_of(module) == expected
    names = re.findall(r"[A-Za-z]\w+", " ".join(expected))
    code = " ".join(re.findall(r"```.*?```|`.*?`", MANUAL.read_text(), re.DOTALL))
    assert set(names) - set(re.findall(r"\w+", code)) == set()
