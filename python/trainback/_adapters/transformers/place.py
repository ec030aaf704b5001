"""Where the Trainer's loop stands within an epoch. It keeps that in variables of its own.

Its own way back there counts updates, and loses the place where accumulation does not divide an
epoch or the data has no length. So a restart begins the epoch, is given no batches for the turns
that are done, and has the variables set.
"""

from typing import Any

from trainback._adapters.transformers.private_api import LoopVariables

_OF_AN_EPOCH = ("step", "steps_skipped")
_OF_THE_RUN = ("total_batched_samples", "grad_norm", "learning_rate")


class Place:
    def __init__(self) -> None:
        self._variables: LoopVariables | None = None
        self._turn = 0  # The next one of the loop within the epoch.
        self._is_in_epoch = False
        self._saved: dict[str, Any] | None = None  # Until the loop has got there.

    def leave_epoch(self) -> None:
        self._is_in_epoch, self._turn = False, 0

    def enter_turn(self) -> bool:
        """Call when the Trainer asks for batches. False for a turn that is done already."""
        if not self._is_in_epoch:
            self._variables, self._is_in_epoch = LoopVariables("step", "update_step"), True
        assert self._variables
        self._turn = self._variables["update_step"]
        if self._saved is None:
            return True
        self._variables.set(self._saved["variables"])
        return bool(self._turn >= self._saved["turn"])

    def take_turn(self) -> None:
        self._turn, self._saved = self._turn + 1, None

    def capture(self) -> dict[str, Any]:
        names = (*_OF_THE_RUN, *_OF_AN_EPOCH) if self._is_in_epoch else _OF_THE_RUN
        variables = self._variables.get(*names) if self._variables else {}
        return self._saved or {"turn": self._turn, "variables": variables}

    def restore(self, saved: dict[str, Any]) -> None:
        known = {k: it for k, it in saved["variables"].items() if k in _OF_AN_EPOCH + _OF_THE_RUN}
        self._saved = {"turn": saved["turn"], "variables": known}

    @staticmethod
    def after(updates: int, size: int) -> dict[str, Any]:
        """For a snapshot of trainback 0.1.0, which has only the count of updates in the epoch."""
        return {"turn": updates, "variables": {"step": updates * size - 1}}
