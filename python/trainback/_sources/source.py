"""What the loop asks of the script's data."""

import abc
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._frameworks import is_a
from trainback._state.ambient import Ambient
from trainback._state.tracked import Tracked

NO_RECORDS = _core.Records([])
OTHER_BATCHES = "the data has other batches than it had; if something shuffles it, seed that"


@dataclass(slots=True)
class Batch:
    value: Any
    records: _core.Records = NO_RECORDS
    entry: _core.JournalEntry | None = None  # Its hashes, if the source has them already.


@dataclass(frozen=True)
class Surroundings:
    """The randomness that reading data may draw on."""

    ambient: Ambient
    tracked: Tracked
    keep_streams: bool  # Leave the script's draws exactly as they would be without trainback.
    debugging: bool = False
    rank: int = 0
    changes: list[str] = field(default_factory=list)  # In the data, which resuming has met.

    def generator_states(self) -> dict[str, Any]:
        return {"global": self.ambient.get(), "tracked": self.tracked.generator_states()}

    def set_generator_states(self, states: dict[str, Any]) -> None:
        self.ambient.set(states["global"])
        self.tracked.set_generator_states(states["tracked"])


class Source(abc.ABC):
    """Gives the batches of one pass after another."""

    kind: str  # Snapshots hold these words, so they never change.
    keeper: Any = None  # The script's object whose own state_dict holds the place, if one does.
    restores_data = False  # Whether the batches of this pass come from the snapshot.

    def __init__(self, data: Any) -> None:
        self.data = data

    @abc.abstractmethod
    def start(self, epoch: int, around: Surroundings) -> None:
        """Begins the pass that follows the last one."""

    @abc.abstractmethod
    def position(self) -> Any:
        """All that resume() needs, as plain values."""

    @abc.abstractmethod
    def resume(self, epoch: int, position: Any, around: Surroundings) -> None:
        """Goes on from position(). It may disturb the generators: they are restored afterwards."""

    def resume_resized(self, epoch: int, position: Any, around: Surroundings) -> None:
        """The same, where another number of processes had read up to there."""
        raise Error(
            "the run had another number of processes, and the rest of its epoch can be shared out "
            "anew only for a DataLoader with a DistributedSampler, without keep_streams; go on "
            "with as many as it had"
        )

    @abc.abstractmethod
    def fetch(self) -> Batch | None:
        """The next batch, or None at the end of the pass."""

    def skip(self) -> bool:
        """Passes over a batch, as cheaply as it can. False at the end of the pass."""
        return self.fetch() is not None

    def upcoming(self) -> _core.Records:
        """The records of the next batch, if they are known before it is read."""
        return NO_RECORDS

    def length(self) -> int | None:
        """The batches in a pass, if that is known beforehand. It may be an estimate."""
        return length_of(self.data)

    def is_used_up(self) -> bool:
        """Whether the pass is known to have no batch left."""
        return getattr(self, "taken", -1) == self.length()

    def settings(self) -> dict[str, str]:
        """What a restart has to find unchanged."""
        return settings_of(self.data)

    def set_epoch(self, epoch: int) -> None:  # noqa: B027
        """Does what the script would do between passes, had it written the loop over them."""

    def follow_draws(self, previous: "Source") -> None:  # noqa: B027
        """Called after start(), if the script has drawn random numbers since the previous pass."""

    def leave(self) -> None:  # noqa: B027
        """Lets go of workers and files, at the end of a pass or in the middle of one."""

    def close(self) -> None:  # noqa: B027
        """Lets go of workers that persist from pass to pass."""


def settings_of(data: Any) -> dict[str, str]:
    if not is_a(data, "torch.utils.data", "DataLoader"):
        return {}
    batches = data.batch_sampler
    found = {
        "the batch size": getattr(batches, "batch_size", data.batch_size),
        "drop_last": getattr(batches, "drop_last", data.drop_last),
        "the dataset's length": length_of(data.dataset),
    }
    return {name: str(value) for name, value in found.items() if value is not None}


def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError, OverflowError):
        return None


def records_at(indices: Iterable[Any]) -> _core.Records:
    """No records if the indices are not integers, as a dataset's keys need not be."""
    try:
        if type(indices) is list and indices and type(indices[0]) is int:
            return _core.Records(indices)
        return _core.Records([operator.index(index) for index in indices])
    except TypeError:
        return NO_RECORDS
