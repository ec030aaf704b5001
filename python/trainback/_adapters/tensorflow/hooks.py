"""Puts trainback between the script and TensorFlow's kernels, and saves their hidden state."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import eager_random, functions, private_api
from trainback._adapters.tensorflow.counters import COUNTERS
from trainback._adapters.tensorflow.v1 import objects, sessions
from trainback._core import Error
from trainback._interface.private_names import VersionMismatch

_OLDEST = 2, 16


@functools.cache
def install() -> str | None:
    """Says what stands in the way. That is no error until the script records."""
    if tuple(int(it) for it in tf.__version__.split(".")[:2]) < _OLDEST:
        return f"trainback needs TensorFlow 2.16 or later, and this is {tf.__version__}"
    try:
        runtime = private_api.eager_runtime()
        clear = private_api.clear_kernels(runtime)
        for module in (eager_random, functions, sessions):
            module.install()
    except VersionMismatch as mismatch:
        return str(mismatch)

    def clear_kernels(context: Any) -> None:
        """As tf.random.set_seed does, which thus sets each counter back. A Session has its own."""
        clear(context)
        with COUNTERS.lock:
            COUNTERS.forget_waiting(but=sessions.BANK_NAME)
            eager_random.BANK.start_again()
            functions.start_again()

    private_api.clear_kernels.set(runtime, clear_kernels)
    return None


def require_installed() -> None:
    if obstacle := install():
        raise VersionMismatch(obstacle)


def take_entropy(draw: Callable[[], int]) -> None:
    COUNTERS.take_entropy(draw())

    def entropy(shape: Any, dtype: Any = tf.int64) -> Any:
        words = [draw() for _ in range(tf.TensorShape(shape).num_elements())]
        return tf.cast(tf.constant(words, tf.int64, shape), dtype)

    if install() is None:
        private_api.set_entropy_of_generators(entropy)


def capture() -> Any:
    if install() and not private_api.has_started():
        return None  # The script has TensorFlow only by way of another library.
    require_installed()
    return objects.capture_unlisted() | COUNTERS.capture()


def restore(saved: Any) -> list[str]:
    try:
        # Setting an iterator may draw, so the counters come last.
        return [*objects.restore_unlisted(saved), *COUNTERS.restore(saved)]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"the snapshot's state of TensorFlow is not well formed: {error!r}") from error
