"""One pass over a dataset.

Its position is the state of the shuffles and variables as the pass began, and the number of
batches since. That alone is exact. A recent checkpoint of the iterator makes it fast.
"""

import contextlib
import dataclasses
import functools
import json
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainback import _core
from trainback._adapters.tensorflow.counters import COUNTERS
from trainback._adapters.tensorflow.data import checkpoints, private_api
from trainback._adapters.tensorflow.data.build import Build, counting_in, fill_caches
from trainback._adapters.tensorflow.data.cells import Cell, read_variable, write_variable
from trainback._adapters.tensorflow.data.checkpoints import Checkpoint, Pace
from trainback._adapters.tensorflow.data.names import Fault, Namer
from trainback._adapters.tensorflow.data.pipeline import Pipeline
from trainback._adapters.tensorflow.data.private_api import eagerly
from trainback._adapters.tensorflow.data.shuffles import restore_iterator, sample_count
from trainback._adapters.tensorflow.data.start import Start
from trainback._base.errors import Blame, blame_of, blamed
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._core import Error
from trainback._interface.passes import LoaderPass
from trainback._interface.source import OTHER_BATCHES, Batch
from trainback._sources.batches import hash_batch
from trainback._sources.iterated import ends_early

_SKIP_SPEEDUP = 8  # How much faster it is to pass over a record than to make its part of a batch.
_SHORTCUT = "@shortcut"  # A bundle leaves out what is under this key.
_OTHER_STAGES = "the tf.data.Dataset has other shuffles or variables than it had"


class Reader(LoaderPass):
    _build: Build | None = None  # Until it is closed.

    @eagerly()
    def __init__(self, dataset: Any) -> None:
        """Does what iter(dataset) does."""
        self.loader, self.pipeline = dataset, Pipeline.of(dataset)
        self.iterator: Any = None
        self._taken = 0  # With the reads that have failed.
        self._tally: Cell | None = None  # Counts in its place, once the iterator has been lent.
        self._newest: Batch | None = None
        self._has_failed = self._has_ended = False
        self._pace = Pace.of(self.pipeline)
        self._checkpoint: dict[str, Any] | None = None
        self._start = Start.of(self.pipeline)
        build = self._take_build(0)
        self._start.salt = COUNTERS.new_seeds()[0] if build.salt else 0
        self._open(build)
        self._start.note_full_caches(self.pipeline)
        self._namer = Namer(self.pipeline, self._start)

    @property
    def taken(self) -> int:
        if not self._tally:
            return self._taken
        with eagerly():
            return int(self._tally.read())

    @property
    def _last(self) -> tuple[int, int] | None:
        """The hash of the last batch."""
        newest = None if self._tally else self._newest
        return newest.entry.data if newest and newest.entry else None

    def _take_build(self, skipped: int) -> Build:
        pipeline, dropped = self.pipeline, self._start.dropped
        for build in (self._build, pipeline.spare):
            if build and build.fits(pipeline, dropped, skipped):
                pipeline.spare = None if build is pipeline.spare else pipeline.spare
                return build
        return Build(pipeline, dropped, skipped)

    def _open(self, build: Build, is_lazy: bool = False) -> None:
        """At the start of the pass. The iterator's resource stays the same, as a compiled function
        may hold it."""
        self._build = build
        dataset = self.loader if build.dataset is None else build.dataset
        if self._tally:
            dataset = counting_in(self._tally, dataset)
        if is_lazy and self.loader.options().experimental_warm_start:
            options = tf.data.Options()
            options.experimental_warm_start = False
            dataset = dataset.with_options(options)
        if self.iterator is not None:
            if self._taken or self._tally or self.loader.options().experimental_warm_start:
                self._point_at(self.loader.take(0))  # Ends the threads, which may be drawing.
            self._start.put_back(self.pipeline)
        build.begin(self._start)
        with build.optimizing():
            if self.iterator is None:
                self.iterator = private_api.new_iterator()(dataset)
            else:
                self._point_at(dataset)
        self._set_taken(build.skipped)

    def _set_taken(self, count: int) -> None:
        self._taken, self._newest, self._has_ended = count, None, False
        if self._tally:
            self._tally.write(count)

    def _point_at(self, dataset: Any) -> None:
        variant = tf.data.experimental.to_variant(dataset)
        tf.raw_ops.MakeIterator(dataset=variant, iterator=self._resource)

    @property
    def _resource(self) -> Any:
        return private_api.iterator_resource(self.iterator)

    def lend(self) -> None:
        """Call before TensorFlow reads from the iterator by itself, as a compiled function does."""
        if not self._tally:
            with eagerly():
                count, self._tally, self._checkpoint = self._taken, Cell(0), None
                self._go_to(count, is_fresh=False)

    def close(self) -> None:
        """Ends the pipeline's threads. The position stays as it is."""
        self.iterator = None
        if self._build and not self._build.skipped and not self._tally:
            self.pipeline.spare = self._build
        self._build = None

    __del__ = close

    def read(self) -> Batch:
        with eagerly():
            if self._newest and not self._tally:
                self._take_checkpoint_if_due()
            number = self.taken
            try:
                value = self._next()
            except tf.errors.OpError as error:
                blamed(error, self._blame(number, error))
                raise
        find = functools.partial(self._namer.records_of, number)
        self._newest = Batch(value, entry=_hashes_of(value), find_records=find)
        return dataclasses.replace(self._newest)

    def _next(self) -> Any:
        try:
            value = next(self.iterator)
        except StopIteration:
            if self._build and not self._has_ended:
                self._build.write_back(self.pipeline)
            self._has_ended = True
            raise
        except tf.errors.OpError:
            self._taken, self._newest, self._has_failed = self._taken + 1, None, True
            raise
        self._taken += 1
        return value

    def _blame(self, number: int, error: Exception) -> Blame:
        fault = self._namer.fault_of(number, error)
        # Which other elements go with the bad one depends on how TensorFlow has fused the stages.
        self._namer.give_up(number)
        leave_out = functools.partial(self._leave_out, fault, number)
        return Blame(records=fault.records, leave_out=leave_out if fault.records else None)

    @eagerly()
    def _leave_out(self, fault: Fault, number: int) -> None:
        if fault.drop is None or fault.drop in self._start.dropped:
            raise Error(
                f"cannot leave {fault.records.origins()[0]} out: it fails as its file is read, "
                "within the function of an interleave, or after a random map before a shuffle; "
                "repair the file, or filter the dataset"
            )
        self._start.dropped += (fault.drop,)
        self._has_failed, self._checkpoint = False, None
        self._namer = Namer(self.pipeline, self._start)
        self._go_to(number, is_fresh=False)

    def skip(self) -> None:
        try:
            self.read()
        except tf.errors.OpError as error:
            with contextlib.suppress(Error):  # Else the read has taken its batch with it.
                if leave_out := blame_of(error).leave_out:
                    leave_out()
                    self.skip()

    def upcoming(self) -> _core.Records:
        return NO_RECORDS

    @eagerly()
    def remaining(self) -> int | None:
        count = int(self.loader.cardinality())
        return max(count - self.taken, 0) if count >= 0 else None

    # Checkpoints.

    def _can_have_checkpoint(self) -> bool:
        has_own_kernels = not self._build or self._build.has_own_kernels
        return not has_own_kernels and not self.pipeline.is_opaque and not self.pipeline.has_cache

    def _outside(self) -> str:
        assert self._build
        values = [read_variable(*it).tolist() for it in self._build.variables]
        return json.dumps([[it.generator.read() for it in self.pipeline.shuffles], values])

    def _take_checkpoint_if_due(self) -> None:
        if not self._pace.is_due(self.pipeline, self._newest and self._newest.value):
            return
        began, size = time.monotonic(), None
        with contextlib.suppress(tf.errors.OpError):  # A stage has no checkpoints.
            if self._build and self._can_have_checkpoint():
                size = 0
                if state := checkpoints.at_rest(self._resource, self._outside):
                    made = Checkpoint(self.taken, self._build.skipped, *state)
                    self._checkpoint, size = made.signed(self.pipeline), len(made.iterator)
        self._pace.note(began, size)

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._open(build := self._take_build(checkpoint.skipped), is_lazy=True)
        restore_iterator(self._resource, checkpoint.iterator)
        counts, values = json.loads(checkpoint.outside)
        self.pipeline.set_turns(counts)
        for variable, value in zip(build.variables, values, strict=True):
            write_variable(*variable, value)
        self._set_taken(checkpoint.taken)

    # Positions.

    @eagerly()
    def position(self) -> Any:
        if self._tally and self._build:
            self._take_checkpoint_if_due()
        now = [None if it.restarts else it.generator.read() for it in self.pipeline.shuffles]
        return {
            "counts": [self.taken],
            "last": self._last,
            "failed": self._has_failed,
            "ended": self._has_ended,
            "lent": bool(self._tally),
            "generators": {"start": self._start.capture(self.pipeline), "now": now},
        } | ({_SHORTCUT: self._checkpoint} if self._checkpoint else {})

    @eagerly()
    def resume(self, position: Any) -> list[str]:
        pipeline, changes, now = self.pipeline, [], []
        is_fresh = not self.taken and pipeline.outline is None  # Its shuffles cannot be set back.
        with reading_position():
            count, last = max(int(position["counts"][-1]), 0), position["last"]
            has_failed, has_ended = bool(position.get("failed")), bool(position.get("ended"))
            if position.get("lent") and not self._tally:
                self._tally, is_fresh = Cell(0), False
            if generators := position.get("generators"):
                now = [it if it is None else sample_count(it) for it in generators["now"]]
                if not self._start.restore(pipeline, generators["start"]):
                    changes, now = [_OTHER_STAGES], []
        fill_caches(pipeline, self._start)
        self._has_failed, self._namer = has_failed, Namer(pipeline, self._start)
        if has_failed:
            self._namer.give_up(0)
        if not self._take_shortcut(position.get(_SHORTCUT), count, last):
            self._go_to(count, is_fresh)
        is_same = self._last == last or bool(self._tally)
        if has_ended:
            with contextlib.suppress(StopIteration):
                self._next()
                is_same = False
        for shuffle, number in zip(pipeline.shuffles, now, strict=False):
            if number is not None:  # Other iterators may have moved it since.
                shuffle.generator.write(number)
        return changes or ([] if is_same else [OTHER_BATCHES])

    def _may_skip(self, count: int) -> bool:
        return count > 1 and not self._has_failed and not self.pipeline.is_opaque

    def _take_shortcut(self, saved: Any, count: int, last: Any) -> bool:
        """False if there is none, if it is no faster, or if it does not lead to the last batch."""
        self._checkpoint = None
        checkpoint = checkpoints.verified(saved, self.pipeline)
        if not checkpoint or checkpoint.taken > count or not self._can_have_checkpoint():
            return False
        if (count - checkpoint.taken) * _SKIP_SPEEDUP > count and self._may_skip(count):
            self._build = self._take_build(count - 1)
            if self._build.skips_all_work:
                return False
        try:
            self._restore(checkpoint)
            self._read_up_to(count)
        except (tf.errors.OpError, Error):
            return False
        self._checkpoint = saved if self._tally or self._last == last else None
        return self._checkpoint is not None

    def _go_to(self, count: int, is_fresh: bool) -> None:
        """`is_fresh` if the iterator is at the start. The last batch is made, to be compared."""
        if not is_fresh:
            self._open(self._take_build(count - 1 if self._may_skip(count) else 0))
        if count > 1 and not (self._build and self._build.skips_all_work):
            note(f"fast-forwarding the tf.data.Dataset by {count} batches")
        self._read_up_to(count)

    def _read_up_to(self, count: int) -> None:
        errors = (tf.errors.OpError,) if self._has_failed else ()
        try:
            while self._taken < count:
                with contextlib.suppress(*errors):
                    value = self._next()
                    if self._taken == count:
                        self._newest = Batch(value, entry=_hashes_of(value))
        except StopIteration:
            raise ends_early(count) from None


def _hashes_of(value: Any) -> _core.JournalEntry:
    try:
        return hash_batch(Batch(value))
    except (ValueError, TypeError, RecursionError, tf.errors.OpError):  # Such as nested datasets.
        return hash_batch(Batch(None))


@contextlib.contextmanager
def reading_position() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise Error("the snapshot's position in the tf.data.Dataset is not well formed") from None
