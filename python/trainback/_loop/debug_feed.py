"""Stands between a loop and its data when a replay asks more of a step than to run it, or when
the run is a fork that skips some of the data."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._base.errors import blame_of
from trainback._base.messages import note
from trainback._base.records import Samples
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.adapter import Probe
from trainback._interface.source import Batch, DataContext, Source, length_of
from trainback._loop import kept_batches
from trainback._loop.kept_batches import LATER, Stored
from trainback._loop.progress import Progress
from trainback._loop.step import facts_of
from trainback._sources.batches import hash_batch, leaves
from trainback._sources.subsets import copy_of, narrowed, rows_within
from trainback._state import arrays, tree
from trainback._state.tracked import Tracked

_MOST_BATCHES_KEPT = 256  # Of one step. They are written again with each further one.
_NOTHING_NEW = Batch(None)  # The step has no more of the records that it is to train on.


class BundledData(Source):
    """Stands in for the script's data if a bundle holds every batch. It only keeps the position."""

    def __init__(self) -> None:
        super().__init__(None)
        self.kept_position: Any = None
        self.collate: Any = None

    def start(self, epoch: int, context: DataContext) -> None:
        pass

    def position(self) -> Any:
        return self.kept_position

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.kept_position = position

    resume_resized = resume

    def fetch(self) -> None:
        """The feed reads the bundle."""

    def collate_function(self) -> Any:
        return self.collate


@dataclasses.dataclass
class _Reads:
    """The batches of the step under way."""

    step: int = -1
    given: int = 0  # To the script.
    taken: int = 0  # From the data or the bundle,
    rows: int = 0  # with this many records in all.
    last: dict[int, Any] = dataclasses.field(default_factory=dict)  # Given, by the id of the data.
    bundled: list[Stored] | None = None
    kept: list[Stored] | None = dataclasses.field(default_factory=list)  # None if that has failed.


class DebugFeed:
    """It is also the ProbeRequest that an adapter's probe is given."""

    _reads_once = True  # Whether each step has one batch.

    def __init__(
        self, session: _core.Session, tracked: Tracked, all_agree: Callable[[bool], bool] = bool
    ) -> None:
        """`all_agree` says whether every rank has rows left of the batch that it has read."""
        self._session, self._tracked, self._all_agree = session, tracked, all_agree
        self._bundled = None if session.given_batch() is None else BundledData()
        self._reads = _Reads()
        Samples.are_wanted = session.may_narrow_batches() or bool(session.expected_failure())
        self._skipping = (-1, 0)  # Before which step, and how many batches are still to go.
        self._rows = 0  # Of the step under way.
        self._probe: Probe | None = None
        # A replay does whatever the recording did, even if an older release let a skip go unused.
        self._checks_skips = session.replayed_steps() is None
        self._needs_records = not self._checks_skips or bool(session.records_to_skip())
        self._has_found_records = False

    def source_for(self, source: Source) -> Source:
        if self._bundled is None:
            return source
        self._bundled.kind, self._bundled.data = source.kind, source.data
        self._bundled.keeper, self._bundled.restores_data = source.keeper, True
        self._bundled.collate = source.collate_function()
        return self._bundled

    def fetch(
        self, source: Source, progress: Progress, context: DataContext, is_first: bool = True
    ) -> Batch | None:
        """A step's first batch, or a further one. Its rows are counted through all of them."""
        if self._reads.step != progress.step or (is_first and self._reads.given):
            self._reads = _Reads(progress.step)
        reads, wanted = self._reads, self._session.rows()
        if (batch := self._next_wanted(source, progress, context, wanted)) is None:
            return None
        reads.given += 1
        if batch is _NOTHING_NEW:  # The script still needs a batch, so it gets one again.
            last = reads.last.get(id(source.data), [*reads.last.values()][-1])
            return Batch(copy_of(last))
        if wanted is not None or self._bundled:
            reads.last[id(source.data)] = batch.value if self._reads_once else copy_of(batch.value)
        if self._session.keeps_batch():
            self._keep(batch, source, progress, context)
        self._rows = len(batch.records) if is_first else 0
        self._show_batch(batch)
        return batch

    def _next_wanted(
        self, source: Source, progress: Progress, context: DataContext, wanted: list[int] | None
    ) -> Batch | None:
        reads = self._reads
        while True:
            is_past = wanted is not None and reads.rows > max(wanted, default=-1)
            has_given = id(source.data) in reads.last
            if is_past and reads.taken > reads.given:  # This read was made up for earlier.
                return _NOTHING_NEW
            batch = self._take(source, progress, context)
            if batch is None or batch is _NOTHING_NEW or wanted is None or not batch.records:
                return batch
            rows = rows_within(wanted, reads.rows, batch)
            reads.rows += len(batch.records)
            if is_past and has_given:
                return _NOTHING_NEW
            if rows or is_past:  # Another loader's batch cannot stand in for this one.
                return narrowed(batch, rows or ([0] if reads.given else []))

    def _take(self, source: Source, progress: Progress, context: DataContext) -> Batch | None:
        reads = self._reads
        if self._bundled and reads.bundled is None:
            if (state := self._session.given_batch()) is None:
                raise Error(f"the bundle lacks the batch of step {progress.step}")
            first = kept_batches.read_stored(state)
            later = first.get(LATER, [])
            reads.bundled = [first, *later] if type(later) is list else [first]
        if not self._bundled:
            batch = self._read(source, progress)
        elif reads.bundled and reads.taken < len(reads.bundled):
            batch = self._from_bundle(reads.bundled[reads.taken], source, progress, context)
        else:
            return _NOTHING_NEW if reads.given else None
        reads.taken += batch is not None
        return batch

    def _from_bundle(
        self, kept: Stored, source: Source, progress: Progress, context: DataContext
    ) -> Batch | None:
        assert self._bundled
        batch, facts = kept_batches.restored(kept, source.collate_function())
        try:
            if facts["epoch"] > progress.epoch:
                return None
            if "generators" in facts:  # Reading the batch may have drawn from them.
                context.set_generator_states(facts["generators"])
                self._bundled.kept_position, progress.batch = facts["position"], int(facts["batch"])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Error(f"the bundle's batch is not well formed: {error!r}") from error
        return batch

    def _keep(self, batch: Batch, source: Source, progress: Progress, context: DataContext) -> None:
        """Hands over all the step's batches so far, since the step may crash on this one."""
        if (kept := self._reads.kept) is None:
            return
        facts = facts_of(batch, hash_batch(batch), progress.epoch) | {
            "position": source.position(),
            "generators": context.generator_states(),
            "batch": progress.batch,
        }
        try:
            if len(kept) == _MOST_BATCHES_KEPT:
                raise Error(f"the step has more than {_MOST_BATCHES_KEPT}")
            state = tree.encode(kept_batches.stored(batch, facts, with_samples=True))
        except Error as error:
            note(f"a batch of step {progress.step} cannot be kept: {error}")
            self._reads.kept = None
            if kept:  # Without the list of the later ones, a replay reads them from the data.
                self._session.keep_batch(tree.encode(kept[0]), kept_batches.records_in(kept[:1]))
            return
        kept.append(kept_batches.read_stored(state))  # A copy, since the script may change it.
        whole = tree.encode(kept[0] | {LATER: kept[1:]})
        self._session.keep_batch(whole, kept_batches.records_in(kept))

    def _read(self, source: Source, progress: Progress) -> Batch | None:
        if self._checks_skips:
            self._require_skippable_steps(source, progress)
        if self._skipping[0] != progress.step:
            self._skipping = progress.step, self._session.batches_to_skip()
        while self._skipping[1] > 0:
            if not source.skip():
                return None
            self._skipping = progress.step, self._skipping[1] - 1
            progress.batch += 1
        while True:
            upcoming = source.upcoming()
            try:
                batch = source.fetch()
            except Exception as error:
                blame = blame_of(error)
                named = blame.records if blame.leave_out and blame.records else upcoming
                if len(self._session.rows_not_skipped(named)) == len(named):
                    raise
                if blame.leave_out:
                    blame.leave_out()
                    continue
                source.skip()  # The record cannot even be read, and takes its batch with it.
                self._all_agree(False)
            else:
                if batch is None:
                    return None
                if batch.find_records and self._needs_records:
                    batch.name_records()
                    self._has_found_records = False  # Such a search may give up at any batch.
                if self._checks_skips and not self._has_found_records:
                    self._require_skippable_records(batch)
                rows = self._session.rows_not_skipped(batch.records)
                if self._all_agree(bool(rows or not batch.records)):
                    return narrowed(batch, rows)
            progress.batch += 1

    def _require_skippable_steps(self, source: Source, progress: Progress) -> None:
        if not _is_counter(source.data) or (step := self._session.next_skipping_step()) is None:
            return
        length = length_of(source.data)
        if length is None or step - progress.step < length - progress.batch:
            raise Error(
                f"this fork is to skip the batch of step {step}, but the loop counts its steps and "
                "makes each batch by itself, so the same batches would come. Give steps the data "
                "to iterate over; if the count alone chooses the batch, give it list(range(n))"
            )

    def _require_skippable_records(self, batch: Batch) -> None:
        if skipped := self._session.records_to_skip():
            origins = batch.records.origins()
            if not origins:
                raise Error(
                    f"this fork is to skip {skipped[0]}, but the loop's batches do not say which "
                    "records they hold. That takes a loader over an indexed dataset, or "
                    "a pipeline that can be followed; --skip-steps passes over whole batches"
                )
            if (named := [it for it in skipped if it.file]) and not origins[0].file:
                raise Error(
                    f"this fork is to skip {named[0]}, but the loop's samples have no file; fork "
                    f"with --skip-record {named[0].index}"
                )
        self._has_found_records = True

    def _show_batch(self, batch: Batch) -> None:
        if self.wants("input"):
            parts = {f"batch{_as_path(path)}": part for path, part in leaves(batch.value)}
            self.show("input", "batch", {}, parts)
        if self._probe is None and self.wants("gradients"):
            self._probe = registry.first_answer(lambda it: it.probe(self._tracked.objects, self))
            for adapter in registry.adapters() if self._session.runs_uncompiled() else ():
                adapter.stop_compiling()

    def wants(self, phase: str) -> bool:
        return self._session.wants(phase)

    def show(self, phase: str, name: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._session.show(phase, name, arrays_of(inputs), arrays_of(outputs), self._rows)

    def end_step(self) -> None:
        if self._probe:
            self._probe.end_step()
            note_compiled_code(self._session)


def _is_counter(data: Any) -> bool:
    """A range with another stride gives places in the data."""
    counter = getattr(data, "iterable", data)  # Within a progress bar.
    return isinstance(counter, itertools.count) or (type(counter) is range and counter.step == 1)


def note_compiled_code(session: _core.Session) -> None:
    """Call before reporting a replayed step."""
    if any(it.has_compiled() for it in registry.adapters()):
        session.note_compiled_code()


def _as_path(subscripts: str) -> str:
    return subscripts.replace("[", "/").replace("]", "").replace("'", "")


def arrays_of(values: dict[str, Any]) -> _core.State:
    state = _core.State()
    for name, value in values.items():
        if library := arrays.library_of(value):
            try:
                flat = library.flatten(value)
            except TypeError:
                continue
            state.lend(name, flat.dtype, list(flat.shape), flat.data, False)
    return state
