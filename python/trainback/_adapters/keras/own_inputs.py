"""Sources with the very batches and draws of Keras's own fit, for a script under `record`."""

import dataclasses
import itertools
import random
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import keras
import numpy as np

from trainback._adapters.keras import inputs, private_api
from trainback._adapters.keras.step import TrainStep, as_numpy
from trainback._base.records import records_at
from trainback._base.values import a_type, is_a
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.choice import is_loader, source_for
from trainback._sources.frozen import PlainAttributes
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.iterated import FastForwarded
from trainback._sources.wrappers import FixedLengthPasses
from trainback._state.tree import Incidental

T = TypeVar("T")
_PEEKED = 2  # Keras reads this many batches to learn their shapes.
_LARGEST_ATTRIBUTE = 16 << 20


def obstacle_in(model: Any, arguments: Mapping[str, Any]) -> str | None:
    """What would keep a recorded fit from ending on the weights of Keras's own."""
    x: Any = arguments.get("x")
    validation = arguments.get("validation_data")
    if model.steps_per_execution != 1:
        return "steps_per_execution is above 1"
    if type(model).make_train_function is not keras.Model.make_train_function:
        return "the model has a make_train_function of its own"
    if private_api.is_limited_or_resumed(model, arguments.get("callbacks")):
        return "it has BackupAndRestore, or a limit from keras.config"
    if isinstance(validation, types.GeneratorType):
        return "its validation data is a generator"
    if isinstance(x, keras.utils.PyDataset | types.GeneratorType) and private_api.reads_ahead():
        return "Keras would read ahead in its PyDataset or generator, which changes their draws"
    if isinstance(x, keras.utils.PyDataset):
        return "its PyDataset has workers" if x.workers > 1 or x.use_multiprocessing else None
    if inputs.is_tf_dataset(x):
        specs = keras.tree.flatten(x.element_spec)
        is_dense = all(is_a(it, "tensorflow", "TensorSpec") for it in specs)
        return None if is_dense else "its batches have parts that are no dense tensors"
    if is_loader(x) and keras.backend.backend() == "tensorflow":
        return "TensorFlow reads its DataLoader on another thread"
    if is_loader(x) or isinstance(x, types.GeneratorType):
        return None
    given = keras.tree.flatten((x, arguments.get("y"), arguments.get("sample_weight")))
    parts = [it for it in given if it is not None]
    if x is None or not all(hasattr(it, "__array__") for it in parts):
        return f"its data is {a_type(x)}, and no dense arrays, dataset, loader or generator"
    if any(
        is_a(it, "tensorflow", "RaggedTensor") or as_numpy(it[:1]).dtype.hasobject for it in parts
    ):
        return "its arrays are ragged or hold objects"
    return None


class OwnArrayBatches(inputs.ArrayBatches):
    """The order comes from Keras's own pipeline, which is run over the rows' numbers."""

    kind = "arrays in Keras's order"

    def __init__(self, arrays: Any, batch_size: int, shuffle: Any, step: TrainStep) -> None:
        super().__init__(arrays, batch_size, shuffle)
        size = batch_size if shuffle == "batch" else self._rows
        self._adapter = private_api.array_adapter()(
            np.arange(self._rows), batch_size=size, shuffle=shuffle
        )
        self._next_order = step.orders_of(self._adapter)
        self._epochs_ended = 0

    def carried_state(self, context: DataContext) -> Any:
        return context.generator_states()  # Older versions of Keras shuffle with those.

    def set_carried_state(self, state: Any, context: DataContext) -> None:
        context.set_generator_states(state)

    def plan(self, context: DataContext) -> None:
        while self._epochs_ended <= self.epoch:  # Keras ends one before the first.
            self._adapter.on_epoch_end()
            self._epochs_ended += 1
        self._order = self._next_order()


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
            self._iterator = private_api.epoch_iterator(
                self._model, **self._arguments, steps_per_epoch=self._steps, shuffle=False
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
        self._state = _DatasetState(dataset)
        self._order: list[int] | None = None
        self._taken = 0

    def length(self) -> int | None:
        count: int | None = self.data.num_batches
        return count

    def start(self, epoch: int, context: DataContext) -> None:
        self._begin(random if private_api.is_before_3_16() else random.Random(epoch + 1))

    def _begin(self, generator: Any) -> None:
        self._taken = 0
        self._order = None if (count := self.length()) is None else list(range(count))
        if self._shuffle and self._order:
            generator.shuffle(self._order)

    def position(self) -> Any:
        is_drawn = private_api.is_before_3_16() and self._shuffle and self._order
        drawn = {"order": np.array(self._order, np.int64)} if is_drawn else {}
        return {"taken": self._taken, "data": self._state.capture(), **drawn}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._state.restore(position["data"])
        self._begin(random.Random(epoch + 1))
        self._taken = position["taken"]
        if "order" in position:
            self._order = position["order"].tolist()

    def _next_index(self) -> list[int]:
        order, taken = self._order, self._taken
        return [taken] if order is None else order[taken : taken + 1]

    def upcoming(self) -> Any:
        return records_at(self._next_index())

    def fetch(self) -> Batch | None:
        if not (index := self._next_index()):
            return None
        value = self.data[index[0]]
        self._taken += 1
        is_bare = isinstance(value, np.ndarray)
        return Batch((value,) if is_bare else value, records_at(index))

    def skip(self) -> bool:
        found = bool(self._next_index())
        self._taken += found
        return found


class _Peeked:
    """Keras begins each pass over a generator with the batches that it has looked at."""

    def __init__(self, generator: Any) -> None:
        self.first, self._rest = list(itertools.islice(generator, _PEEKED)), generator

    def __iter__(self) -> Any:
        return itertools.chain(self.first, self._rest)


class _GeneratorBatches(FastForwarded):
    remembers_passes = True


@dataclasses.dataclass
class _Place:
    taken: int = 0  # In the epoch.
    has_ended: bool = False
    opened_in: int = -1  # The epoch in which the pass over the data began.
    seen: int = 0  # In that pass.
    is_open: bool = False
    has_spare: bool = False


class OwnEpochs(Source):
    """Cuts the data into epochs as Keras does, which opens an iterator as soon as one is used up.

    Only with `steps_per_epoch` is that spare one read.
    """

    def __init__(self, inner: Source, steps: int | None, step: TrainStep) -> None:
        super().__init__(inner.data)
        self.kind = inner.kind + (" with steps_per_epoch" if steps else "")
        self._inner, self._steps, self._step = inner, steps, step
        self._inner_length, self._place = inner.length(), _Place()

    def length(self) -> int | None:
        return self._steps or self._inner_length

    def settings(self) -> dict[str, str]:
        return self._inner.settings() | {"steps_per_epoch": str(self._steps)}

    def collate_function(self) -> Any:
        return self._inner.collate_function()

    def carries_state(self) -> bool:
        return bool(self._steps) or self._inner.carries_state()

    def start(self, epoch: int, context: DataContext) -> None:
        place = self._place
        place.taken, place.has_ended = 0, False
        if isinstance(self.data, keras.utils.PyDataset):
            self.data.on_epoch_begin()
        if not (self._steps and place.is_open):
            if not (self._steps and place.has_spare):
                self._step.open_iterator(self.data, is_spare=False)
            self._place = _Place(opened_in=epoch, is_open=True)
            self._inner.set_epoch(epoch + 1)
            self._inner.start(epoch, context)

    def position(self) -> Any:
        return {"own": dataclasses.asdict(self._place), "inner": self._inner.position()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._place = _Place(**position["own"])
        self._inner.set_epoch(self._place.opened_in + 1)
        self._inner.resume(self._place.opened_in, position["inner"], context)

    def _may_read(self) -> bool:
        place = self._place
        return place.is_open and place.taken != self._steps and place.seen != self._inner_length

    def upcoming(self) -> Any:
        return self._inner.upcoming() if self._may_read() else super().upcoming()

    def fetch(self) -> Batch | None:
        return self._counted(self._inner.fetch)

    def skip(self) -> bool:
        return bool(self._counted(self._inner.skip))

    def _counted(self, read: Callable[[], T]) -> T | None:
        place = self._place
        if self._may_read():
            if found := read():
                place.taken, place.seen = place.taken + 1, place.seen + 1
                return found
            place.is_open = False
        if not place.has_ended:
            self._end_epoch()
        return None

    def _end_epoch(self) -> None:
        place = self._place
        place.has_ended = True
        if place.seen == self._inner_length:
            place.is_open, place.has_spare = False, True
            if not (self._steps and is_loader(self.data)):
                self._step.open_iterator(self.data, is_spare=True)
        if isinstance(self.data, keras.utils.PyDataset):
            self.data.on_epoch_end()

    def leave(self) -> None:
        if not (self._steps and self._place.is_open):
            self._inner.leave()

    def close(self) -> None:
        self._inner.close()


def source_and_build(
    step: TrainStep, arguments: dict[str, Any], arrays: Any, batch_size: int
) -> Source:
    """`arguments` are those of Keras's iterator over epochs. One is made and dropped, since that
    checks the data, and may read some of it. `arrays` is None for other data."""
    x, steps, example = arguments["x"], arguments["steps_per_epoch"], None
    if isinstance(x, types.GeneratorType):
        x = _Peeked(x)
        arguments = arguments | {"x": (it for it in x.first)}
    iterator = private_api.epoch_iterator(step.model, **arguments)
    if arrays is not None:
        example = inputs.first_row(arrays)
    step.build_as_fit_does(iterator, example)
    iterator.reset()
    source: Source
    if arrays is not None:
        source = OwnArrayBatches(arrays, batch_size, arguments["shuffle"], step)
    elif isinstance(x, keras.utils.PyDataset):
        source = OwnPyDatasetBatches(x, arguments["shuffle"])
    elif isinstance(x, _Peeked):
        source = _GeneratorBatches(x, [])
    elif not inputs.is_tf_dataset(x):
        source = source_for(x, keep_streams=True)
    else:
        source = inputs.tf_dataset_source(x, whole_passes=not steps)
        if keras.backend.backend() != "torch":
            return FixedLengthPasses(source, steps) if steps else source
    return OwnEpochs(source, steps, step)
