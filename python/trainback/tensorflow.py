"""Reads, sets and skips the counters of TensorFlow's stateful random ops.

state = trainback.tensorflow.get_random_state()
first = train_step(x)
trainback.tensorflow.set_random_state(state)  # The next call draws the same dropout.
"""

from trainback._adapters.tensorflow.random_state import (
    OpCounter,
    get_random_state,
    op_counters,
    set_random_state,
)

__all__ = ["OpCounter", "get_random_state", "op_counters", "set_random_state"]
