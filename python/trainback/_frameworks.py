"""Recognizes a framework's objects without importing it: a script that holds one has done that."""

import sys
from typing import Any


def loaded(name: str) -> Any:
    """The module if the script has imported it, or else None."""
    return sys.modules.get(name)


def is_a(value: object, module: str, *class_names: str) -> bool:
    """A name may be dotted, and one that this version of the framework lacks matches nothing."""
    framework = sys.modules.get(module)
    return framework is not None and any(
        isinstance(value, _class(framework, it)) for it in class_names
    )


def _class(owner: Any, dotted_name: str) -> Any:
    for name in dotted_name.split("."):
        owner = getattr(owner, name, ())
    return owner


def rank_and_size() -> tuple[int, int]:
    """This process's place in torch.distributed's default group, which is (0, 1) without one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def type_name(value: object) -> str:
    kind = type(value)
    module = kind.__module__.partition(".")[0]
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__name__}"


def a_type(value: object) -> str:
    """As in "an int" or "a torch.Tensor"."""
    name = type_name(value)
    return f"an {name}" if name[0] in "aeiouAEIOU" else f"a {name}"
