"""Flax's answers to the questions of the Adapter interface. NNX is never imported from here."""

import sys
from typing import Any

from trainback._adapters.flax import private_api
from trainback._base.values import attributes_in, is_a
from trainback._core import Error
from trainback._interface.adapter import Adapter
from trainback._interface.state import Accessor
from trainback._state import functional

_NNX = "flax.nnx"
_MODES = "@modes"


def _is_graph(value: Any) -> bool:
    """Whether it is a module, an optimizer, a metric or a set of random streams."""
    return any(is_a(value, _NNX, it) for it in ("Pytree", "Module"))


def _parts_of(graph: Any) -> tuple[Any, dict[str, Any]]:
    """Its state, and each variable or bare array in that by path."""
    state = (nnx := sys.modules[_NNX]).state(graph)
    return state, {"/".join(map(str, path)): it for path, it in nnx.to_flat_state(state)}


def _modes_of(graph: Any) -> dict[str, tuple[Any, str]]:
    """The flags that train() and eval() set, each with its owner."""
    return {
        "/".join(map(str, (*path, name))): (node, name)
        for path, node in sys.modules[_NNX].iter_graph(graph)
        if _is_graph(node)
        for name in ("deterministic", "use_running_average")
        if type(vars(node).get(name)) is bool
    }


def _contents_of(part: Any) -> Any:
    """Past a variable's hooks."""
    tree = sys.modules["jax"].tree
    leaves = tree.leaves(part)
    return leaves[0] if len(leaves) == 1 else leaves


def _capture(graph: Any) -> dict[str, Any]:
    values = {path: _contents_of(it) for path, it in _parts_of(graph)[1].items()}
    return values | {_MODES: {path: getattr(*it) for path, it in _modes_of(graph).items()}}


def _restore(graph: Any, saved: dict[str, Any]) -> None:
    state, parts = _parts_of(graph)
    if other := sorted(parts.keys() ^ (saved.keys() - {_MODES})):
        raise Error(f"only {'the script' if other[0] in parts else 'the snapshot'} has {other[0]}")
    tree, nnx, flat = sys.modules["jax"].tree, sys.modules[_NNX], []
    for (keys, part), path in zip(nnx.to_flat_state(state), parts, strict=True):
        now, was = (functional.shapes_in(it) for it in (_contents_of(part), saved[path]))
        if now and was and now != was:
            raise Error(f"{path} is {was[0]} in the snapshot, and {now[0]} here")
        flat.append((keys, tree.unflatten(tree.structure(part), tree.leaves(saved[path]))))
    nnx.update(graph, nnx.from_flat_state(flat))
    for path, (node, name) in _modes_of(graph).items():
        setattr(node, name, saved[_MODES].get(path, getattr(node, name)))


class FlaxAdapter(Adapter):
    def accessor_for(self, value: Any) -> Accessor | None:
        return Accessor(_capture, _restore) if _is_graph(value) else None

    def is_tree_node(self, value: Any) -> bool:
        return _is_graph(value)

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        if not _is_graph(value) and not is_a(value, _NNX, "Variable"):
            return None
        found = ((str(k), it) for k, it in attributes_in(value).items())  # A List may have numbers.
        return {name: it for name, it in found if not name.startswith(private_api.BOOKKEEPING)}


ADAPTER = FlaxAdapter()
