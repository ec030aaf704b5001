"""Sources with the very batches and draws of Keras's own fit, for a script under `record`."""

import itertools
import random
import types
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainback._adapters.keras import inputs, private_api
from trainback._adapters.tensorflow.dataset import DatasetSource
from trainback._base.records import records_at
from trainback._base.values import a_type
from trainback._core import Error
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.frozen import PlainAttributes
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.iterated import FastForwarded
from trainback._state.tree import Incidental

_PEEKED = 2  # Keras reads this many batches to learn their shapes.
_LARGEST_ATTRIBUTE = 16 << 20


def obstacle_in(model: Any, arguments: Mapping[str, Any]) -> str | None:
    """What would keep a recorded fit from ending on the weights of Keras's own."""
    x, validation = arguments.get("x"), arguments.get("validation_data")
    if model.steps_per_execution != 1:
        return "steps_per_execution is above 1"
    if type(model).make_train_function is not keras.Model.make_train_function:
        return "the model has a make_train_function of its own"
    if private_api.is_limited_or_resumed(model, arguments.get("callbacks")):
        return "it has BackupAndRestore, or a limit from keras.config"
    if isinstance(validation, types.GeneratorType):
        return "its validation data is a generator"
    if isinstance(x, keras.utils.PyDataset):
        return "its PyDataset has workers" if x.workers > 1 or x.use_multiprocessing else None
    if isinstance(x, tf.data.Dataset):
        is_dense = all(isinstance(it, tf.TensorSpec) for it in tf.nest.flatten(x.element_spec))
        return None if is_dense else "its batches have parts that are no dense tensors"
    if isinstance(x, types.GeneratorType):
        return None
    parts = keras.tree.flatten((x, arguments.get("y"), arguments.get("sample_weight")))
    if x is None or not all(it is None or hasattr(it, "__array__") for it in parts):
        return f"its data is {a_type(x)}, and no dense arrays, dataset or generator"
    if any(
        isinstance(it, tf.RaggedTensor) or np.asarray(it[:1]).dtype.hasobject
        for it in parts
        if it is not None
    ):
        return "its arrays are ragged or hold objects"
    if arguments.get("sample_weight") is not None and keras.tree.is_nested(arguments.get("y")):
        return "it has sample weights for several outputs"
    return None


class OwnArrayBatches(inputs.ArrayBatches):
    """The order comes from Keras's own pipeline, which is run over the rows' numbers."""

    kind = "arrays in Keras's order"

    def __init__(self, arrays: Any, batch_size: int, shuffle: Any) -> None:
        super().__init__(arrays, batch_size, shuffle)
        size = batch_size if shuffle == "batch" else self._rows
        self._adapter = private_api.array_adapter()(
            np.arange(self._rows), batch_size=size, shuffle=shuffle
        )
        self._numbers = self._adapter.get_tf_dataset()
        self._epochs_ended = 0

    def plan(self, context: DataContext) -> None:
        while self._epochs_ended <= self.epoch:  # Keras ends one before the first.
            self._adapter.on_epoch_end()
            self._epochs_ended += 1
        self._order = np.concatenate(list(self._numbers.as_numpy_iterator()))


class _DatasetState:
    """What a PyDataset has changed in itself, such as the order of its rows."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._attributes = PlainAttributes([(dataset, _LARGEST_ATTRIBUTE)])
        self._first = self._attributes.freeze()

    def _generators(self) -> GeneratorStates:
        return GeneratorStates({"dataset": self._dataset}, with_globals=False)

    def capture(self) -> Any:
        changes = self._attributes.changes(self._first, self._attributes.freeze())
        return {"attributes": changes, "generators": self._generators().get()}

    def restore(self, saved: Any) -> None:
        self._attributes.apply(saved["attributes"])
        self._generators().set(saved["generators"])


class OwnValidation:
    """Makes its iterator when Keras does, since that reads a PyDataset, which may draw."""

    def __init__(self, model: Any, arguments: dict[str, Any], steps: int | None) -> None:
        self._model, self._arguments, self._steps = model, arguments, steps
        is_own = isinstance(arguments["x"], keras.utils.PyDataset)
        self._state = _DatasetState(arguments["x"] if is_own else None)
        self._iterator: Any = None

    def _made(self) -> Any:
        if self._iterator is None:
            self._iterator = private_api.validation_iterator(
                self._model, self._arguments, self._steps
            )
        return self._iterator

    def evaluate(self, **arguments: Any) -> Any:
        return private_api.evaluate_with(self._model, self._made(), **arguments)

    def state_dict(self) -> dict[str, Any]:
        return {"begun": self._iterator is not None, "data": Incidental(self._state.capture())}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["begun"]:
            self._made()
        self._state.restore(saved["data"])


class OwnPyDatasetBatches(Source):
    """Read in Keras's order, and on the script's own generators. A batch's record is its index."""

    kind = "a PyDataset in Keras's order"

    def __init__(self, dataset: Any, shuffle: Any) -> None:
        super().__init__(dataset)
        self._shuffle = shuffle
        count = min(_PEEKED, dataset.num_batches or _PEEKED)
        self.example, *_ = (dataset[index] for index in range(count))
        dataset.on_epoch_end()  # As Keras does before the first epoch.
        self._state = _DatasetState(dataset)
        self._order: list[int] | None = None
        self._taken, self._has_ended = 0, False

    def length(self) -> int | None:
        count: int | None = self.data.num_batches
        return count

    def _plan(self, epoch: int) -> None:
        self._order = None if (count := self.length()) is None else list(range(count))
        if self._shuffle and self._order:
            random.Random(epoch + 1).shuffle(self._order)

    def start(self, epoch: int, context: DataContext) -> None:
        self.data.on_epoch_begin()
        self._taken, self._has_ended = 0, False
        self._plan(epoch)

    def position(self) -> Any:
        return {"taken": self._taken, "ended": self._has_ended, "data": self._state.capture()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._taken, self._has_ended = position["taken"], position["ended"]
        self._state.restore(position["data"])
        self._plan(epoch)

    def _next_index(self) -> list[int]:
        order, taken = self._order, self._taken
        return [taken] if order is None else order[taken : taken + 1]

    def upcoming(self) -> Any:
        return records_at(self._next_index())

    def fetch(self) -> Batch | None:
        if not (index := self._next_index()):
            if not self._has_ended:
                self._has_ended = True
                self.data.on_epoch_end()
            return None
        batch = Batch(self.data[index[0]], records_at(index))
        self._taken += 1
        return batch

    def skip(self) -> bool:
        found = bool(self._next_index())
        self._taken += found
        return found


def stream_source(x: Any, shuffle: Any, whole_passes: bool) -> tuple[Source, Any]:
    """With a batch to build the model by, unless the data has a spec."""
    if isinstance(x, tf.data.Dataset):
        return DatasetSource(x, spare_iterators=whole_passes), None
    if isinstance(x, keras.utils.PyDataset):
        source = OwnPyDatasetBatches(x, shuffle)
        return source, source.example
    if not (first := list(itertools.islice(x, _PEEKED))):
        raise Error("the data has no batches")
    return FastForwarded(itertools.chain(first, x), []), first[0]
