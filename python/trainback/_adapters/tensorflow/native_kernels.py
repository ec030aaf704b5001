"""Random ops that have no stateless twin with the same bits.

Each runs as TensorFlow's own kernel, alone in a Session of its own. To set its counter, a new
kernel draws as much as the old one had.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.counters import State
from trainback._adapters.tensorflow.nodes import op_def_of, output_types, types_of

_MOST_AT_ONCE = 1 << 18


class _Rule(NamedTuple):
    count: Callable[[Sequence[Any]], int]  # How far a call moves the counter, from its outputs.
    inputs_for: Callable[[int], list[Any]] | None = None  # Those of a call that moves it that far.


_BY_CALLS = _Rule(lambda _: 1)
_BY_VALUES = _Rule(lambda outputs: outputs[0].size, lambda count: [[count], 1])
_RULES = {
    "Multinomial": _Rule(
        lambda outputs: len(outputs[0]) * math.ceil(outputs[0].shape[1] / 4),
        lambda count: [[[0]], 4 * count],
    ),
    "RandomPoissonV2": _BY_VALUES,
    "UniformCandidateSampler": _BY_CALLS,
    "LogUniformCandidateSampler": _BY_CALLS,
    "FixedUnigramCandidateSampler": _BY_CALLS,
    "SampleDistortedBoundingBox": _BY_CALLS,
    "SampleDistortedBoundingBoxV2": _BY_CALLS,
}


def covers(op: str) -> bool:
    return op in _RULES


def count_of(op: str, outputs: Sequence[Any]) -> int:
    return _RULES[op].count(outputs)


class NativeKernel:
    def __init__(self, node: Any) -> None:
        self._node, self._rule = node, _RULES[node.op]
        self.input_types = types_of(node, op_def_of(node.op).input_arg)
        self.state: State = (0, 0, 0)
        self._reached: State | None = None  # By the kernel that there is.
        self._run: Callable[..., Any]
        self._lock = threading.Lock()
        self.token = private_api.python_functions().insert(self)  # It holds this weakly.

    def __call__(self, *inputs: Any) -> Any:
        with self._lock:
            count, *seeds = self.state
            if not self._reached or self._reached[0] > count or [*self._reached[1:]] != seeds:
                self._start()
            assert self._reached
            behind, self._reached = count - self._reached[0], None
            while behind:
                make = self._rule.inputs_for
                given = make(min(behind, _MOST_AT_ONCE)) if make else inputs
                behind -= self._rule.count(self._run(*given))
            outputs = self._run(*inputs)
            self.state = self._reached = (count + self._rule.count(outputs), *self.state[1:])
        return outputs if len(outputs) > 1 else np.asarray(outputs[0])

    def _start(self) -> None:
        _, seed2, seed = self.state
        number = tf.compat.v1.AttrValue
        attributes = {k: it for k, it in self._node.attr.items() if not k.startswith("_")}
        attributes |= {"seed": number(i=seed), "seed2": number(i=seed2)}
        with tf.Graph().as_default() as graph:
            inputs = [tf.compat.v1.placeholder(it) for it in self.input_types]
            op = graph.create_op(self._node.op, inputs, output_types(self._node), attrs=attributes)
        # In the caller's thread: that may be the only one of TensorFlow's pool.
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
        config.intra_op_parallelism_threads = tf.config.threading.get_intra_op_parallelism_threads()
        config.gpu_options.allow_growth = True
        self._run = OwnSession(graph=graph, config=config).make_callable(op.outputs, inputs)
        self._reached = 0, seed2, seed


class OwnSession(tf.compat.v1.Session):  # type: ignore[misc]
    """One of trainback's, whose ops are left as they are."""
