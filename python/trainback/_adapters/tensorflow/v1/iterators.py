"""The tf.data iterators of a v1 Session.

Each dataset is taken out of the Session as its iterator begins, and read as any other is. Its
elements are fed in place of the iterator's own. So the position can be saved, and a record named.
"""

import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from trainback import _core
from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.counters import COUNTERS
from trainback._adapters.tensorflow.data.passes import ScriptsPass
from trainback._adapters.tensorflow.v1.reach import Call, Name, ops_reached
from trainback._adapters.tensorflow.v1.shadow_graph import GETS_NEXT, ShadowGraph
from trainback._base.script import script_frames
from trainback._interface.passes import LoaderPass, PassListener
from trainback._sources import anchors

listener: PassListener | None = None

_ITERATORS = ("Iterator", "IteratorV2", "OneShotIterator")
_FROM_HANDLES = ("IteratorFromStringHandle", "IteratorFromStringHandleV2")
_PLAIN_USES = ("MakeIterator", "IteratorToStringHandle", *GETS_NEXT)
_IGNORE_STATE = 1  # As the attribute `external_state_policy`. Random ops count as such state.


class _Pass:
    def __init__(self, start: Any, feeds: dict[Name, Any], reader: LoaderPass) -> None:
        self.start, self.feeds, self.reader = start, feeds, reader
        self.described = {f"{name}:{at}": _described(it) for (name, at), it in feeds.items()}


class Iterators:
    def __init__(
        self, graph: Any, shadow: ShadowGraph | None, run: weakref.WeakMethod[Any]
    ) -> None:
        self._graph, self._shadow, self._run = graph, shadow, run
        self._passes: dict[str, _Pass] = {}  # By the iterator's op.
        self._begun: set[str] = set()  # The ops that have begun one.
        self._own_nodes: dict[tuple[str, str], str] = {}
        self._by_handle: dict[bytes, Any] = {}

    def sort_out(self, ops: list[Any], obstacle: str) -> tuple[list[Any], list[Any], list[str]]:
        """The ops that read an iterator, those that begin one, and what cannot be followed."""
        reads, starts, lost = [], [], []
        for op in ops:
            if op.type == "MakeIterator":
                starts += [] if obstacle or _obstacle_in(op.inputs[1].op) else [op]
            elif op.type.startswith("IteratorGetNext"):
                if reason := obstacle or _obstacle_in(op.inputs[0].op):
                    lost.append(_lost(op, reason))
                else:
                    reads.append(op)
        return reads, starts, lost

    def _node(self, op: str, given: str, **attributes: Any) -> str:
        assert self._shadow
        if (op, given) not in self._own_nodes:
            self._own_nodes[op, given] = self._shadow.add(
                op, [given] if given else [], **attributes
            )
        return self._own_nodes[op, given]

    def _graph_of(self, start: Any) -> Name:
        """The tensor that is its dataset, serialized."""
        if start.type == "MakeIterator":
            dataset = start.inputs[0].name
        else:
            dataset = self._node(start.get_attr("dataset_factory").name, "")
        return self._node("DatasetToGraphV2", dataset, external_state_policy=_IGNORE_STATE), 0

    def start(
        self, starts: list[Any], feeds: dict[Name, Any], run_with: Callable[[list[Name]], Any]
    ) -> Any:
        """`run_with` does the script's run, and fetches these too. Gives the script's results."""
        if not starts:
            return run_with([])
        for op in starts:
            self._passes.pop(_iterator_begun_by(op).name, None)
            self._begun.add(op.name)
        try:
            results = run_with([*map(self._graph_of, starts)])
        except (tf.errors.UnimplementedError, tf.errors.FailedPreconditionError):
            return run_with([])  # A stage cannot be serialized, so the Session reads it itself.
        for op, graph in zip(starts, results[-len(starts) :], strict=True):
            reached = ops_reached(self._graph, Call(tuple(feeds), (), (op.name,)))
            if not any(map(_hands_on_variable, reached)):
                used = {(it.op.name, it.value_index) for each in reached for it in each.inputs}
                given = {name: it for name, it in feeds.items() if name in used}
                iterator = _iterator_begun_by(op)
                self._passes[iterator.name] = _Pass(op, given, _reader_of(graph, iterator))
        return results[: -len(starts)]

    def _begin(self, start: Any, feeds: dict[Name, Any]) -> None:
        run = self._run()
        assert run
        self.start([start], feeds, lambda more: run(feeds, more, []) if more else [])

    def read(self, reads: list[Any], feeds: dict[Name, Any]) -> dict[Name, Any]:
        """The next element of each, to be fed."""
        elements = {}
        for op in reads:
            iterator = self._iterator_of(op, feeds)
            if iterator and iterator.type == "OneShotIterator" and iterator.name not in self._begun:
                self._begin(iterator, {})
            if not iterator or (current := self._passes.get(iterator.name)) is None:
                COUNTERS.note_uncovered(
                    [_lost(op, "its dataset cannot be read outside the Session")]
                )
                continue
            assert self._shadow
            for at, part in enumerate(_next_of(current, op)):
                elements[self._shadow.inlets[op.name], at] = part
        return elements

    def _iterator_of(self, read: Any, feeds: dict[Name, Any]) -> Any:
        if (source := read.inputs[0].op).type in _ITERATORS:
            return source
        run, given = self._run(), (source.inputs[0].op.name, source.inputs[0].value_index)
        assert run
        handle = np.asarray(feeds[given] if given in feeds else run(feeds, [given], [])[0]).item()
        handle = handle.encode() if isinstance(handle, str) else handle
        if handle not in self._by_handle:
            for op in (it for it in self._graph.get_operations() if it.type in _ITERATORS):
                node = self._node("IteratorToStringHandle", op.outputs[0].name)
                self._by_handle[np.asarray(run({}, [(node, 0)], [])[0]).item()] = op
        return self._by_handle.get(handle)

    def close(self) -> None:
        self._passes = {}

    def capture(self) -> tuple[dict[str, Any], list[Any]]:
        """How each has begun, and its position."""
        passes = self._passes
        starts = {name: {"op": it.start.name, "feeds": it.described} for name, it in passes.items()}
        with private_api.eager_mode()():
            return starts, [anchors.position_of_pass(it.reader) for it in passes.values()]

    def names(self) -> set[str]:
        return {it.name for it in self._graph.get_operations() if it.type in _ITERATORS}

    def restore(self, name: str, saved: Any, position: Any) -> list[str]:
        if name not in self.names():
            return [f"the script's graph has no iterator {name} by its loop"]
        start = self._graph.get_operation_by_name(saved["op"])
        if self._shadow is None or start.type not in ("MakeIterator", "OneShotIterator"):
            return [f"the iterator {name} is no longer begun by {start.name}"]
        feeds = {}
        for key, described in saved["feeds"].items():
            tensor = self._graph.get_tensor_by_name(key)
            earlier = [it for each in self._passes.values() for it in each.feeds.values()]
            if (value := _found_again(described, tensor.dtype, earlier)) is None:
                return [f"the iterator {name} was fed a value for {key} that the script lacks now"]
            feeds[tensor.op.name, tensor.value_index] = value
        self._begin(start, feeds)
        with private_api.eager_mode()():
            return anchors.resume_pass(self._passes[name].reader, position)


def _iterator_begun_by(start: Any) -> Any:
    return start.inputs[1].op if start.type == "MakeIterator" else start


def _reader_of(graph: Any, iterator: Any) -> LoaderPass:
    shapes, types = (iterator.get_attr(it) for it in ("output_shapes", "output_types"))
    specs = tuple(map(tf.TensorSpec, map(tf.TensorShape, shapes), types))
    with private_api.eager_mode()():
        variant = tf.raw_ops.DatasetFromGraph(graph_def=np.asarray(graph, object).item())
        return ScriptsPass(tf.data.experimental.from_variant(variant, specs))


def _hands_on_variable(op: Any) -> bool:
    """A dataset that is taken out would have a copy of it, which nothing changes."""
    return "Dataset" in op.type and any(it.op.type == "VarHandleOp" for it in op.inputs)


def _obstacle_in(iterator: Any) -> str:
    if iterator.type not in (*_ITERATORS, *_FROM_HANDLES):
        return f"it comes from a {iterator.type}"
    for use in iterator.outputs[0].consumers():
        if use.type not in _PLAIN_USES or not use.graph.is_fetchable(use):
            return f"{use.name} uses it within a loop, a branch or a Saver"
    is_dense = {tf.variant, tf.resource}.isdisjoint(iterator.get_attr("output_types"))
    return "" if is_dense else "its elements are not dense"


def _lost(read: Any, reason: str) -> str:
    return f"no snapshot can hold the position of the iterator that {read.name} reads: {reason}"


def _next_of(current: _Pass, op: Any) -> list[Any]:
    try:
        with private_api.eager_mode()():
            reader = current.reader
            element = listener.next_batch(reader) if listener else reader.read().value
    except StopIteration:
        message = f"End of sequence\n\t [[{{{{node {op.name}}}}}]]"
        raise tf.errors.OutOfRangeError(None, None, message) from None
    parts = zip(tf.nest.flatten(element), op.outputs, strict=True)
    return [np.asarray(it, output.dtype.as_numpy_dtype) for it, output in parts]


# What an initializer is fed may be the data itself, which no snapshot is to hold.


def _described(value: Any) -> Any:
    if value.dtype.kind not in "OSU":
        return value if value.ndim == 0 else {"hash": _hash_of(value)}
    texts = [os.fsencode(it) for it in value.flat]
    if all(b"\0" not in it and os.path.exists(it) for it in texts):
        return {"paths": texts, "shape": list(value.shape)}
    return {"hash": _hash_of(value)}


def _hash_of(value: Any) -> int:
    is_text = value.dtype.kind in "OSU"
    data = (
        repr([*map(os.fsencode, value.flat)]).encode() if is_text else np.ascontiguousarray(value)
    )
    return _core.mix(_core.hash_bytes(data), *value.shape)


def _found_again(described: Any, dtype: Any, earlier: list[Any]) -> Any:
    if not isinstance(described, dict):
        return np.asarray(described, dtype.as_numpy_dtype)
    if "paths" in described:
        return np.array(described["paths"], object).reshape(described["shape"])
    for candidate in (*earlier, *_arrays_of_script()):
        try:
            if _hash_of(value := np.asarray(candidate, dtype.as_numpy_dtype)) == described["hash"]:
                return value
        except (TypeError, ValueError, OverflowError):
            continue
    return None


def _arrays_of_script() -> Iterator[Any]:
    for frame in script_frames():
        for value in {**frame.f_globals, **frame.f_locals}.values():
            inner = value.values() if type(value) is dict else value if type(value) is tuple else ()
            yield from (it for it in (value, *inner) if isinstance(it, np.ndarray | list))
