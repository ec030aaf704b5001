"""Stands between the script and each tf.function that it calls.

A function is rewritten at its first call, and not as it is traced. So it does not matter when or
where it was traced, and what the script exports holds nothing of trainback's. As in TensorFlow, an
op has a counter for each function that Python calls, and for each call within that.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.counters import COUNTERS, State
from trainback._adapters.tensorflow.nodes import without_marks
from trainback._adapters.tensorflow.random_ops import Rewriter, Site, callees_of, is_random
from trainback._adapters.tensorflow.site_bank import SiteBank

Observer = Callable[[Sequence[Any]], None]  # It gets the outputs of each call.
# For the graph of a function, at its first call.
find_observer: Callable[[Any], Observer | None] = lambda graph: None  # noqa: E731

_LARGEST_CONSTANT = 1024  # Bytes. A larger one may be data or weights, and need not repeat.


class _FunctionBank(SiteBank):
    def __init__(self, stem: str, sites: list[Site]) -> None:
        self._handles: dict[str, Any] = {}
        super().__init__(stem, {f"{it.node.op}.{at}": it for at, it in enumerate(sites)})

    def read_variables(self, names: list[str]) -> Sequence[Any]:
        with private_api.eager_mode()(), tf.device("CPU:0"):
            read = functools.partial(tf.raw_ops.ReadVariableOp, dtype=tf.int64)
            return [read(resource=self._handles[it]).numpy() for it in names]

    def write_variables(self, states: dict[str, State]) -> None:
        with private_api.eager_mode()(), tf.device("CPU:0"):
            for name, state in states.items():
                handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[3], shared_name=name)
                tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(state, tf.int64))
                self._handles[name] = handle


class _Called:
    """A function that has been called, and what is called in its place."""

    def __init__(self, context: Any, name: bytes, graph: Any, signature: str) -> None:
        find = functools.cache(context.get_function_def)
        rewriter = Rewriter(find)
        self.name = rewriter.function(name.decode()).encode()
        self.uncovered = rewriter.uncovered
        self.own_functions = [it.signature.name for it in rewriter.functions]
        for function in rewriter.functions:
            context.add_function_def(function)
        self.bank = None
        if rewriter.sites:
            self.bank = _FunctionBank(_lasting_name(name.decode(), signature, find), rewriter.sites)
        self.observer = graph and find_observer(graph)


def _lasting_name(name: str, signature: str, find: Callable[[str], Any]) -> str:
    """The same for the same trace in another process. There its nodes may have other names and
    another order, and read their variables elsewhere, so it goes by the draws and the constants."""
    parts, waiting = [re.sub(r"0x[0-9a-f]+|name=[^,)]*", "", signature).encode()], [name]
    while waiting:
        for node in find(waiting.pop()).node_def:
            if is_random(node):
                parts.append(node.op.encode())
            elif node.op == "Const" and _is_setting(tensor := node.attr["value"].tensor):
                parts.append(tensor.SerializeToString(deterministic=True))
            waiting += [it.name for _, it in callees_of(node)]
    digest = hashlib.sha256(b"".join(sorted(parts)))
    own_name = re.sub(r"^_+(inference_)?|_\d+$", "", name)
    return f"{own_name}.{digest.hexdigest()[:8]}"


def _is_setting(tensor: Any) -> bool:
    is_number = tf.as_dtype(tensor.dtype).is_numeric or tensor.dtype == tf.bool.as_datatype_enum
    return bool(is_number and tensor.ByteSize() <= _LARGEST_CONSTANT)


_called: dict[bytes, _Called] = {}


def install() -> None:
    kind = type(private_api.eager_context()())
    call, remove = private_api.call_function(kind), private_api.remove_function(kind)

    def call_function(context: Any, name: bytes, *args: Any, **kwargs: Any) -> Any:
        if (called := _called.get(name)) is None:
            traced = private_api.calling_function()
            with COUNTERS.lock:
                called = _called[name] = _called.get(name) or _Called(context, name, *traced)
        if called.uncovered:
            COUNTERS.note_uncovered(called.uncovered)
        try:
            outputs = call(context, called.name, *args, **kwargs)
        except tf.errors.OpError as error:
            private_api.error_message.set(error, without_marks(error.message))
            raise
        if called.observer:
            called.observer(outputs or ())
        return outputs

    def remove_function(context: Any, name: bytes, called: dict[bytes, _Called] = _called) -> None:
        gone = called.pop(name, None)
        for it in (name, *(gone.own_functions if gone else ())):
            remove(context, it)

    private_api.call_function.set(kind, call_function)
    private_api.remove_function.set(kind, remove_function)


def start_again() -> None:
    for called in list(_called.values()):
        if called.bank:
            called.bank.write({})
