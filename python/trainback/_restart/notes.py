"""What a snapshot notes of the script beside its state, for the restart that goes on from it."""

import json
from dataclasses import dataclass, field

from trainback._core import Error
from trainback._state import tree

NAME = "@script"


@dataclass
class ScriptNotes:
    settings: dict[str, str] = field(default_factory=dict)  # Of the tracked objects, as built.
    data: dict[str, str] = field(default_factory=dict)  # The settings of the pass's data.
    contents: str = ""  # A fingerprint of that data,
    is_new_data: bool = False  # and whether the pass before had another.
    variables: dict[str, str] = field(default_factory=dict)  # As from VariableMonitor.changed().
    first_step: int = -1  # Of the call of steps(), if that is known.

    def capture(self) -> tree.Incidental:
        return tree.Incidental({"notes": json.dumps(vars(self))})

    @staticmethod
    def of(saved: tree.SavedState) -> "ScriptNotes | None":
        """Nothing for a snapshot of the first release."""
        if NAME not in saved.names() or (stored := saved.read(NAME)) is None:
            return None
        try:
            notes = ScriptNotes(**json.loads(stored["notes"]))
            texts = (*notes.settings.values(), *notes.data.values(), *notes.variables.values())
            if type(notes.first_step) is int and all(type(it) is str for it in texts):
                return notes
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        raise Error(f"the snapshot's {NAME} is not well formed")
