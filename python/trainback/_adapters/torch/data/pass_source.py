"""A DataLoader as a trainer's source, read with the draws that the trainer makes by itself."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from trainback import _core
from trainback._adapters.torch.data import passes
from trainback._adapters.torch.data.batch_order import sampler_attributes
from trainback._adapters.torch.data.indexed_passes import Mark, TorchPass
from trainback._adapters.torch.data.iterable_passes import dataset_attributes
from trainback._adapters.torch.data.loader_parts import generators_of, pass_settings, samplers_of
from trainback._base.errors import blame_of
from trainback._base.records import NO_RECORDS
from trainback._core import Error
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.reopened import Reopened


class OtherLoaders(NamedTuple):
    """Those that the trainer reads beside its steps, as for validation."""

    made: Callable[[], Mapping[str, Any]]
    find: Callable[[str], Any]  # It makes the loader if the trainer has yet to.


class _LoaderState:
    """What a loader's parts keep, in a pass and from one to the next."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self._attributes = [sampler_attributes(loader, torchs=1 << 20), dataset_attributes(loader)]
        self._first = [it.freeze() for it in self._attributes]
        self._workers = passes.between_passes(loader)

    def capture(self, with_workers: bool) -> Any:
        pairs = zip(self._attributes, self._first, strict=True)
        state = {
            "attributes": [it.changes(first, it.freeze()) for it, first in pairs],
            "generators": generators_of(self.loader, with_globals=False).get(),
        }
        if with_workers and self._workers:
            state["workers"] = self._workers.capture(self.loader)
        return state

    def restore(self, state: Any) -> None:
        for attributes, changes in zip(self._attributes, state["attributes"], strict=False):
            attributes.apply(changes)
        generators_of(self.loader, with_globals=False).set(state["generators"])
        if self._workers and "workers" in state:
            self._workers.restore(self.loader, state["workers"])


class _Ahead(NamedTuple):
    """A batch that was read before its step, and how to read it again."""

    outcome: Batch | Exception | None  # None at the end of the pass.
    position: Mark | None = None  # None if the trainer has read it.
    generators: dict[str, Any] | None = None


class PassSource(Source):
    """A pass is opened only when its first batch is asked for, since opening draws."""

    kind = "a DataLoader with the script's own draws"

    def __init__(self, loader: Any, reads_ahead: bool, others: OtherLoaders) -> None:
        super().__init__(loader)
        self.reads_ahead, self._others = reads_ahead, others
        self._state = _LoaderState(loader)
        self._other_states: dict[str, _LoaderState] = {}
        self._find_others()
        self._generators = generators_of(loader, with_globals=True)
        self._pass: TorchPass | None = None
        self._ahead: _Ahead | None = None
        self._adopted: tuple[TorchPass, _Ahead | None] | None = None
        self._has_failed = False

    def adopt(self, iterator: Iterator[Any], read: list[Any]) -> None:
        """The next pass is one that the trainer has opened, and has read at most one batch of."""
        if (opened := passes.pass_of(iterator)) is None:
            raise Error("something has replaced DataLoader.__iter__, so trainback cannot follow it")
        self._adopted = opened, _Ahead(Batch(read[0])) if read else None

    @property
    def at_end(self) -> bool:
        return self._ahead is not None and self._ahead.outcome is None

    def _find_others(self) -> dict[str, _LoaderState]:
        known, made = self._other_states, self._others.made()
        self._other_states = {
            name: known[name] if name in known and known[name].loader is it else _LoaderState(it)
            for name, it in made.items()
            if passes.can_follow(it) and it is not self.data
        }
        return self._other_states

    def start(self, epoch: int, context: DataContext) -> None:
        self.leave()
        if self._adopted and self._adopted[1] is None:
            self._opened()

    def open(self) -> None:
        self._opened()

    def position(self) -> Any:
        ahead, opened = self._ahead, self._pass
        is_between = opened is None and self._adopted is None
        return {
            "pass": ahead.position() if ahead and ahead.position else opened and opened.position(),
            "ahead": ahead and ahead.generators,
            "loader": self._state.capture(with_workers=is_between),
            "others": {name: it.capture(True) for name, it in self._find_others().items()},
            "adopted": self._adopted is not None,
        }

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.leave()
        if not position["adopted"]:  # Else this process has read a batch just as the run did.
            self._adopted = None
        if position["pass"] is not None:
            self._pass = passes.open_pass(self.data)
            self._state.restore(position["loader"])
            changes = self._pass.resume(position["pass"])
            # Other settings are reported by settings().
            context.changes += changes if position["pass"]["settings"] == self.settings() else []
        if position["ahead"] is not None:
            self._generators.set(position["ahead"])
            self._read_ahead()
        self._state.restore(position["loader"])
        for name in position["others"]:
            self._others.find(name)
        for name, other in self._find_others().items():
            if name in position["others"]:
                other.restore(position["others"][name])

    def _opened(self) -> TorchPass:
        if self._pass is None:
            self._pass, self._ahead = self._adopted or (passes.open_pass(self.data), None)
            self._adopted = None
        return self._pass

    def upcoming(self) -> _core.Records:
        """With a batch in hand, those of the one that is about to be read beyond it."""
        opened = self._opened()
        if self._ahead and isinstance(error := self._ahead.outcome, Exception):
            return blame_of(error).records or NO_RECORDS
        return NO_RECORDS if self.at_end else opened.upcoming()

    def _read(self) -> Batch | None:
        try:
            return self._opened().read()
        except StopIteration:
            return None

    def _read_ahead(self) -> None:
        position, generators = self._opened().mark(), self._generators.get()
        outcome: Batch | Exception | None
        try:
            outcome = self._read()
        except Exception as error:  # It belongs to the step that would have had the batch.
            outcome = error
        self._ahead = _Ahead(outcome, position, generators)

    def fetch(self) -> Batch | None:
        self._opened()
        self._has_failed = True
        batch = self._take_ahead() if self.reads_ahead else self._read()
        self._has_failed = False
        return batch

    def _take_ahead(self) -> Batch | None:
        if self._ahead is None:
            self._read_ahead()
        assert self._ahead
        if isinstance(outcome := self._ahead.outcome, Exception):
            self._ahead = None
            raise outcome
        if outcome is not None:
            self._read_ahead()
        return outcome

    def skip(self) -> bool:
        """A batch that could not be read is gone already."""
        has_failed, self._has_failed = self._has_failed, False
        return has_failed or super().skip()

    def settings(self) -> dict[str, str]:
        return pass_settings(self.data)

    def leave(self) -> None:
        self._pass = self._ahead = None


def trainers_source(data: Any, reads_ahead: bool, others: OtherLoaders) -> PassSource | Reopened:
    if not issubclass(type(data), DataLoader):
        return Reopened(data, reads_ahead, [data])
    if passes.opens_plainly(data):
        return PassSource(data, reads_ahead, others)
    return Reopened(data, reads_ahead, [data, *samplers_of(data), data.dataset])
