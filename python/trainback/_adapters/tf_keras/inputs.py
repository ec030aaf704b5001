"""Sources with the very batches of tf_keras's own fit."""

import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

from trainback._adapters.tensorflow.dataset import DatasetSource
from trainback._adapters.tf_keras import private_api
from trainback._base.records import records_at
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.iterated import FastForwarded
from trainback._sources.wrappers import FixedLengthPasses


class Inputs(NamedTuple):
    source: Source
    spec: Any
    steps: int | None  # In an epoch, if that is known.
    convert: Any  # From a batch of the source to the tensors of the spec.


class _Rows(Source):
    """One order of the rows follows another, whatever the length of an epoch."""

    kind = "arrays in tf_keras's order"

    def __init__(self, tensors: Any, batch_size: int, shuffle: bool, epochs: int) -> None:
        super().__init__(tensors)
        self._rows = next(len(it) for it in tf.nest.flatten(tensors) if it is not None)
        self._batch_size, self._shuffle, self._most_orders = batch_size, shuffle, epochs
        self._order, self._orders, self._taken = np.arange(0), 0, 0

        # As a function of its own, its op has the seeds of the one in Keras's pipeline.
        @tf.function(autograph=False)  # type: ignore[untyped-decorator]
        def order_of_rows() -> Any:
            rows = tf.range(self._rows, dtype=tf.int64)
            return tf.random.shuffle(rows) if shuffle else rows

        self._new_order = order_of_rows

    def settings(self) -> dict[str, str]:
        return {
            "the batch size": str(self._batch_size),
            "the dataset's length": str(self._rows),
            "shuffle": str(self._shuffle),
        }

    def start(self, epoch: int, context: DataContext) -> None:
        pass

    def position(self) -> Any:
        return {"counts": [self._orders, self._taken], "deal": self._order}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        (self._orders, self._taken), self._order = position["counts"], position["deal"] % self._rows

    def fetch(self) -> Batch | None:
        if self._taken >= len(self._order):
            if self._orders >= self._most_orders:
                return None
            self._order, self._orders, self._taken = self._new_order().numpy(), self._orders + 1, 0
        rows = self._order[self._taken : self._taken + self._batch_size]
        self._taken += len(rows)
        value = tf.nest.map_structure(
            lambda it: it if it is None else tf.gather(it, rows), self.data
        )
        return Batch(value, records_at(rows.tolist()))


class _SequenceBatches(Source):
    """Read on the loop's own thread. A batch's record is its index."""

    kind = "a Sequence in tf_keras's order"

    def __init__(self, sequence: Any, shuffle: bool, most: int | None) -> None:
        super().__init__(sequence)
        self._shuffle, self._most = shuffle, most
        self._waiting: list[int] = []

    def start(self, epoch: int, context: DataContext) -> None:
        order = list(range(len(self.data)))
        if self._shuffle:
            random.shuffle(order)
        self._waiting = order[: self._most]

    def position(self) -> Any:
        return {"deal": self._waiting}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._waiting = list(position["deal"])

    def upcoming(self) -> Any:
        return records_at(self._waiting[:1])

    def fetch(self) -> Batch | None:
        records = self.upcoming()
        return Batch(self.data[self._waiting.pop(0)], records) if self._waiting else None


class _OnePass(FixedLengthPasses):
    """Data that has run out is not begun again."""

    def _start_inner(self) -> None:
        if self._inner_epoch < 0:
            super()._start_inner()


def inputs_for(model: Any, x: Any, class_weight: Any, **arguments: Any) -> Inputs:
    """`arguments` are those of tf_keras's data handler."""
    given, shuffle = x, arguments["shuffle"]
    if is_generator := isinstance(x, Iterator) and not isinstance(x, tf_keras.utils.Sequence):
        first = list(itertools.islice(x, 1))
        x, given = itertools.chain(first, x), iter(first)
    with private_api.noting_arrays() as arrays:
        handler = private_api.data_handler(
            x=given, class_weight=class_weight, model=model, **arguments
        )
    dataset, steps = private_api.dataset_of(handler), handler.inferred_steps
    is_standard = True
    source: Source
    if arrays and type(shuffle) is not str:
        epochs = arguments["epochs"] - arguments["initial_epoch"]
        source = _Rows(arrays[0], private_api.rows_in_batch(handler)(), bool(shuffle), epochs)
    elif isinstance(x, tf_keras.utils.Sequence):
        source, is_standard = _SequenceBatches(x, shuffle, arguments["steps_per_epoch"]), False
    elif is_generator:
        source, is_standard = FastForwarded(x, []), False
    else:
        source, class_weight = DatasetSource(dataset), None
        if private_api.begins_each_epoch_anew(handler)():
            iter(dataset)  # Keras makes one that it never reads, and that moves the shuffles.

    def convert(batch: Any) -> Any:
        if not is_standard:
            batch = private_api.standardize_batch(handler)(batch)
            batch = tf.nest.map_structure(_as_tensor, batch)
        return private_api.class_weighter()(class_weight)(*batch) if class_weight else batch

    if steps and not private_api.begins_each_epoch_anew(handler)():
        source = _OnePass(source, steps)
    return Inputs(source, dataset.element_spec, steps, convert)


def _as_tensor(part: Any) -> Any:
    return part if part is None or tf.is_tensor(part) else tf.convert_to_tensor(part)
