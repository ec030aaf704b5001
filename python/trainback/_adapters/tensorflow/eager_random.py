"""Random ops that run eagerly. Those with the same type, attributes and seeds share a counter.

After tf.random.set_seed most calls have seeds of their own. Their counters are kept too, as
TensorFlow keeps them: within 100,000 calls, two are likely to get the same seeds.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from trainback import _core
from trainback._adapters.tensorflow import native_kernels, private_api
from trainback._adapters.tensorflow.counters import COUNTERS, Bank, State
from trainback._adapters.tensorflow.native_kernels import NativeKernel
from trainback._adapters.tensorflow.nodes import op_def_of
from trainback._adapters.tensorflow.random_ops import (
    PHILOX,
    TWINS,
    blocks_of_shuffle,
    is_random,
    not_covered,
)

Draw = Callable[[], Any]  # TensorFlow's own call.


class EagerBank(Bank):
    def __init__(self) -> None:
        self._states = COUNTERS.open("eager", self, set())
        self._kernels: dict[str, NativeKernel] = {}
        self._drawn_plainly: set[str] = set()  # Whose kernels in TensorFlow's cache have moved.

    def read(self) -> dict[str, State]:
        return dict(self._states)

    def write(self, states: Mapping[str, State]) -> None:
        self._states = dict(states)

    def start_again(self) -> None:
        self._states, self._kernels, self._drawn_plainly = {}, {}, set()

    def draw(self, op: str, given: dict[str, Any], plainly: Draw) -> Any:
        seeds = given.pop("seed", 0) or 0, given.pop("seed2", 0) or 0
        given.pop("name", None)
        inputs = _inputs_of(op, given)
        name = _name_of(op, inputs, given, seeds)
        with COUNTERS.lock:
            is_new = name not in self._states and name not in self._drawn_plainly and any(seeds)
            state = self._states.get(name) or COUNTERS.first_state(*seeds)
            if op in TWINS:
                drawn, count = _by_twin(op, inputs | given, state)
            elif not native_kernels.covers(op):
                if not is_new and is_random(_node_of(op, inputs, given)):
                    COUNTERS.note_uncovered([not_covered(op, "")])
                drawn, count = plainly(), 1
            elif is_new:
                self._drawn_plainly.add(name)
                drawn = plainly()
                count = native_kernels.count_of(op, [it.numpy() for it in tf.nest.flatten(drawn)])
            else:
                drawn, count = self._by_kernel(name, op, inputs, given, state, plainly)
            self._states[name] = state[0] + count, state[1], state[2]
        return drawn

    def _by_kernel(
        self,
        name: str,
        op: str,
        inputs: dict[str, Any],
        attributes: dict[str, Any],
        state: State,
        plainly: Draw,
    ) -> tuple[Any, int]:
        self._drawn_plainly.add(name)
        like = plainly()  # For its errors, and for the named tuple of its outputs.
        if name not in self._kernels:
            self._kernels[name] = NativeKernel(_node_of(op, inputs, attributes))
        kernel = self._kernels[name]
        kernel.state = state
        outputs = tf.nest.flatten(kernel(*(it.numpy() for it in inputs.values())))
        drawn = tf.nest.pack_sequence_as(like, [tf.constant(it) for it in outputs])
        return drawn, kernel.state[0] - state[0]


def _inputs_of(op: str, given: dict[str, Any]) -> dict[str, Any]:
    """Takes them out, which leaves the attributes."""
    inputs = {}
    types: dict[str, Any] = {}
    for it in op_def_of(op).input_arg:
        dtype = types.get(it.type_attr) if it.type_attr else tf.as_dtype(it.type)
        inputs[it.name] = tf.convert_to_tensor(given.pop(it.name), dtype)
        types[it.type_attr] = inputs[it.name].dtype
    return inputs


def _name_of(op: str, inputs: dict[str, Any], attributes: dict[str, Any], seeds: Any) -> str:
    parts = [it.dtype.name for it in inputs.values()]
    for key, it in sorted(attributes.items()):
        text = tf.as_dtype(it).name if key.endswith("dtype") else repr(it)
        parts.append(text if len(text) < 32 else f"{_core.hash_bytes(text.encode()):x}")
    return f"{op}({','.join(parts)}).{seeds[0]}.{seeds[1]}"


def _node_of(op: str, inputs: dict[str, Any], attributes: dict[str, Any]) -> Any:
    with tf.Graph().as_default():
        stand_ins = {name: tf.compat.v1.placeholder(it.dtype) for name, it in inputs.items()}
        outputs = getattr(tf.raw_ops, op)(**stand_ins, **attributes)
        return tf.nest.flatten(outputs)[0].op.node_def


def _by_twin(op: str, given: dict[str, Any], state: State) -> tuple[Any, int]:
    twin = TWINS[op]
    words = np.array([state[0] * twin.stride, state[1], state[2]], np.int64).view(np.uint64)
    if op == "RandomGamma":
        shape = given["shape"]
        given["shape"] = tf.concat([shape, tf.shape(given["alpha"], shape.dtype)], 0)
    drawn = getattr(tf.raw_ops, twin.op)(**given, key=words[2:], counter=words[:2], alg=PHILOX)
    size = drawn.shape.num_elements()
    return drawn, blocks_of_shuffle([*drawn.shape, 1][0], size) if op == "RandomShuffle" else size


BANK = EagerBank()


def install() -> None:
    for op, (module, name) in private_api.seeded_op_functions().items():
        setattr(module, name, _routed(op, getattr(module, name)))
        for raw_ops in {tf.raw_ops, tf.compat.v1.raw_ops}:
            setattr(raw_ops, op, _routed(op, getattr(raw_ops, op)))


def _routed(op: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(plain).parameters.values()
    names = [it.name for it in parameters]
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}

    @functools.wraps(plain)
    def routed(*args: Any, **kwargs: Any) -> Any:
        plainly = functools.partial(plain, *args, **kwargs)
        given = defaults | dict(zip(names, args, strict=False)) | kwargs
        if not tf.executing_eagerly() or given.keys() != set(names):
            return plainly()
        try:
            return BANK.draw(op, given, plainly)
        except (tf.errors.OpError, TypeError, ValueError):
            pass
        drawn = plainly()  # As a rule it raises too, and in TensorFlow's own words.
        COUNTERS.note_uncovered([not_covered(op, "its stateless twin refuses these arguments")])
        return drawn

    return routed
