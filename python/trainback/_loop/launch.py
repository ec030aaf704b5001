"""What this process is to do with a run, and the snapshot that it starts from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainback import _core
from trainback._base import ranks
from trainback._base.messages import command_line, note
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.group import ProcessGroup
from trainback._loop.debug_feed import DebugFeed
from trainback._loop.progress import NEWEST, Progress
from trainback._ranks.snapshots import LeaderSnapshots
from trainback._ranks.team import Follower, Leader, join
from trainback._restart.notes import ScriptNotes
from trainback._state import rank_states
from trainback._state.tree import SavedState

# What the code after an epoch raises if it needs a turn of the loop over steps, and had none.
NO_TURNS = ("NameError", "UnboundLocalError", "ZeroDivisionError")


def process_group() -> ProcessGroup | None:
    return registry.first_answer(lambda it: it.process_group())


@dataclass
class Launch:
    folder: Path
    cadence: _core.Cadence
    keep_streams: bool
    accepts: bool  # Whether to go on although the script has changed.
    task: str = "record"  # Or "replay" or "trace", if the `trainback` command says so.
    debugging: bool = False
    entropy: str | None = None  # The run's, if `trainback record` has started the script.
    recorded: bool = True  # Not after run.restore() of an older snapshot.
    channel: _core.Channel | None = None  # To that command, on rank 0.
    earlier_start: int | None = None  # The step that it starts from, if later snapshots exist.
    edition: int = _core.latest_edition  # By which trainback.data reads for this run.
    has_failed: bool = False  # Whether the run had a failure when this process opened it.
    group: ProcessGroup | None = field(default_factory=process_group)
    team: Leader | Follower | None = None
    # The rank of the run that this single process replays, if it does.
    stands_in_for: int | None = None
    feed_class: type[DebugFeed] = DebugFeed
    working_copy: _core.WorkingCopy | None = None  # Of a run in a bucket, on rank 0.

    @property
    def serves_command(self) -> bool:
        """Whether the `trainback` command has it replay or trace, in place of recording."""
        return self.task != "record"

    @property
    def unasked(self) -> bool:
        """Whether the script knows nothing of trainback, and has to behave as it does without."""
        return self.entropy is not None

    @property
    def rank(self) -> int:
        return self.group.rank if self.group else 0

    @property
    def played_rank(self) -> int:
        """Whose state and data it has."""
        return self.rank if self.stands_in_for is None else self.stands_in_for

    @property
    def processes(self) -> int:
        return self.group.size if self.group else 1

    @property
    def peers(self) -> LeaderSnapshots | None:
        """On rank 0: the other ranks, as holders of a state's slices."""
        return self.team.peers if isinstance(self.team, Leader) else None

    def is_resized(self, whole: _core.State | None) -> bool:
        """Whether another number of processes has saved that state."""
        if whole is None or self.stands_in_for is not None:
            return False
        return rank_states.process_count(whole) != self.processes

    def open_files(self) -> Path:
        """The folder on a disk in which the run is, or will be, recorded."""
        if not _core.is_bucket_url(self.folder):
            return self.folder
        self.working_copy = _core.WorkingCopy.open(self.folder)
        return self.working_copy.folder

    def join_team(self) -> Leader | Follower | None:
        if self.team is None and self.group:
            self.team = join(self.group)
        return self.team

    def command_line(self, command: str, *options: str) -> str:
        is_launched = self.group and ranks.processes_on_this_machine(self.processes)
        launcher = self.group.launcher if self.group and is_launched else ["python"]
        return command_line(command, self.folder, launcher, *options)


class Start(NamedTuple):
    state: _core.State | None = None
    earlier_step: int | None = None  # Its step, if later snapshots exist.
    # The state after the last epoch of run.epochs, if the run's loop has ended at the same step.
    after_epochs: _core.State | None = None


def python_run(folder: Path, files: Path | None = None) -> _core.RunFolder:
    run = _core.RunFolder(files or _core.on_disk(folder))
    if run.client() != _core.client_name:
        raise Error(
            f"{folder} was not recorded from Python, but by {run.client()}; read it with "
            "trainback.open, or choose another folder"
        )
    return run


def first_state(run: _core.RunFolder) -> SavedState | None:
    found = run.open_nearest(0, note)
    return SavedState(found[1]) if found else None


def _nearest(
    run: _core.RunFolder, step: int, peers: LeaderSnapshots | None
) -> tuple[int, _core.State] | None:
    return run.load_nearest(step, note, peers) if peers else run.open_nearest(step, note)


def choose_start(run: _core.RunFolder, peers: LeaderSnapshots | None) -> Start:
    if (newest := _nearest(run, NEWEST, peers)) is None:
        return Start()
    step, saved = newest[0], SavedState(newest[1])
    start, progress = _start_at(run, *newest), Progress.of(saved)
    failure = run.failure() if run.has_failure() else None
    if progress.broke:  # Only the script knows whether it would break there again.
        return _earlier_start(run, peers, step - 1) or start
    if failure and failure[0].step == step and failure[0].message.startswith(NO_TURNS):
        return _earlier_start(run, peers, run.snapshot_with_steps_to_compare()) or start
    if "@record" in saved.names():  # Only a repeated step shows that all its state was found.
        earliest = None if run.journal(step, step + 1) else run.snapshot_with_steps_to_compare()
        return _earlier_start(run, peers, earliest) or start
    notes = ScriptNotes.of(saved)
    if not notes or not notes.variables or start.after_epochs:
        return start
    earlier = _earlier_start(run, peers, run.snapshot_with_steps_to_compare())
    # Going back past the end of an epoch of run.epochs would run the code after it again.
    if earlier is None or _epoch_of(earlier) != _epoch_of(start):
        return start
    names = ", ".join(f"`{it.partition(':')[2]}`" for it in notes.variables)
    note(
        f"too few steps follow snapshot {step} to verify it, and the script does not track "
        f"{names}, so the run starts from the snapshot before"
    )
    return earlier


def _earlier_start(
    run: _core.RunFolder, peers: LeaderSnapshots | None, step: int | None
) -> Start | None:
    found = None if step is None else _nearest(run, step, peers)
    return _start_at(run, *found)._replace(earlier_step=found[0]) if found else None


def _start_at(run: _core.RunFolder, step: int, snapshot: _core.State) -> Start:
    if (bookmark := run.bookmark(step, snapshot, note)) is None:
        return Start(snapshot)
    # The bookmark of a loop that has ended lies in no pass, so only run.epochs can go on from it.
    has_ended = Progress.of(SavedState(bookmark)).call == Progress.of(SavedState(snapshot)).call
    return Start(snapshot, after_epochs=bookmark) if has_ended else Start(bookmark)


def _epoch_of(start: Start) -> tuple[int, int]:
    assert start.state
    notes = Progress.of(SavedState(start.state)).notes
    return notes.loop, notes.turn
