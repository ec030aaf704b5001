"""The whole state of a loop: the tracked objects, the generators, the data and the counters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from trainback import _core
from trainback._base.collector import collector_paused
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.group import Replica
from trainback._interface.late import Late, value_of
from trainback._interface.source import DataContext, Source
from trainback._loop.launch import Launch
from trainback._loop.overflow import OverflowMonitor
from trainback._loop.progress import Progress
from trainback._ranks.snapshots import LeaderSnapshots
from trainback._restart import notes
from trainback._restart.check import RestartCheck
from trainback._state import hidden, layouts, rank_states, tree
from trainback._state.drafts import Copies, Draft
from trainback._state.global_generators import GlobalGenerators
from trainback._state.tracked import Tracked


class HeldState(NamedTuple):
    """A copy from the moment of a `break`, with the journal's entry of that step."""

    draft: Draft
    entry: _core.JournalEntry


def kind_of_data(source: Source, keep_streams: bool) -> str:
    return source.kind + (" with keep_streams=True" if keep_streams else "")


class LoopState:
    """The client of the session, which uses capture(), restore(), notify(), metrics and peers."""

    notify = staticmethod(note)

    def __init__(self, launch: Launch, tracked: Tracked, check: RestartCheck) -> None:
        self._launch, self.tracked = launch, tracked
        self.progress = Progress()
        self.latest: dict[str, float | Late[float]] = {}  # The last value of each name.
        self.logged: dict[str, float | Late[float]] = {}  # For the next step's journal entry.
        self.before_capture: Callable[[], None] = lambda: None
        self._copies: Copies = {}
        self.check = check
        self.held: HeldState | None = None
        self._overflows = OverflowMonitor(launch)
        self._left_out: set[str] = set()  # The paths that could not be stored.
        # What to go on from once the script has reached its pass: of all ranks, and of this one.
        self.whole: _core.State | None = None
        self.saved: tree.SavedState | None = None
        # Set when the loop begins.
        self.global_generators: GlobalGenerators
        self.context: DataContext
        self.replicas: list[Replica]
        self.source: Source | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value_of(it) for name, it in self.latest.items()}

    @property
    def peers(self) -> LeaderSnapshots | None:
        return self._launch.peers

    def find_ambient_parts(self) -> None:
        """Finds the state that the script does not have to track."""
        launch, tracked = self._launch, self.tracked
        self.replicas = launch.group.replicas(tracked.objects) if launch.group else []
        found = self.global_generators = GlobalGenerators()
        self.context = DataContext(
            found,
            tracked.generators,
            found.initial,
            launch.keep_streams,
            launch.debugging,
            launch.played_rank,
        )

    def load(self, whole: _core.State) -> None:
        """Takes the counters of a saved state, and keeps the rest to be restored later."""
        self.whole = whole
        self.saved = tree.SavedState(rank_states.state_of_rank(whole, self._launch.played_rank))
        self.progress, self.latest = Progress.of(self.saved), self.saved.read("@metrics")
        self.logged = self.saved.read("@logged") if "@logged" in self.saved.names() else {}
        self.check.resume_from(notes.ScriptNotes.of(self.saved))

    def restore(self, whole: _core.State) -> None:
        """With ranks, the session loads the snapshot again, though its bookmark may be loaded."""
        if not self.saved or Progress.of(tree.SavedState(whole)).step != self.progress.step:
            self.load(whole)

    def first_step_of_call(self) -> int:
        """The step with which the present call of steps() began. 0.1.0 knows only the pass's."""
        first = self.check.notes.first_step
        return first if first >= 0 else self.progress.step - self.progress.batch

    def capture(self) -> _core.State:
        return tree.completed(self.draft())

    def draft(self) -> Draft:
        return self.held.draft if self.held else self.draft_at(self.progress)

    @collector_paused()
    def draft_at(self, progress: Progress) -> Draft:
        self._settle()
        assert self.source
        captured = self.tracked.capture()  # First, since it shows which generators are in use.
        draft = self._draft_of(captured, progress, self.source.position(), self.check.capture())
        if not self._launch.serves_command and self._launch.rank == 0:
            self._overflows.look_at(self.tracked.objects, captured, progress.step)
        return draft

    @collector_paused()
    def rewound_draft(self, progress: Progress, position: Any) -> Draft:
        """In the middle of a step, the script's variables say nothing about a restart."""
        self._settle()
        self.check.notes.settings = self.tracked.settings()
        return self._draft_of(
            self.tracked.capture(), progress, position, self.check.notes.capture()
        )

    def _settle(self) -> None:
        self.before_capture()
        for adapter in registry.adapters():
            adapter.finish_work()

    def _draft_of(
        self, captured: dict[str, Any], progress: Progress, position: Any, script: Any
    ) -> Draft:
        source, launch = self.source, self._launch
        assert source
        data = {
            "kind": kind_of_data(source, launch.keep_streams),
            "position": position,
            "collections": self.tracked.collections(source.data),
        }
        own: dict[str, Any] = {
            "@loop": progress.capture(),
            "@random": self.global_generators.capture(),
            "@data": tree.Incidental(data),
            "@metrics": tree.Incidental(self.metrics),
            notes.NAME: script,
            **hidden.capture(),
        }
        if self.logged:
            own["@logged"] = tree.Incidental({k: value_of(it) for k, it in self.logged.items()})
        if self.replicas:
            own["@replicas"] = [it.capture() for it in self.replicas]
        if changed := self.tracked.layouts.capture(self.tracked.objects):
            own[layouts.NAME] = tree.Incidental(changed)
        draft = tree.draft({**captured, **own}, self._leave_out)
        draft.earlier = self._copies
        return draft

    def _leave_out(self, path: str, error: Error) -> None:
        if path not in self._left_out:
            self._left_out.add(path)
            note(f"{error}. Snapshots are saved without it, and a restart from one will stop")
