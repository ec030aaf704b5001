"""A loop's place in its script and in its data, as a snapshot holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._sources.source import Source, Surroundings
from trainback._state import tree
from trainback._state.objects import WAYS_ON

NEWEST = 2**63 - 1  # Beyond every step.


@dataclass
class Place:
    step: int = 0
    epoch: int = 0
    batch: int = 0  # Within the epoch.
    call: int = 0  # Which of the script's calls of steps() this is,
    first_epoch: int = 0  # and the epoch with which that began.
    counter: int = 0  # A hash of the name of the variable that counts the calls, if one does,
    count: int = 0  # and its value.
    broke: int = 0  # 1 if `break` ended the last step, perhaps before it had trained.

    def capture(self) -> dict[str, Any]:
        script = "call", "first_epoch", "counter", "count", "broke"
        return {**vars(self), **{name: tree.Incidental(getattr(self, name)) for name in script}}

    @staticmethod
    def of(saved: tree.SavedState) -> "Place":
        values = saved.read("@loop")
        sound = isinstance(values, dict) and values.keys() == vars(Place()).keys()
        if not sound or not all(type(value) is int and value >= 0 for value in values.values()):
            raise Error("the snapshot's @loop is not well formed")
        return Place(**values)


def python_run(folder: Path) -> _core.RunFolder:
    run = _core.RunFolder(folder)
    if run.client() != _core.client_name:
        raise Error(
            f"{folder} was not recorded from Python, but by {run.client()}; read it with "
            "trainback.open, or choose another folder"
        )
    return run


def kind_of_data(source: Source, keep_streams: bool) -> str:
    return source.kind + (" with keep_streams=True" if keep_streams else "")


def other_kind_of_data(source: Source, saved: tree.SavedState, around: Surroundings) -> str | None:
    was, now = saved.read("@data")["kind"], kind_of_data(source, around.keep_streams)
    return None if was == now else f"the run reads its data as {was}, and this script as {now}"


def resume_source(
    source: Source, saved: tree.SavedState, around: Surroundings, resized: bool = False
) -> None:
    if change := other_kind_of_data(source, saved, around):
        raise Error(f"{change}; give it the same kind of data, or {WAYS_ON}")
    around.ambient.restore(saved.read("@random"))
    resume = source.resume_resized if resized else source.resume
    resume(Place.of(saved).epoch, saved.read("@data")["position"], around)
