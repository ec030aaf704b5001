"""Chooses the snapshot that a restart goes on from."""

from trainback import _core
from trainback._notes import note
from trainback._place import NEWEST, Place
from trainback._restart.notes import ScriptNotes
from trainback._state import tree

NO_TURNS = ("NameError", "UnboundLocalError", "ZeroDivisionError")


def starting_snapshot(run: _core.RunFolder) -> tuple[_core.State | None, int | None]:
    """Its state, and its step if it is not the newest."""
    if (found := run.load_nearest(NEWEST, note)) is None:
        return None, None
    saved = tree.SavedState(found[1])
    notes, earlier = ScriptNotes.of(saved), None
    if Place.of(saved).broke:
        earlier = found[0] - 1  # Only the script knows whether it would break there again.
    elif (
        notes and notes.variables and (earlier := run.snapshot_with_steps_to_compare()) is not None
    ):
        names = ", ".join(f"`{it.partition(':')[2]}`" for it in notes.variables)
        note(
            f"too few steps follow snapshot {found[0]} to show whether {names}, which nobody "
            "tracks, decide anything, so the run starts from the snapshot before"
        )
    elif _lacked_the_epochs_steps(run, found[0]):
        earlier = run.snapshot_with_steps_to_compare()
    if earlier is None or (before := run.load_nearest(earlier, note)) is None:
        return found[1], None
    return before[1], before[0]


def _lacked_the_epochs_steps(run: _core.RunFolder, step: int) -> bool:
    """Whether the run failed as the code after an epoch does when that has had no turns."""
    failure = run.failure() if run.has_failure() else None
    return bool(failure and failure[0].step == step and failure[0].message.startswith(NO_TURNS))
