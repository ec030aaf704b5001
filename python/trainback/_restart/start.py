"""Chooses the snapshot that a restart goes on from."""

from trainback import _core
from trainback._notes import note
from trainback._place import NEWEST, Place
from trainback._restart.notes import ScriptNotes
from trainback._state import tree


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
    if earlier is None or (before := run.load_nearest(earlier, note)) is None:
        return found[1], None
    return before[1], before[0]
