"""The loaders that `accelerator.prepare` returns, for `run.steps` and under `record`."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from accelerate.data_loader import DataLoaderAdapter, SeedableRandomSampler
from accelerate.state import GradientState

from trainback import _core
from trainback._adapters.accelerate.relay import OWN_ITERS, Base, Relay, can_relay
from trainback._adapters.torch.data import passes
from trainback._adapters.torch.data.indexed_passes import TorchPass
from trainback._adapters.torch.data.loader_parts import generators_of
from trainback._adapters.torch.data.loaders import IterableLoader
from trainback._adapters.torch.data.streams import Passes
from trainback._base.errors import blame_of, headline
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._base.shadowing import shadowed
from trainback._core import Error
from trainback._interface.passes import LoaderPass, PassListener
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources import choice

# The Accelerator's own state, and what each batch makes anew.
_NOT_SAVED = ("gradient_state", "state", "dl_state_dict")


def attributes_of(value: object) -> dict[str, Any] | None:
    if type(value) is SeedableRandomSampler:  # It makes its generator, and seeds it in each pass.
        return {name: it for name, it in vars(value).items() if name != "generator"}
    # The loaders that a GradientState refers to add themselves to it as their passes resume.
    if not issubclass(type(value), (DataLoaderAdapter, GradientState)):
        return None
    return {k: it for k, it in vars(value).items() if k not in _NOT_SAVED and k[0] != "_"}


def source_for(data: Any, keep_streams: bool) -> Source | None:
    if not issubclass(type(data), DataLoaderAdapter):
        return None
    if can_relay(data):
        return PreparedSource(data, choice.source_for(data.base_dataloader, keep_streams))
    return IterableLoader(data, Passes(data, iter), [data])


class PreparedSource(Source):
    def __init__(self, loader: Any, inner: Source) -> None:
        super().__init__(loader)
        self.kind, self.keeper = f"{inner.kind}, prepared by Accelerate", inner.keeper
        self._inner = inner
        self._relay: Relay | None = None

    def _base(self, context: DataContext) -> Base:
        inner = self._inner

        def mark() -> Any:
            generators = context.generator_states() if context.keep_streams else None
            return {"inner": inner.position(), "generators": generators}

        return Base(inner.fetch, mark, holds_errors=True)

    def start(self, epoch: int, context: DataContext) -> None:
        def open_base() -> Base:
            self._inner.start(epoch, context)
            return self._base(context)

        self.leave()
        self._relay = Relay(self.data, open_base, is_resumed=False)

    def position(self) -> Any:
        relay = self._relay
        assert relay
        return {**relay.mark, "iteration": self.data.iteration, "ended": relay.has_ended}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        def open_base() -> Base:
            self._inner.resume(epoch, position["inner"], context)
            if position["generators"]:
                context.set_generator_states(position["generators"])
            return self._base(context)

        self.leave()
        self.data.iteration = position["iteration"] - position["ended"]
        self._relay = Relay(self.data, open_base, is_resumed=True)
        if position["ended"]:
            self._relay.advance()

    def upcoming(self) -> _core.Records:
        """Those of the batch that is about to be read, beyond the one in hand."""
        ahead = self._relay and self._relay.ahead
        if isinstance(ahead, Exception):
            return blame_of(ahead).records or NO_RECORDS
        return self._inner.upcoming() if ahead else NO_RECORDS

    def fetch(self) -> Batch | None:
        return self._relay.fetch() if self._relay else None

    def skip(self) -> bool:
        if not self._relay or not isinstance(self._relay.ahead, Exception):
            return super().skip()
        self._inner.skip()
        self._relay.advance()
        return True

    def is_used_up(self) -> bool:
        return not self._relay or self._relay.ahead is None

    def settings(self) -> dict[str, str]:
        return self._inner.settings()

    def set_epoch(self, epoch: int) -> None:
        self.data.set_epoch(epoch)

    def leave(self) -> None:
        self._inner.leave()

    def close(self) -> None:
        self._inner.close()


class PreparedPass(LoaderPass):
    """As Accelerate's own iterator, it does nothing until its first batch is asked for, and gives
    no batch after an error."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self._relay: Relay | None = None
        self._inner: TorchPass | None = None
        self._has_ended = False
        self._held_back: list[Exception] = []  # What resume() has met in the batch ahead.

    def _open(self, position: Any, changes: list[str]) -> None:
        base = self.loader.base_dataloader

        def open_base() -> Base:
            self._inner = inner = passes.open_pass(base)
            generators = generators_of(base, with_globals=True)
            if position:
                changes.extend(inner.resume(position["pass"]))
                generators.set(position["generators"])
            return Base(functools.partial(_fetch, inner), lambda: (inner.mark(), generators.get()))

        self._relay = Relay(self.loader, open_base, is_resumed=position is not None)

    def close(self) -> None:
        self._relay, self._inner, self._has_ended = None, None, True

    def position(self) -> Any:
        if self._relay is None:
            return {"pass": None, "ended": self._has_ended}
        mark, generators = self._relay.mark
        return {"pass": mark(), "generators": generators}

    def resume(self, position: Any) -> list[str]:
        self.close()
        self._has_ended, self._held_back = position.get("ended", False), []
        changes: list[str] = []
        try:
            if position["pass"] is not None:
                self._open(position, changes)
        except Error:
            raise
        except Exception as error:
            self.close()
            self._held_back.append(error)
            return changes or [f"reading the data at its place raised {headline(error)}"]
        return changes

    def upcoming(self) -> _core.Records:
        has_more = self._relay and self._relay.ahead
        return self._inner.upcoming() if has_more and self._inner else NO_RECORDS

    def read(self) -> Batch:
        if self._held_back:
            raise self._held_back.pop()
        try:
            if self._relay is None and not self._has_ended:
                self._open(None, [])
            if self._relay and (batch := self._relay.fetch()):
                return batch
            raise StopIteration
        except Exception:
            self.close()
            raise

    def skip(self) -> None:
        self.read()

    def remaining(self) -> int | None:
        if not self._relay or not self._inner:
            return None
        left = self._inner.remaining()
        return 0 if self._relay.ahead is None else None if left is None else left + 1


class DispatchedPass(LoaderPass):
    """Rank 0 reads for all ranks, a step ahead, and deals the rows out. A resume reads the pass
    again on all ranks, and the step ahead with the draws that it had."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self._generators = generators_of(loader.base_dataloader, with_globals=True)
        self._batches = OWN_ITERS[type(loader)](loader)
        self._count = 0
        self._first: Any = None  # The generators before the first read, and before the last.
        self._last: Any = None

    def close(self) -> None:
        self._batches.close()

    def position(self) -> Any:
        return {"count": self._count, "first": self._first, "last": self._last}

    def resume(self, position: Any) -> list[str]:
        self.close()
        self._batches, self._count = OWN_ITERS[type(self.loader)](self.loader), 0
        count = position["count"]
        if count and self.loader.state.is_main_process:
            note(f"fast-forwarding Accelerate's loader by {count} batches")
        for number in range(count):
            if number in (0, count - 1):
                self._generators.set(position["last" if number else "first"])
            if _fetch(self) is None and number < count - 1:
                return [f"the data now ends after {number} batches"]
        return []

    def upcoming(self) -> _core.Records:
        return NO_RECORDS

    def read(self) -> Batch:
        self._last, self._count = self._generators.get(), self._count + 1
        if self._count > 1:
            return Batch(next(self._batches))
        self._first, base = self._last, self.loader.base_dataloader
        with shadowed(base, {"__iter__": lambda: _values_of(passes.open_pass(base))}):
            return Batch(next(self._batches))

    def skip(self) -> None:
        self.read()

    def remaining(self) -> int | None:
        return None


def _values_of(source: LoaderPass) -> Iterator[Any]:
    while batch := _fetch(source):
        yield batch.value


def _fetch(source: LoaderPass) -> Batch | None:
    try:
        return source.read()
    except StopIteration:
        return None


class _ScriptsIterator:
    def __init__(self, source: PreparedPass | DispatchedPass, listener: PassListener) -> None:
        self.source, self._listener = source, listener

    def __iter__(self) -> "_ScriptsIterator":
        return self

    def __next__(self) -> Any:
        return self._listener.next_batch(self.source)

    def close(self) -> None:
        self.source.close()


def watch(listener: PassListener) -> None:
    process = os.getpid()

    def followed(own_iter: Any) -> Any:
        @functools.wraps(own_iter)
        def iterate(loader: Any) -> Any:
            is_known = type(loader) in OWN_ITERS and passes.opens_plainly(loader.base_dataloader)
            if not is_known or not passes.is_main(process):
                return own_iter(loader)
            kind = PreparedPass if can_relay(loader) else DispatchedPass
            return _ScriptsIterator(kind(loader), listener)

        return iterate

    for kind, own_iter in OWN_ITERS.items():
        kind.__iter__ = followed(own_iter)


def pass_of(iterator: Any) -> LoaderPass | None:
    return iterator.source if type(iterator) is _ScriptsIterator else None
