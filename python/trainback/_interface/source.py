"""What the loop asks of the script's data."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from trainback import _core
from trainback._base.records import NO_RECORDS, Samples
from trainback._core import Error

OTHER_BATCHES = "the data has other batches than it had; if something shuffles it, seed that"


@dataclass(slots=True)
class Batch:
    value: Any
    records: _core.Records = NO_RECORDS
    entry: _core.JournalEntry | None = None  # Its hashes, if the source has them already.
    samples: Samples | None = None
    parts: tuple["Batch", ...] = ()  # If its value is a list of these batches' values.
    find_records: Callable[[], _core.Records] | None = None  # If that is too slow for each step.

    def name_records(self) -> None:
        if self.find_records:
            self.records, self.find_records = self.find_records(), None


class Generators(Protocol):
    def get(self) -> Any: ...
    def set(self, states: Any, /) -> None: ...


class TrackedGenerators(Generators, Protocol):
    found: list[tuple[Any, Any]]  # Each with its kind.


@dataclass
class DataContext:
    """The randomness that reading data may draw on."""

    global_generators: Generators
    tracked_generators: TrackedGenerators
    seeds: dict[str, int]  # By global generator: its fingerprint when the run began.
    keep_streams: bool  # Leave the script's draws exactly as they would be without trainback.
    debugging: bool = False
    rank: int = 0
    changes: list[str] = field(default_factory=list)  # In the data, which resuming has met.

    def generator_states(self) -> dict[str, Any]:
        return {"global": self.global_generators.get(), "tracked": self.tracked_generators.get()}

    def set_generator_states(self, states: dict[str, Any]) -> None:
        self.global_generators.set(states["global"])
        self.tracked_generators.set(states["tracked"])


class Source(abc.ABC):
    """Gives the batches of one pass after another."""

    kind: str  # Snapshots hold these words, so they never change.
    keeper: Any = None  # The script's object whose own state_dict holds the position, if one does.
    restores_data = False  # Whether the batches of this pass come from the snapshot.

    def __init__(self, data: Any) -> None:
        self.data = data

    @abc.abstractmethod
    def start(self, epoch: int, context: DataContext) -> None:
        """Begins the pass that follows the last one."""

    @abc.abstractmethod
    def position(self) -> Any:
        """All that resume() needs, as plain values."""

    @abc.abstractmethod
    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        """Goes on from position(). It may disturb the generators: they are restored afterwards."""

    def resume_resized(self, epoch: int, position: Any, context: DataContext) -> None:
        """The same, where another number of processes had read up to there."""
        raise Error(
            "the run had another number of processes, and the rest of its epoch can be "
            "redistributed only for a loader with a distributed sampler, in the script's own loop "
            "and without keep_streams; resume with the same number of processes"
        )

    def open(self) -> None:  # noqa: B027
        """Opens the pass, if start() has left that to the first batch, and reads nothing."""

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

    def collate_function(self) -> Any:
        """What makes a batch of a list of samples, if anything does."""
        return getattr(self.data, "collate_fn", None)

    def is_used_up(self) -> bool:
        """Whether the pass is known to have no batch left."""
        return getattr(self, "taken", -1) == self.length()

    def settings(self) -> dict[str, str]:
        """What a restart has to find unchanged."""
        return {}

    def carries_state(self) -> bool:
        """Whether the next pass may depend on this one, as through a sampler's own generator."""
        return True

    def set_epoch(self, epoch: int) -> None:  # noqa: B027
        """Does what the script would do between passes, had it written the loop over them."""

    def follow_draws(self, previous: "Source | None") -> None:  # noqa: B027
        """Called after start(), if the script has drawn random numbers since the previous pass."""

    def leave(self) -> None:  # noqa: B027
        """Lets go of workers and files, at the end of a pass or in the middle of one."""

    def close(self) -> None:  # noqa: B027
        """Lets go of workers that persist from pass to pass."""


def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError, OverflowError):
        return None
