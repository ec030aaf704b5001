"""Refuses tf.distribute's replicas. Each has its own batch norm statistics and random draws, and a
variable shows only their aggregate."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainback._core import Error


@contextlib.contextmanager
def refusing_replicas() -> Iterator[None]:
    plain = tf.distribute.Strategy.run

    @functools.wraps(plain)
    def run(strategy: Any, *args: Any, **kwargs: Any) -> Any:
        if strategy.num_replicas_in_sync > 1:
            raise Error(
                "trainback does not support tf.distribute with several replicas, and would not "
                "restore them exactly; train with one replica, or without trainback"
            )
        return plain(strategy, *args, **kwargs)

    tf.distribute.Strategy.run = tf.autograph.experimental.do_not_convert(run)
    try:
        yield
    finally:
        tf.distribute.Strategy.run = plain
