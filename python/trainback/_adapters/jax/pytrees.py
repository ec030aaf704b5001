"""The registered nodes of pytrees, one level at a time."""

from typing import Any

import jax

from trainback._core import Error


def is_node(value: Any) -> bool:
    is_container = value is None or isinstance(value, dict | list | tuple)
    return not is_container and not jax.tree_util.all_leaves([value])


def _one_level(node: Any) -> tuple[dict[str, Any], Any]:
    children, structure = jax.tree_util.tree_flatten_with_path(node, lambda it: it is not node)
    branches: dict[str, Any] = {}
    for (key,), child in children:
        name = str(
            next((getattr(key, it) for it in ("name", "key", "idx") if hasattr(key, it)), key)
        )
        while name in branches:
            name += "'"
        branches[name] = child
    return branches, structure


def branches_of(value: Any) -> dict[str, Any] | None:
    return _one_level(value)[0] if is_node(value) else None


def with_branches(node: Any, branches: dict[str, Any]) -> Any:
    own, structure = _one_level(node)
    if own.keys() != branches.keys():
        raise Error(f"it has {', '.join(branches)} in the snapshot, and {', '.join(own)} here")
    return structure.unflatten([branches[it] for it in own])
