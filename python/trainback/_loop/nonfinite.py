"""Finds where a loss that is not finite came from."""

from collections.abc import Callable

from trainback import _core
from trainback._base.errors import Blame, NonFiniteError, blamed
from trainback._interface import registry
from trainback._interface.adapter import NonFiniteProbe
from trainback._interface.source import Batch
from trainback._sources.batches import nonfinite_rows
from trainback._state.tracked import Tracked

_PROBED_STEPS = 16  # Before the one that failed.


class NonFiniteSearch:
    """A recording looks only at the batch. A replay of the failure probes the model too."""

    def __init__(self, tracked: Tracked) -> None:
        self.make_probe: Callable[[], NonFiniteProbe | None] = lambda: registry.first_answer(
            lambda it: it.nonfinite_probe(tracked.objects)
        )
        self._probe: NonFiniteProbe | None = None

    def begin_step(self, expected: _core.Failure, step: int, batch: Batch) -> None:
        if expected.kind == "nonfinite" and expected.step - step < _PROBED_STEPS:
            self._probe = self._probe or self.make_probe()
            if self._probe:
                self._probe.begin_step(step, batch)

    def error_for(self, loss: float, step: int, batch: Batch) -> Exception:
        message = f"the loss of step {step} is {loss}"
        rows = nonfinite_rows(batch.value, len(batch.records))
        blame = Blame("nonfinite", "loss", message, rows or None)
        if self._probe and (culprit := self._probe.culprit()):
            message = f"{message}: {culprit.message}"
            blame = culprit._replace(message=message)
            if rows:
                blame = blame._replace(rows=rows, records=None)
        return blamed(NonFiniteError(message), blame)
