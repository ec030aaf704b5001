"""Reads a StatefulDataLoader through its own iterators, so that its state_dict stays true."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from trainback._adapters.torch.data import passes
from trainback._adapters.torch.data.loaders import IterableLoader, loader_source
from trainback._adapters.torch.data.streams import NumberedPass, Passes
from trainback._adapters.torchdata import private_api
from trainback._interface.adapter import Adapter
from trainback._interface.passes import PassListener
from trainback._interface.source import Source

_own_iter = StatefulDataLoader.__iter__


class _StatefulPasses(Passes):
    """The first pass may begin from a state that the script has loaded, or with the iterator that
    state_dict() has made, as Accelerate has it do."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader, _own_iter)
        self._start: dict[str, Any] | None = None
        self._early: Iterator[Any] | None = None
        self._first: NumberedPass | None = None

    def __iter__(self) -> NumberedPass:
        loader = self.loader
        if self._start is not None and loader.persistent_workers:
            return super().__iter__()
        is_early = private_api.has_opened_early(loader)
        self._start = {"early": is_early, "own": loader.next_iter_state}
        self._first = super().__iter__()
        self._early = self._first.iterator if is_early else None
        return self._first

    def start(self) -> Any:
        return self._start

    def rewind(self, start: Any) -> None:
        loader, early = self.loader, self._early
        if private_api.has_opened_early(loader):
            early = private_api.iterator(loader)
        elif self._first and self._first.has_begun:
            early = None
        self._start = self._early = self._first = None
        loader.load_state_dict({})
        loader.next_iter_state = start and start["own"]
        if start and start["early"] and early is not None:
            private_api.iterator.set(loader, early)
            private_api.has_opened_early.set(loader, True)


class TorchdataAdapter(Adapter):
    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        if not issubclass(type(data), StatefulDataLoader):
            return None
        is_plain = type(data).__iter__ is StatefulDataLoader.__iter__
        is_stream = isinstance(data.dataset, IterableDataset)
        if is_plain and not is_stream and not keep_streams:
            return loader_source(data, keep_streams, is_plain=True)
        source = loader_source(data, keep_streams)
        # Its state_dict has neither the workers' generators nor the draws of a sampler.
        loses_draws = keep_streams and (data.num_workers > 0 or not is_stream)
        if is_plain and (loses_draws or isinstance(source, IterableLoader)):
            return IterableLoader(data, _StatefulPasses(data))
        if private_api.has_opened_early(data) and not keep_streams:
            data.load_state_dict(data.state_dict())  # So that its workers get the run's seeds.
        return source

    def watch_passes(self, listener: PassListener) -> None:
        passes.follow_with(StatefulDataLoader, _StatefulPasses)
        passes.watch(listener, StatefulDataLoader)


ADAPTER = TorchdataAdapter()
