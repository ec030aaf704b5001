"""Keeps a loop from saving snapshots that it could not resume, and from resuming otherwise than
it ran."""

from typing import Any

from trainback import _core
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.source import Source
from trainback._restart import variables
from trainback._restart.monitor import VariableMonitor
from trainback._restart.notes import ScriptNotes
from trainback._state.tracked import Tracked

ACCEPT = "set TRAINBACK_ON_CHANGE=accept"


class RestartCheck:
    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self.monitor = VariableMonitor(tracked)
        self.task = "record"  # A trace only collects the objections, and a replay has none.
        self.notes = ScriptNotes()
        self.counter_is_lost = False  # Whether an enumerate of the steps may start anew.
        self._objections: list[str] = []
        self._dataset: tuple[Any, str] = None, ""  # With its fingerprint from before it was read.

    def resume_from(self, notes: ScriptNotes | None) -> None:
        self.notes = notes or ScriptNotes()
        self._tracked.recorded_settings = notes.settings if notes else None

    def other_settings(self) -> list[str]:
        """How the objects that have been restored so far differ from the run's, as built."""
        changes = self._tracked.changes()
        if self._tracked.recorded_settings is not None or self._tracked.accepts:
            return changes
        for change in changes:  # The script itself may have moved the rate since it built it.
            note(f"{change} in the script; the saved value applies, unless you {ACCEPT}")
        return []

    def begin_pass(self, source: Source, site: Any) -> None:
        if self.task == "replay":
            return
        contents, earlier = self._contents_of(source), self.notes.contents
        self.notes.contents, self.notes.is_new_data = contents, earlier not in ("", contents)
        self.notes.data = source.settings()
        self._raise_or_collect(self.monitor.begin_pass(source, site))

    def _contents_of(self, source: Source) -> str:
        dataset = getattr(source.data, "dataset", source.data)
        if dataset is not self._dataset[0]:
            self._dataset = dataset, variables.contents_fingerprint(dataset)
        return self._dataset[1]

    def look(self) -> None:
        if self.task != "replay":
            self._raise_or_collect(self.monitor.look())

    def collect(self, objections: list[str]) -> None:
        """Keeps them for `trainback check`, if that has started the script."""
        if self.task == "trace":
            self._objections += [it for it in objections if it not in self._objections]

    def _raise_or_collect(self, objections: list[str]) -> None:
        for name in self.monitor.new_warnings() if self.task == "record" and not objections else ():
            note(f"the script depends on `{name}`, which is not tracked, so a restart will stop")
        if objections and self.task == "record":
            raise Error(f"a restart could not go on exactly from here: {'; '.join(objections)}")
        self.collect(objections)

    def capture(self) -> Any:
        """Looks at the variables first, so that no snapshot is saved that lacks state."""
        self.look()
        if self.task != "replay":
            self.notes.settings, self.notes.variables = (
                self._tracked.settings(),
                self.monitor.changed(),
            )
        elif self._tracked.recorded_settings is None:
            return None
        return self.notes.capture()

    def changes_when_resized(self) -> list[str]:
        """In place of data_changes(): other processes read other batches in any case."""
        return []

    def data_changes(self, source: Source, seen: list[str], has_proof: bool) -> list[str]:
        """`seen` are those that the source came upon as it resumed. `has_proof` says that steps
        will be repeated, or that the run failed and its data may have been mended."""
        notes, now = self.notes, source.settings()
        if notes.is_new_data and source.is_used_up():
            return []  # The script makes new data for each pass, and this pass has no batch left.
        changes = [
            f"{name} was {was} and is now {now[name]}"
            for name, was in notes.data.items()
            if now.get(name, was) != was
        ]
        compared = notes.contents and not has_proof and not source.restores_data
        if compared and self._contents_of(source) not in ("", notes.contents):
            seen = seen or ["the dataset holds other values than it did"]
        return changes or seen

    def compare(self, objections: list[str]) -> tuple[list[str], list[str]]:
        """Call when all is restored. Gives all the reasons to stop, and the suspect variables."""
        if self.task == "replay":
            return [], []
        own, suspects, anew = self.monitor.compare(self.notes.variables, self.counter_is_lost)
        objections = [*self.other_settings(), *objections, *own]
        self.collect(objections)
        if self.task == "record" and not objections and anew:
            names = ", ".join(f"`{it}`" for it in anew)
            note(f"what is not tracked starts anew, and lacks the earlier steps: {names}")
        return objections, suspects

    def untracked(self) -> _core.Untracked:
        """For `trainback check`."""
        self.monitor.look()
        return _core.Untracked(
            *self.monitor.stateful(), self.monitor.changed_by_name(), self._objections
        )
