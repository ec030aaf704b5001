"""How far a loop has come in its script and in its data, as a snapshot holds it."""

import json
from dataclasses import dataclass, field
from typing import Any

from trainback._core import Error
from trainback._state import tree

NEWEST = 2**63 - 1  # Beyond every step.
_COUNTS = ("step", "epoch", "batch")
_INCIDENTAL = ("call", "first_epoch", "broke")


@dataclass
class CallNotes:
    """What lets a restart recognize the call of steps() that is under way. It holds no text."""

    # By a hash of their names: the variables that have gone up by one at each call.
    counters: dict[str, int] = field(default_factory=dict)
    line: int = 0  # A hash of the calling line, unless all calls have come from one.
    epochs: int = -1  # The call's argument, if that is known and not None.

    loop: int = -1  # Which of the script's calls of epochs() came last, if any did.
    turn: int = 0  # The epoch that it has yielded last, or all that it had once it has ended.
    turn_call: int = 0  # The number of the first call of steps() after that.
    loop_ended: bool = False
    data_carries_state: bool = False  # As Source.carries_state() said when the loop ended.


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0  # The passes that are complete.
    batch: int = 0  # Within the pass.
    call: int = 0  # Which of the script's calls of steps() this is,
    first_epoch: int = 0  # and the epoch with which that call began.
    broke: int = 0  # 1 if `break` ended the last step, perhaps before it had trained.
    notes: CallNotes = field(default_factory=CallNotes)

    def capture(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        rest = {name: getattr(self, name) for name in _INCIDENTAL}
        rest["notes"] = json.dumps(vars(self.notes))
        return counts | {name: tree.Incidental(value) for name, value in rest.items()}

    @staticmethod
    def of(saved: tree.SavedState) -> "Progress":
        try:
            values = saved.read("@loop")
            numbers = {name: values[name] for name in (*_COUNTS, *_INCIDENTAL)}
            notes = _notes_in(values)
            is_typed = all(type(getattr(notes, k)) is type(v) for k, v in vars(CallNotes()).items())
            counts = (*numbers.values(), *notes.counters.values(), notes.turn, notes.turn_call)
            if is_typed and all(type(it) is int and it >= 0 for it in counts):
                return Progress(**numbers, notes=notes)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            pass
        raise Error("the snapshot's @loop is not well formed")


def _notes_in(values: dict[str, Any]) -> CallNotes:
    if "notes" in values:
        return CallNotes(**json.loads(values["notes"]))
    # Snapshots of trainback 0.1.0 hold one counter, or 0 for none.
    return CallNotes({str(values["counter"]): values["count"]} if values["counter"] else {})
