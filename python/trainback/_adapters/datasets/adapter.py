"""What trainback knows of the state_dict of Hugging Face's streaming datasets."""

import itertools
from collections.abc import Iterator
from typing import Any

from datasets.iterable_dataset import IterableDataset

from trainback._adapters.datasets import private_api
from trainback._interface.adapter import Adapter
from trainback._interface.source import Source
from trainback._sources.iterated import FastForwarded, StatefulIterable
from trainback._sources.trail import Verified, keeper_of


class _Keeper:
    """The dataset's own state_dict describes the last pass until the next has read a row. And a
    state that it has loaded applies to each later pass, unless that has another epoch."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._loaded: Any = None
        self._reading: object = None  # Stands for the pass under way.

    def state_dict(self) -> Any:
        return self._dataset.state_dict() if self._reading else self._loaded

    def load_state_dict(self, state: Any) -> None:
        self._loaded, self._reading = state, None

    def __iter__(self) -> Iterator[Any]:
        dataset, scripts_own = self._dataset, private_api.loaded_state(self._dataset)
        dataset.load_state_dict(self._loaded or scripts_own)
        try:
            first = list(itertools.islice(rows := iter(dataset), 1))
        finally:
            dataset.load_state_dict(scripts_own)
        self._loaded, self._reading = None, rows
        try:
            yield from itertools.chain(first, rows)
        finally:
            if self._reading is rows:
                self._reading = None


class _InOrder(StatefulIterable):
    def set_epoch(self, epoch: int) -> None:
        self.data.set_epoch(epoch)


class _Shuffled(FastForwarded):
    def set_epoch(self, epoch: int) -> None:
        self.data.set_epoch(epoch)


class DatasetsAdapter(Adapter):
    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        if not isinstance(data, IterableDataset):
            return None
        keeper = keeper_of(data)
        return _Shuffled(data, [data]) if keeper is None else Verified(_InOrder(data, keeper))

    def omits_state(self, part: Any) -> bool:
        return issubclass(type(part), private_api.shuffle_buffer_class())

    def keeper_for(self, data: Any) -> Any:
        return _Keeper(data) if isinstance(data, IterableDataset) else None

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        is_own = issubclass(type(value), (IterableDataset, private_api.stage_class()))
        return private_api.lasting_attributes(value) if is_own else None


ADAPTER = DatasetsAdapter()
