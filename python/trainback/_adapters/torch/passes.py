"""Makes each iterator of a DataLoader one whose position can be saved, with the same draws."""

import functools
import os
import threading
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, MapDataPipe

from trainback._adapters.torch import private_api
from trainback._adapters.torch.indexed_passes import DirectPass, TorchPass, WorkerPass
from trainback._adapters.torch.iterable_passes import (
    Rereader,
    RereadPass,
    StatefulPass,
    keeps_position,
)
from trainback._adapters.torch.loader_parts import samplers_of
from trainback._adapters.torch.worker_pool import WorkerPool
from trainback._interface.passes import PassListener
from trainback._interface.state import Accessor

_plain_iter = DataLoader.__iter__


class _ScriptsIterator:
    def __init__(self, source: TorchPass, listener: PassListener | None) -> None:
        self.trainback_pass, self._listener = source, listener

    def __next__(self) -> Any:
        source, listener = self.trainback_pass, self._listener
        return listener.next_batch(source) if listener else source.read().value

    def __len__(self) -> int:
        return len(samplers_of(self.trainback_pass.loader)[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "trainback_pass").iterator, name)


def watch(listener: PassListener) -> None:
    process = os.getpid()

    @functools.wraps(_plain_iter)
    def iterate(loader: Any) -> Any:
        is_watched = (
            threading.current_thread() is threading.main_thread() and os.getpid() == process
        )
        if not can_follow(loader) or not (is_watched or _workers_of(loader)):
            return _plain_iter(loader)
        kind = private_api.iterator_class(_ScriptsIterator, loader.num_workers > 0)
        return kind(open_pass(loader), listener if is_watched else None)

    DataLoader.__iter__ = iterate


def unwatch() -> None:
    DataLoader.__iter__ = _plain_iter


def can_follow(loader: Any) -> bool:
    """Not if it makes another kind of iterator, or PyTorch has started its persistent workers."""
    if not issubclass(type(loader), DataLoader):  # Accelerate's wrapper passes isinstance().
        return False
    is_started = private_api.persistent_iterator(loader) is not None and not _workers_of(loader)
    return private_api.makes_plain_iterators(loader) and not is_started


def open_pass(loader: Any) -> TorchPass:
    """Does what iter(loader) does."""
    if not _is_iterable(loader) and loader.num_workers == 0:
        return DirectPass(loader)
    if _is_iterable(loader) and keeps_position(loader):
        return StatefulPass(loader, _plain_iter)
    workers = _workers_of(loader) or _new_workers(loader)
    found = (
        WorkerPass(loader, workers)
        if isinstance(workers, WorkerPool)
        else RereadPass(loader, workers)
    )
    if _persists(loader):  # Where PyTorch keeps them, since libraries clear that to end them.
        private_api.persistent_iterator.set(loader, workers)
    return found


def pass_of(iterator: Any) -> TorchPass | None:
    return iterator.trainback_pass if issubclass(type(iterator), _ScriptsIterator) else None


def between_passes(value: Any) -> Accessor | None:
    is_kept = can_follow(value) and _persists(value)
    return _PERSISTENT_WORKERS if is_kept else None


def _is_iterable(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset | MapDataPipe)  # PyTorch shards a pipe.


def _persists(loader: Any) -> bool:
    return bool(loader.persistent_workers and loader.num_workers > 0)


def _workers_of(loader: Any) -> WorkerPool | Rereader | None:
    kept = private_api.persistent_iterator(loader)
    return kept if isinstance(kept, WorkerPool | Rereader) else None


def _new_workers(loader: Any) -> WorkerPool | Rereader:
    return Rereader(loader, _plain_iter) if _is_iterable(loader) else WorkerPool(loader)


def _capture_workers(loader: Any) -> Any:
    workers = _workers_of(loader)
    return workers and workers.capture(between_passes=True)


def _restore_workers(loader: Any, saved: Any) -> None:
    workers = None
    if saved is not None:
        workers = _workers_of(loader) or _new_workers(loader)
        workers.restore(saved)
    private_api.persistent_iterator.set(loader, workers)


_PERSISTENT_WORKERS = Accessor(_capture_workers, _restore_workers)
