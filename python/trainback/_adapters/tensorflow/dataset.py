"""A tf.data.Dataset as a source.

Its iterator's checkpoints leave out the state of random ops, and hold graphs that would be run. So
it is fast-forwarded. A shuffle takes its next seed each time that an iterator is made, so the
earlier passes are opened again too, and read through if their functions keep state.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api, skipping
from trainback._base.messages import note
from trainback._interface.private_names import VersionMismatch
from trainback._interface.source import OTHER_BATCHES, Batch, DataContext, Source
from trainback._sources.batches import hash_batch
from trainback._sources.iterated import ends_early

# Ops that are marked as stateful, and yet give the same results in every pass.
_STEADY_OPS = ("Assert", "PrintV2", "ReadFile", "LookupTableFindV2", "ReadVariableOp")


class DatasetSource(Source):
    kind = "a tf.data.Dataset"

    def __init__(self, dataset: Any, spare_iterators: bool = False) -> None:
        """With `spare_iterators`, one is made and dropped after each pass, as Keras's fit does for
        a dataset of known length. The orders then are those of an unrecorded fit."""
        super().__init__(dataset)
        self._spare_iterators = spare_iterators and self.length() is not None
        self._counts: list[int] = []  # The batches taken in each pass so far.
        self._iterator: Iterator[Any] = iter(())
        self._last: tuple[int, int] | None = None

    def length(self) -> int | None:
        count = int(self.data.cardinality())
        return count if count >= 0 else None

    def start(self, epoch: int, context: DataContext) -> None:
        self._open(skipped=0)

    def _open(self, skipped: int) -> None:
        if self._counts and self._spare_iterators:
            iter(self.data)
        self._counts.append(skipped)
        rest = skipping.skipped(self.data, skipped) if skipped else self.data
        self._iterator, self._last = iter(rest), None

    def position(self) -> Any:
        return {"counts": self._counts, "last": self._last, "spare": self._spare_iterators}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        *earlier, count = position["counts"]
        self._spare_iterators = position["spare"]
        try:
            steady = _has_steady_ops(self.data)
        except VersionMismatch:
            steady = False  # Reading every pass again is slow, and needs no look inside.
        begun_is_enough = steady and not _restarts_a_shuffle(self.data)
        if total := count + (0 if begun_is_enough else sum(earlier)):
            note(f"fast-forwarding the tf.data.Dataset by {total} batches")
        self._counts = []
        for taken in earlier:
            self._open(skipped=0)
            for _ in range(1 if begun_is_enough else taken + 1):
                next(self._iterator, None)
            self._counts[-1] = taken
        self._open(skipped=max(count - 1, 0) if steady else 0)
        while self._counts[-1] < count:
            if self.fetch() is None:
                raise ends_early(count)
        if self._last != position["last"]:
            context.changes.append(OTHER_BATCHES)

    def fetch(self) -> Batch | None:
        value = next(self._iterator, None)
        if value is None:
            return None
        self._counts[-1] += 1
        entry = hash_batch(Batch(value))
        self._last = entry.data
        return Batch(value, entry=entry)

    def leave(self) -> None:
        self._iterator = iter(())


def _stages(dataset: Any) -> Iterator[Any]:
    yield dataset
    for inner in private_api.stage_inputs(dataset)():
        yield from _stages(inner)


def _restarts_a_shuffle(dataset: Any) -> bool:
    restarting = filter(private_api.restarts_its_input, _stages(dataset))
    return any(private_api.shuffles(inner) for stage in restarting for inner in _stages(stage))


def _has_steady_ops(dataset: Any) -> bool:
    """Whether no function in it keeps state from one element to the next."""
    for stage in _stages(dataset):
        for wrapped in private_api.stage_functions(stage)():
            graph = wrapped.function.graph.as_graph_def()
            nodes = [*graph.node, *(node for it in graph.library.function for node in it.node_def)]
            if any(_keeps_state(node.op) for node in nodes):
                return False
    return True


def _keeps_state(op: str) -> bool:
    if op in _STEADY_OPS or op in ("If", "While", "Case", "StatefulPartitionedCall"):
        return False  # The last four only call functions, which are looked at themselves.
    if op.endswith(("Dataset", "DatasetV2")) and "Shuffle" not in op and "Random" not in op:
        return False
    return bool(tf.compat.v1.get_default_graph().op_def_for_type(op).is_stateful)
