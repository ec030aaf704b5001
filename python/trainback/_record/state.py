"""The state that `record` finds, in the form that a Loop takes."""

from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._interface.source import Batch, DataContext, Source
from trainback._interface.state import WeightSampler
from trainback._restart.check import RestartCheck
from trainback._state import objects
from trainback._state.tracked import Tracked
from trainback._state.tree import SavedState


class FoundState(Tracked):
    """`objects` are the models, optimizers and the like that the script holds at present."""

    def __init__(self, at_origin: dict[str, Any]) -> None:
        super().__init__()
        self.accepts = _core.environment_accepts_changes()
        self.at_origin = at_origin
        for name, value in at_origin.items():
            self.add_as_built(name, value, objects.capture(value, name))
        super().find_hashed_parts()
        self.generators.found = []
        self.updated: dict[int, WeightSampler] = {}  # By the optimizers of the step under way.
        self.last_updated: list[WeightSampler] = []  # In the step before, if they are still live.
        # Set by the recording. It gives the objects, and the other values by their names.
        self.find: Callable[[], tuple[dict[str, Any], dict[str, Any]]]

    def capture(self) -> dict[str, Any]:
        self.objects, others = self.find()
        return super().capture() | others

    def collections(self, data: object) -> dict[str, None]:
        return {}

    def restore(self, saved: SavedState) -> None:
        theirs = saved.read("@record")["objects"]
        for name in (it for it in self.objects if it in theirs):
            self._built.setdefault(name, {})
            self.restore_one(name, saved, with_generators=True)
        if lacking := sorted(theirs.keys() - self.objects.keys()):
            self._other_changes[""] = f"the script lacks the run's {', '.join(lacking)}"

    def find_hashed_parts(self) -> None:
        """They are the same throughout, so that a restart finds the same."""

    def samplers(self) -> list[WeightSampler]:
        return [*self.updated.values()] or self._samplers


class FoundCheck(RestartCheck):
    """No variable is untracked here. What stops a restart is what could not be put back."""

    def __init__(self, state: FoundState, look: Callable[[], object]) -> None:
        super().__init__(state)
        self._look = look
        self.objections: list[str] = []

    def begin_pass(self, source: Source, site: Any) -> None:
        pass

    def look(self) -> None:
        if self.task != "replay":
            self._look()

    def capture(self) -> Any:
        self.notes.settings = self._tracked.settings()
        return self.notes.capture()

    def changes_when_resized(self) -> list[str]:
        return self.objections

    def data_changes(self, source: Source, seen: list[str], has_proof: bool) -> list[str]:
        return self.objections

    def compare(self, objections: list[str]) -> tuple[list[str], list[str]]:
        objections = [] if self.task == "replay" else [*self.other_settings(), *objections]
        self.collect(objections)
        return objections, []

    def untracked(self) -> _core.Untracked:
        return _core.Untracked([], [], {}, self._objections)


class OwnLoop(Source):
    """The script reads its data itself, and the position is among its variables."""

    kind = "the script's own loop"

    def __init__(self) -> None:
        super().__init__(None)
        self.keeper = self

    def start(self, epoch: int, context: DataContext) -> None:
        pass

    def position(self) -> None:
        pass

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        pass

    resume_resized = resume

    def fetch(self) -> Batch | None:
        raise NotImplementedError
