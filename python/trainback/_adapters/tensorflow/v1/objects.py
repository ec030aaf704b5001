"""How the objects of a v1 graph are saved: a Session as its variables, and the rest through one.

The variables that the script has not tracked, such as an optimizer's slots, are saved all the same.
"""

import weakref
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.v1 import sessions, variables
from trainback._core import Error
from trainback._interface.state import Accessor, WeightSampler

_SAMPLED_BYTES, _MOST_SAMPLED = 1 << 15, 2
# The names of the variables that accessors have read for the snapshot that is being taken.
_listed: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def is_session(value: Any) -> bool:
    return isinstance(value, private_api.base_session())


def is_structure(value: Any) -> bool:
    """Whether it is a graph, or a part of one that has no value."""
    return isinstance(value, tf.Graph | tf.Operation) or tf.is_symbolic_tensor(value)


def _variables_in(value: Any) -> list[Any]:
    """Those of a v1 graph that it is or owns."""
    try:
        found = value.variables if isinstance(value, tf.Module) else [value]
    except ValueError:  # A model that has yet to be built.
        return []
    return [it for it in found if isinstance(it, tf.Variable) and variables.is_in_graph(it)]


def _session_of(variable: Any) -> Any:
    """The default Session if it is the graph's, or else the newest."""
    candidates = [tf.compat.v1.get_default_session(), *reversed(sessions.open_sessions())]
    found = next((it for it in candidates if it is not None and it.graph is variable.graph), None)
    return found or variables.closed_session_of(variable.graph)


def _capture_session(session: Any) -> dict[str, Any]:
    values = variables.capture(session)
    _listed.setdefault(session, set()).update(values)
    return values


def _read(owner: Any) -> list[Any]:
    own = _variables_in(owner)
    if (session := _session_of(own[0])) is None:
        return [None] * len(own)
    _listed.setdefault(session, set()).update(it.op.name for it in own)
    return variables.read(session, own)


def _assign(owner: Any, values: list[Any]) -> None:
    own = _variables_in(owner)
    if (session := _session_of(own[0])) is not None:  # A Run restores again as its loop begins.
        variables.assign(session, own, values)


def _refuse(value: Any, *_: Any) -> None:
    raise Error("a graph, an op or a symbolic tensor has no value to save; track its Session")


def accessor_for(value: Any) -> Accessor | None:
    if is_session(value):
        return Accessor(_capture_session, variables.restore)
    if is_structure(value):
        return Accessor(_refuse, _refuse)
    if not isinstance(value, tf.Variable | tf.Module) or not _variables_in(value):
        return None
    if isinstance(value, tf.Module):
        return Accessor(_read, _assign)
    return Accessor(lambda it: _read(it)[0], lambda it, saved: _assign(it, [saved]))


def trainable_in(graph: Any) -> list[Any]:
    return list(graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES))


def weight_sampler(session: Any, weights: list[Any]) -> WeightSampler | None:
    """Always the same few: a Session takes a while to prepare for each new list of fetches."""
    sizes = ((it, (it.shape.num_elements() or 0) * it.dtype.size) for it in reversed(weights))
    chosen = [it for it, size in sizes if 0 < size <= _SAMPLED_BYTES][:_MOST_SAMPLED]
    find = weakref.ref(session)

    def sample(_step: int) -> list[Any]:
        values = variables.read(find(), chosen) if find() else ()
        return [it for it in values if it is not None]

    return sample if chosen else None


def capture_unlisted() -> dict[str, Any]:
    saved: dict[str, Any] = {"sessions": [], "passes": []}
    for session, watched in sessions.with_state().items():
        starts, positions = watched.iterators.capture()
        values = variables.capture(session, but=_listed.pop(session, ()))
        saved["sessions"].append({"variables": values, "iterators": starts})
        saved["passes"] += positions
    return saved


def restore_unlisted(saved: Any) -> list[str]:
    live, positions, changes = iter(sessions.with_state().items()), iter(saved["passes"]), []
    for state in saved["sessions"]:
        session, watched = next(live, (None, None))
        if watched is None:
            if state["variables"] or state["iterators"]:
                changes.append("the run had a Session that the script has not made by its loop")
            continue
        variables.restore(session, state["variables"])
        for name, start in state["iterators"].items():
            changes += watched.iterators.restore(name, start, next(positions))
    return changes
