"""Under `record`, makes each iterator that the script takes of a dataset a pass that can resume."""

import functools
import inspect
import os
import threading
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.data import private_api
from trainback._adapters.tensorflow.data.pipeline import Pipeline, objects_in
from trainback._adapters.tensorflow.data.reader import Reader, reading_position
from trainback._adapters.tensorflow.data.shuffles import sample_count
from trainback._base.errors import headline
from trainback._core import Error
from trainback._interface.passes import PassListener
from trainback._interface.source import Batch
from trainback._interface.state import Accessor
from trainback._state.global_generators import data_generators

# These make and use up an iterator within one call, so no snapshot falls into its pass.
_OWN_READERS = ("keras", "tf_keras", "tensorflow", "trainback")


class ScriptsPass(Reader):
    _obstacle: Exception | None = None  # What has kept it from its position.

    def __init__(self, dataset: Any) -> None:
        # Python code within the pipeline may draw from these.
        self._generators = data_generators(()) if Pipeline.of(dataset).is_opaque else {}
        self._states = {name: it.get() for name, it in self._generators.items()}
        super().__init__(dataset)

    def position(self) -> Any:
        return super().position() | {"states": self._states}

    def resume(self, position: Any) -> list[str]:
        with reading_position():
            self._states = {name: position["states"][name] for name in self._generators}
            for name, generator in self._generators.items():
                generator.set(self._states[name])
        try:
            self._obstacle = None
            return super().resume(position)
        except (Error, tf.errors.OpError) as error:  # Beside a bundle, the data may be a stand-in.
            self._obstacle = error
            return [headline(error)]

    def read(self) -> Batch:
        if self._obstacle:
            raise self._obstacle
        return super().read()

    def remaining(self) -> int | None:
        return None if self._obstacle else super().remaining()


def watch(listener: PassListener) -> None:
    process, plain_iter = os.getpid(), tf.data.Dataset.__iter__

    @functools.wraps(plain_iter)
    def iterate(dataset: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread() and os.getpid() == process
        if not is_main or not tf.executing_eagerly() or _caller() in _OWN_READERS:
            return plain_iter(dataset)
        source = ScriptsPass(dataset)
        read = functools.partial(listener.next_batch, source)
        iterator = private_api.iterator_like(source.iterator, read, source.lend)
        iterator.trainback_pass = source
        return iterator

    tf.data.Dataset.__iter__ = tf.autograph.experimental.do_not_convert(iterate)


def _caller() -> str:
    """The package that asks for an iterator. tf.data and `record` only pass the request on."""
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        name = str(frame.f_globals.get("__name__"))
        parts = name.split(".")
        is_relay = parts[0] == "tensorflow" and not {"data", "autograph"}.isdisjoint(parts)
        is_relay |= parts[0] == "trainback" and ("adapters" not in name or name == __name__)
        if not is_relay:
            return parts[0]
    return ""


def pass_of(iterator: Any) -> ScriptsPass | None:
    if issubclass(type(iterator), private_api.numpy_iterator_class()):
        iterator = private_api.inner_iterator(iterator)
    is_iterator = issubclass(type(iterator), tf.data.Iterator)
    return vars(iterator).get("trainback_pass") if is_iterator else None


def between_passes(value: Any) -> Accessor | None:
    is_dataset = private_api.is_eager_dataset(value)
    return _SHUFFLES if is_dataset and any(map(private_api.shuffles, objects_in(value))) else None


@private_api.eagerly()
def _capture_shuffles(dataset: Any) -> Any:
    return [[*it.generator.seeds, it.generator.read()] for it in Pipeline.of(dataset).shuffles]


@private_api.eagerly()
def _restore_shuffles(dataset: Any, saved: Any) -> None:
    with reading_position():
        for shuffle, (*seeds, count) in zip(Pipeline.of(dataset).shuffles, saved, strict=False):
            shuffle.generator.adopt(seeds)
            shuffle.generator.write(sample_count(count))


_SHUFFLES = Accessor(_capture_shuffles, _restore_shuffles)
