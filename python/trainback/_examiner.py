"""Stands between a loop and its data when a replay asks more of a step than to run it, or when
the run is a fork that skips some of the data."""

from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._frameworks import loaded
from trainback._place import Place
from trainback._sources.contents import hash_batch, leaves, only_rows
from trainback._sources.source import Batch, Source, Surroundings
from trainback._state import arrays, tree
from trainback._state.tracked import Tracked


def facts_of(batch: Batch, entry: _core.JournalEntry, epoch: int) -> dict[str, Any]:
    """What a kept batch needs beside it, to stand in for the data in its step."""
    origins = [(it.file, it.index, it.offset) for it in batch.records.origins()]
    return {
        "epoch": epoch,
        "files": b"\0".join(file for file, _, _ in origins),
        "places": [number for _, *place in origins for number in place],
        # Not every batch comes back as the same types, and some are hashed as their files were.
        "hashes": [*entry.data, entry.cursor],
    }


class Examiner:
    def __init__(self, session: _core.Session, tracked: Tracked) -> None:
        self._session, self._tracked = session, tracked
        # A bundle that holds every batch never touches the script's data.
        self.detached = session.given_batch() is not None
        self.position: Any = None  # The data's, while it is detached.
        self._skipping = (-1, 0)  # Before which step, and how many batches are still to go.
        self._rows = 0  # Of the step under way.
        self._end_probe: Callable[[], None] | None = None

    def fetch(self, source: Source, place: Place, around: Surroundings) -> Batch | None:
        batch = self._given(place, around) if self.detached else self._read(source, place)
        if batch is None:
            return None
        if (rows := self._session.rows()) is not None:
            batch = _narrowed(batch, rows)
        if self._session.keeps_batch():
            facts = facts_of(batch, hash_batch(batch), place.epoch) | {
                "position": self.position if self.detached else source.position(),
                "generators": around.generator_states(),
                "batch": place.batch,
            }
            kept = tree.encode({"batch": batch.value, "facts": facts})
            self._session.keep_batch(kept, batch.records)
        self._rows = len(batch.records)
        self._show_batch(batch)
        return batch

    def _given(self, place: Place, around: Surroundings) -> Batch | None:
        if (state := self._session.given_batch()) is None:
            raise Error(f"the bundle lacks the batch of step {place.step}")
        saved = tree.SavedState(state)
        try:
            kept = saved.read("facts")
            if kept["epoch"] > place.epoch:
                return None
            records, entry = _core.Records([]), _core.JournalEntry()
            files, places = kept["files"].split(b"\0"), kept["places"]
            for file, index, offset in zip(files, places[::2], places[1::2], strict=False):
                records.append(file, index, offset)
            entry.data, entry.cursor = tuple(kept["hashes"][:2]), kept["hashes"][2]
            if "generators" in kept:  # Reading the batch may have drawn from them.
                around.set_generator_states(kept["generators"])
                self.position, place.batch = kept["position"], int(kept["batch"])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Error(f"the bundle's batch is not well formed: {error!r}") from error
        return Batch(saved.read("batch"), records, entry)

    def _read(self, source: Source, place: Place) -> Batch | None:
        if self._skipping[0] != place.step:
            self._skipping = place.step, self._session.batches_to_skip()
        while self._skipping[1] > 0:
            if not source.skip():
                return None
            self._skipping = place.step, self._skipping[1] - 1
            place.batch += 1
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
                rows = self._session.rows_not_skipped(batch.records)
                if rows or not batch.records:
                    return _narrowed(batch, rows)
            place.batch += 1

    def _show_batch(self, batch: Batch) -> None:
        if self._session.wants("input"):
            parts = {f"batch{_as_path(path)}": part for path, part in leaves(batch.value)}
            self._show("input", "batch", {}, parts)
        if self._end_probe is None and self._session.wants("gradients") and loaded("torch"):
            from trainback._torch.probe import ModuleProbe

            self._end_probe = ModuleProbe(
                self._tracked.objects, self._session.wants, self._show
            ).end

    def _show(self, phase: str, name: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._session.show(phase, name, _arrays_of(inputs), _arrays_of(outputs), self._rows)

    def end_step(self) -> None:
        if self._end_probe:
            self._end_probe()


def _narrowed(batch: Batch, rows: list[int]) -> Batch:
    origins = batch.records.origins()
    if len(rows) == len(origins):
        return batch
    records = _core.Records([])
    for row in rows:
        records.append(origins[row].file, origins[row].index, origins[row].offset)
    return Batch(only_rows(batch.value, rows, len(origins)), records)


def _as_path(place: str) -> str:
    return place.replace("[", "/").replace("]", "").replace("'", "")


def _arrays_of(values: dict[str, Any]) -> _core.State:
    state = _core.State()
    for name, value in values.items():
        if library := arrays.library_of(value):
            try:
                flat = arrays.flatten(value, library)
            except TypeError:
                continue
            state.lend(name, flat.dtype, list(flat.shape), flat.data, False)
    return state
