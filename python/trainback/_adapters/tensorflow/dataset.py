"""A tf.data.Dataset as a source, and the part of the adapter that is about datasets."""

import contextlib
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.data import passes, private_api, shuffles
from trainback._adapters.tensorflow.data.pipeline import Pipeline, objects_in
from trainback._adapters.tensorflow.data.reader import Reader, reading_position
from trainback._adapters.tensorflow.v1 import iterators
from trainback._base.messages import note
from trainback._interface.adapter import Adapter
from trainback._interface.passes import PassListener
from trainback._interface.source import Batch, DataContext, Source


class DatasetSource(Source):
    kind = "a tf.data.Dataset"

    def __init__(self, dataset: Any, spare_iterators: bool = False) -> None:
        """With `spare_iterators`, one is made and dropped after each pass, as Keras's fit does for
        a dataset of known length. The orders then are those of an unrecorded fit."""
        super().__init__(dataset)
        self._spare_iterators = spare_iterators and self.length() is not None
        self._earlier: list[int] = []  # The batches taken in each earlier pass.
        self._reader: Reader | None = None

    def length(self) -> int | None:
        count = int(self.data.cardinality())
        return count if count >= 0 else None

    def start(self, epoch: int, context: DataContext) -> None:
        self._open()

    def _open(self) -> Reader:
        if self._reader:
            self._earlier.append(self._reader.taken)
            self._reader.close()
            if self._spare_iterators:
                private_api.new_iterator()(self.data)
        self._reader = Reader(self.data)
        return self._reader

    def position(self) -> Any:
        assert self._reader
        own = {"counts": [*self._earlier, self._reader.taken], "spare": self._spare_iterators}
        return self._reader.position() | own

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        with reading_position():
            earlier = [int(it) for it in position["counts"][:-1]]
            self._spare_iterators = bool(position["spare"])
        self._reader = None
        # 0.1.0 saved only the counts.
        if "generators" not in position or Pipeline.of(self.data).is_opaque:
            self._read_again(earlier)
        reader, self._earlier = self._open(), earlier
        context.changes += reader.resume(position)

    def _read_again(self, counts: list[int]) -> None:
        if sum(counts):
            note(f"fast-forwarding the tf.data.Dataset through {len(counts)} earlier passes")
        for count in counts:
            reader = self._open()
            with contextlib.suppress(StopIteration):
                for _ in range(count + 1):
                    reader.skip()

    def fetch(self) -> Batch | None:
        assert self._reader
        try:
            return self._reader.read()
        except StopIteration:
            return None

    def skip(self) -> bool:
        assert self._reader
        try:
            self._reader.skip()
        except StopIteration:
            return False
        return True

    def leave(self) -> None:
        if self._reader:
            self._reader.close()


class DataAdapter(Adapter):
    pass_of = staticmethod(passes.pass_of)
    between_passes = staticmethod(passes.between_passes)

    def __init__(self) -> None:
        shuffles.watch_seeds()

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        return DatasetSource(data) if isinstance(data, tf.data.Dataset) else None

    def is_loader(self, value: Any) -> bool:
        return private_api.is_eager_dataset(value)

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        """A dataset never changes, but the closures of its functions may."""
        if not issubclass(type(value), tf.data.Dataset):
            return None
        called = (it for stage in objects_in(value) for it in private_api.stage_functions(stage)())
        return {f"(function {at})": private_api.python_function(it) for at, it in enumerate(called)}

    def watch_passes(self, listener: PassListener) -> None:
        passes.watch(listener)
        iterators.listener = listener
