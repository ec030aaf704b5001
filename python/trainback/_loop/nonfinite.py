"""Finds where a loss that is not finite came from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainback import _core
from trainback._base.errors import Blame, NonFiniteError, blamed
from trainback._interface import registry
from trainback._interface.adapter import NonFiniteProbe
from trainback._interface.source import Batch
from trainback._sources.batches import leaves, nonfinite_rows
from trainback._sources.subsets import records_of, spoiled_samples
from trainback._state import arrays
from trainback._state.tracked import Tracked

_PROBED_STEPS = 16  # Before the one that failed.
# Stands for a loss that the script keeps in no variable, once the step has spoiled the weights.
UNSEEN_LOSS = float("nan")


class _Flaw(NamedTuple):
    """A part of a batch that is not finite."""

    words: str  # Such as "is all NaN".
    path: str
    batches: list[Batch]  # Those of the step that have it.

    def records(self) -> _core.Records:
        """Of the samples that brought it, or else of its batches."""
        origins = []
        for batch in self.batches:
            own = batch.records.origins()
            origins += [own[row] for row in spoiled_samples(batch, self.path)] or own
        return records_of(origins)


class NonFiniteSearch:
    """A recording looks only at the batch. A replay of the failure probes the model too."""

    def __init__(self, tracked: Tracked) -> None:
        self.make_probe: Callable[[], NonFiniteProbe | None] = lambda: registry.first_answer(
            lambda it: it.nonfinite_probe(tracked.objects)
        )
        self._probe: NonFiniteProbe | None = None
        self._flaws: dict[int, dict[str, _Flaw]] = {}  # By step, and by part.

    def begin_step(self, expected: _core.Failure, step: int, batch: Batch) -> None:
        if expected.kind == "nonfinite" and expected.step - step < _PROBED_STEPS:
            self._flaws[step] = _add_flaws(batch, {})
            self._flaws.pop(step - _PROBED_STEPS, None)
            self._probe = self._probe or self.make_probe()
            if self._probe:
                self._probe.begin_step(step, batch)

    def add_batch(self, step: int, batch: Batch) -> None:
        """For a step that reads more than one."""
        if step in self._flaws:
            _add_flaws(batch, self._flaws[step])
            if self._probe and batch.records:
                self._probe.add_batch(batch)

    def error_for(self, loss: float, step: int, batch: Batch) -> Exception:
        message = f"the {'update' if loss is UNSEEN_LOSS else 'loss'} of step {step} is {loss}"
        batch.name_records()
        rows = nonfinite_rows(batch.value, len(batch.records))
        blame = Blame("nonfinite", "loss", message, rows or None, batch.records if rows else None)
        culprit = self._probe.culprit() if self._probe else None
        if step not in self._flaws:
            self._flaws[step] = _add_flaws(batch, {})
        if found := self._flaw_at_fault(step, culprit):
            at, part, flaw = found
            message = f"{message}: in the data of step {at}, {part} {flaw.words}"
            blame = Blame("nonfinite", "the data", message, None, flaw.records())
        elif culprit:
            message = f"{message}: {culprit.message}"
            blame = culprit._replace(message=message)
            if rows:
                blame = blame._replace(rows=rows, records=batch.records)
        return blamed(NonFiniteError(message), blame)

    def _flaw_at_fault(self, failing: int, culprit: Blame | None) -> tuple[int, str, _Flaw] | None:
        """The flaw in the batch of the step in which the first bad value appeared, unless earlier
        steps took the same flaw without harm, as they do a missing label."""
        steps = sorted(it for it in self._flaws if it <= failing)
        said = (culprit.message if culprit else None) or ""
        suspects = [it for it in steps if f" in step {it} " in said]
        for step in suspects or steps[-2:]:  # A bad gradient shows only in the next loss.
            usual = {part for it in steps if it < step for part in self._flaws[it]}
            for part, flaw in self._flaws[step].items():
                if part not in usual:
                    return step, part, flaw
        return None


def has_flaws(batch: Batch) -> bool:
    return bool(_add_flaws(batch, {}))


def _add_flaws(batch: Batch, flaws: dict[str, _Flaw]) -> dict[str, _Flaw]:
    for part in batch.parts:
        _add_flaws(part, flaws)
    for path, leaf in () if batch.parts else leaves(batch.value):
        floats = arrays.as_floats(leaf)
        if floats is None or (finite := np.isfinite(floats)).all():
            continue
        rows, nans = nonfinite_rows(leaf, len(batch.records)), np.isnan(floats)
        is_everywhere = len(rows) == len(batch.records) != 1
        if is_everywhere and finite.any() and (floats[~finite] == -np.inf).all():
            continue  # A mask.
        kind = "NaN" if nans.any() else "Inf"
        is_all = nans.all() or not (finite.any() or nans.any())
        words = f"is all {kind}" if is_all else f"holds {kind}"
        flaws.setdefault(f"batch{path}", _Flaw(words, path, [])).batches.append(batch)
    return flaws
