"""Stands between a loop and its data when a replay asks more of a step than to run it, or when
the run is a fork that skips some of the data."""

import itertools
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.adapter import Probe
from trainback._interface.source import Batch, DataContext, Source, length_of
from trainback._loop.progress import Progress
from trainback._loop.step import facts_of
from trainback._sources.batches import hash_batch, leaves, only_rows
from trainback._state import arrays, tree
from trainback._state.tracked import Tracked


class BundledData(Source):
    """Stands in for the script's data if a bundle holds every batch. It only keeps the position."""

    def __init__(self) -> None:
        super().__init__(None)
        self.kept_position: Any = None

    def start(self, epoch: int, context: DataContext) -> None:
        pass

    def position(self) -> Any:
        return self.kept_position

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.kept_position = position

    resume_resized = resume

    def fetch(self) -> None:
        """The feed reads the bundle."""


class DebugFeed:
    """It is also the ProbeRequest that an adapter's probe is given."""

    def __init__(self, session: _core.Session, tracked: Tracked) -> None:
        self._session, self._tracked = session, tracked
        self._bundled = None if session.given_batch() is None else BundledData()
        self._skipping = (-1, 0)  # Before which step, and how many batches are still to go.
        self._rows = 0  # Of the step under way.
        self._probe: Probe | None = None
        # A replay does whatever the recording did, even if an older release let a skip go unused.
        self._checks_skips = session.replayed_steps() is None
        self._has_found_records = False

    def source_for(self, source: Source) -> Source:
        if self._bundled is None:
            return source
        self._bundled.kind, self._bundled.data = source.kind, source.data
        self._bundled.keeper, self._bundled.restores_data = source.keeper, True
        return self._bundled

    def fetch(self, source: Source, progress: Progress, context: DataContext) -> Batch | None:
        if self._bundled:
            batch = self._from_bundle(self._bundled, progress, context)
        else:
            batch = self._read(source, progress)
        if batch is None:
            return None
        if (rows := self._session.rows()) is not None:
            batch = _narrowed(batch, rows)
        if self._session.keeps_batch():
            facts = facts_of(batch, hash_batch(batch), progress.epoch) | {
                "position": source.position(),
                "generators": context.generator_states(),
                "batch": progress.batch,
            }
            kept = tree.encode({"batch": batch.value, "facts": facts})
            self._session.keep_batch(kept, batch.records)
        self._rows = len(batch.records)
        self._show_batch(batch)
        return batch

    def _from_bundle(
        self, data: BundledData, progress: Progress, context: DataContext
    ) -> Batch | None:
        if (state := self._session.given_batch()) is None:
            raise Error(f"the bundle lacks the batch of step {progress.step}")
        saved = tree.SavedState(state)
        try:
            kept = saved.read("facts")
            if kept["epoch"] > progress.epoch:
                return None
            records, entry = _core.Records([]), _core.JournalEntry()
            files, places = kept["files"].split(b"\0"), kept["places"]
            for file, index, offset in zip(files, places[::2], places[1::2], strict=False):
                records.append(file, index, offset)
            entry.data, entry.cursor = tuple(kept["hashes"][:2]), kept["hashes"][2]
            if "generators" in kept:  # Reading the batch may have drawn from them.
                context.set_generator_states(kept["generators"])
                data.kept_position, progress.batch = kept["position"], int(kept["batch"])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Error(f"the bundle's batch is not well formed: {error!r}") from error
        return Batch(saved.read("batch"), records, entry)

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
            except Exception:
                if len(self._session.rows_not_skipped(upcoming)) == len(upcoming):
                    raise
                source.skip()  # The record cannot even be read, and takes its batch with it.
            else:
                if batch is None:
                    return None
                if self._checks_skips and not self._has_found_records:
                    self._require_skippable_records(batch)
                rows = self._session.rows_not_skipped(batch.records)
                if rows or not batch.records:
                    return _narrowed(batch, rows)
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
                    "trainback.data; --skip-steps passes over whole batches"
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

    def wants(self, phase: str) -> bool:
        return self._session.wants(phase)

    def show(self, phase: str, name: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._session.show(phase, name, _arrays_of(inputs), _arrays_of(outputs), self._rows)

    def end_step(self) -> None:
        if self._probe:
            self._probe.end_step()


def _is_counter(data: Any) -> bool:
    """A range with another stride gives places in the data."""
    counter = getattr(data, "iterable", data)  # Within a progress bar.
    return isinstance(counter, itertools.count) or (type(counter) is range and counter.step == 1)


def _narrowed(batch: Batch, rows: list[int]) -> Batch:
    origins = batch.records.origins()
    if len(rows) == len(origins):
        return batch
    records = _core.Records([])
    for row in rows:
        records.append(origins[row].file, origins[row].index, origins[row].offset)
    return Batch(only_rows(batch.value, rows, len(origins)), records)


def _as_path(subscripts: str) -> str:
    return subscripts.replace("[", "/").replace("]", "").replace("'", "")


def _arrays_of(values: dict[str, Any]) -> _core.State:
    state = _core.State()
    for name, value in values.items():
        if library := arrays.library_of(value):
            try:
                flat = library.flatten(value)
            except TypeError:
                continue
            state.lend(name, flat.dtype, list(flat.shape), flat.data, False)
    return state
