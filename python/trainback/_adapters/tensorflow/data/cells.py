"""Variables that a pipeline's functions count in."""

import itertools
from typing import Any

import tensorflow as tf

_numbers = itertools.count()


class Cell:
    """A variable that a function can find by its name."""

    def __init__(self, value: Any) -> None:
        value = tf.convert_to_tensor(value, dtype_hint=tf.int64)
        self.name, self.dtype = f"trainback_data_{next(_numbers)}", value.dtype
        with tf.device("CPU:0"):
            self.handle = tf.raw_ops.VarHandleOp(
                dtype=value.dtype, shape=value.shape, shared_name=self.name
            )
        self.write(value)

    def read(self) -> Any:
        return read_variable(self.handle, self.dtype)

    def write(self, value: Any) -> None:
        write_variable(self.handle, self.dtype, value)


def read_variable(handle: Any, dtype: Any) -> Any:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()


def write_variable(handle: Any, dtype: Any, value: Any) -> None:
    with tf.device(handle.device):
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.convert_to_tensor(value, dtype))
