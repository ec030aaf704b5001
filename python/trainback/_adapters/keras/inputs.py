"""Sources for what Keras's fit takes as `x`."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from trainback._adapters.keras.step import as_numpy
from trainback._base.records import records_at
from trainback._base.values import is_a
from trainback._core import Error, mix
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.attributes import Attributes
from trainback._sources.choice import source_for
from trainback._sources.indexed import Indexed
from trainback._sources.keyed_streams import KeyedStreams
from trainback._sources.pipeline import Pipeline, example_batch
from trainback._state.global_generators import GlobalGenerators
from trainback.random import Stream


def is_tf_dataset(x: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.data.Dataset)


def tf_dataset_source(dataset: Any, whole_passes: bool) -> Source:
    from trainback._adapters.tensorflow.dataset import DatasetSource

    is_native = keras.backend.backend() == "tensorflow"  # Elsewhere, a spare one is never opened.
    return DatasetSource(dataset, spare_iterators=whole_passes and is_native)


def is_arrays(x: Any) -> bool:
    leaves = keras.tree.flatten(x)
    if isinstance(x, list) and all(isinstance(leaf, int | float) for leaf in leaves):
        return True
    return all(hasattr(leaf, "__array__") or leaf is None for leaf in leaves)


def as_arrays(x: Any, y: Any, sample_weight: Any, unasked: bool) -> Any:
    """What Keras's steps take, of NumPy arrays that have the same number of rows. `unasked`, they
    have the very types and shapes that Keras gives them."""

    def convert(part: Any) -> Any:
        array = as_numpy(part)
        if unasked and is_a(part, "pandas", "Series"):
            array = array[:, None]
        is_cast = "float" in array.dtype.name if unasked else array.dtype == np.float64
        return array.astype(keras.config.floatx(), copy=False) if is_cast else array

    def convert_all(parts: Any) -> Any:
        if isinstance(parts, list) and parts and isinstance(parts[0], int | float):
            return convert(parts)
        return keras.tree.map_structure(convert, parts)

    parts = [convert_all(it) for it in (x, y, sample_weight) if it is not None]
    if y is None and sample_weight is not None:
        raise Error("sample_weight needs y")
    if len(parts) == 3 and keras.tree.is_nested(parts[1]) and not keras.tree.is_nested(parts[2]):
        parts[2] = keras.tree.map_structure(lambda _, same=parts[2]: same, parts[1])
    arrays = tuple(parts) if len(parts) > 1 or isinstance(x, list | tuple) else parts[0]
    if len(rows := {len(leaf) for leaf in keras.tree.flatten(arrays)}) != 1 or 0 in rows:
        raise Error(f"the arrays must have one number of rows, above 0, and have {sorted(rows)}")
    return arrays


def row_count(arrays: Any) -> int:
    return len(keras.tree.flatten(arrays)[0])


def first_row(arrays: Any) -> Any:
    return keras.tree.map_structure(lambda array: array[:1], arrays)


def _order(count: int, epoch: int, shuffle: Any) -> Any:
    """As in Keras, the order depends on the epoch and on no generator."""
    return Stream(epoch, "shuffle").permutation(count) if shuffle else np.arange(count)


class ArrayBatches(Indexed):
    kind = "arrays"

    def __init__(self, arrays: Any, batch_size: int, shuffle: Any) -> None:
        super().__init__(arrays)
        self._rows, self._batch_size, self._shuffle = row_count(arrays), batch_size, shuffle
        self._order = np.arange(0)

    def settings(self) -> dict[str, str]:
        return {
            "the batch size": str(self._batch_size),
            "the dataset's length": str(self._rows),
            "shuffle": str(bool(self._shuffle)),
        }

    def carries_state(self) -> bool:
        return False

    def length(self) -> int:
        return math.ceil(self._rows / self._batch_size)

    def plan(self, context: DataContext) -> None:
        self._order = _order(self._rows, self.epoch, self._shuffle)

    def has(self, number: int) -> bool:
        return number < self.length()

    def read(self, number: int) -> Batch:
        rows = self._order[number * self._batch_size : (number + 1) * self._batch_size]
        value = keras.tree.map_structure(lambda array: array[rows], self.data)
        return Batch(value, records_at(rows.tolist()))


class PyDatasetBatches(Indexed):
    """Read on the loop's own thread, each batch with its own seed. Its record is its index."""

    kind = "a PyDataset"

    def __init__(self, dataset: Any, shuffle: Any) -> None:
        super().__init__(dataset)
        self._shuffle = shuffle
        self._attributes = Attributes([dataset])
        self._streams: KeyedStreams | None = None
        self._order: Any = None

    def length(self) -> int | None:
        count: int | None = self.data.num_batches
        return count

    def start(self, epoch: int, context: DataContext) -> None:
        if self._streams:
            with self._streams.at(self.epoch, -1):
                self.data.on_epoch_end()
        super().start(epoch, context)

    def carried_state(self, context: DataContext) -> Any:
        return self._attributes.capture()

    def set_carried_state(self, state: Any, context: DataContext) -> None:
        self._attributes.restore(state)

    def plan(self, context: DataContext) -> None:
        self._streams = KeyedStreams(context.seeds)
        with self._streams.at(self.epoch, -2):
            self.data.on_epoch_begin()
        count = self.length()
        self._order = None if count is None else _order(count, self.epoch, self._shuffle)

    def has(self, number: int) -> bool:
        return self._order is None or number < len(self._order)

    def _index(self, number: int) -> int:
        return number if self._order is None else int(self._order[number])

    def upcoming(self) -> Any:
        return records_at([self._index(self.taken)] if self.has(self.taken) else [])

    def read(self, number: int) -> Batch:
        assert self._streams
        with self._streams.at(mix(self.epoch, number)):
            return Batch(self.data[self._index(number)], self.upcoming())


def stream_source(x: Any, shuffle: Any, whole_passes: bool, keep_streams: bool) -> Source:
    if is_tf_dataset(x):
        return tf_dataset_source(x, whole_passes)
    if isinstance(x, keras.utils.PyDataset):
        return PyDatasetBatches(x, shuffle)
    return source_for(x, keep_streams)


def first_batch(x: Any) -> tuple[Any, Any]:
    """A batch to build the model by, and the data as it was before that was read."""
    if isinstance(x, Pipeline):
        return example_batch(x), x
    if is_tf_dataset(x):  # Reading it would move its shuffles.
        return keras.tree.map_structure(_zeros_like, x.element_spec), x
    with KeyedStreams(GlobalGenerators().initial):
        if isinstance(x, keras.utils.PyDataset):
            return x[0], x
        first = next(iter(x), None)
    if first is None:
        raise Error("the data has no batches")
    return first, itertools.chain([first], x) if isinstance(x, Iterator) else x


def _zeros_like(spec: Any) -> Any:
    return np.zeros([1 if it is None else it for it in spec.shape], spec.dtype.as_numpy_dtype)


def evaluation_arguments(data: Any, batch_size: int | None) -> dict[str, Any]:
    if isinstance(data, Pipeline):
        return {"x": (tuple(batch) for batch in data)}
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    return {"x": x, "y": y, "sample_weight": sample_weight, "batch_size": batch_size}
