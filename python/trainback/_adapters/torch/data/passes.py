"""Makes each iterator of a DataLoader one whose position can be saved, with the same draws."""

import copy
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, MapDataPipe

from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.indexed_passes import DirectPass, TorchPass, WorkerPass
from trainback._adapters.torch.data.iterable_passes import (
    Rereader,
    RereadPass,
    StatefulPass,
    keeps_position,
)
from trainback._adapters.torch.data.loader_parts import (
    keep_workers,
    kept_workers,
    plain_iter,
    samplers_of,
)
from trainback._adapters.torch.data.streams import Passes
from trainback._adapters.torch.data.worker_pool import WorkerPool
from trainback._interface.passes import PassListener
from trainback._interface.state import Accessor

# Libraries' subclasses with iterators of their own. Their passes are resumed by reading them again.
_openers: dict[type, Callable[[Any], Passes]] = {}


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


def watch(listener: PassListener, kind: Any = DataLoader) -> None:
    process, own_iter = os.getpid(), plain_iter if kind is DataLoader else kind.__iter__

    @functools.wraps(own_iter)
    def iterate(loader: Any) -> Any:
        is_watched = is_main(process)
        if not can_follow(loader) or not (is_watched or _workers_of(loader)):
            return own_iter(loader)
        iterator = private_api.iterator_class(_ScriptsIterator, loader.num_workers > 0)
        return iterator(open_pass(loader), listener if is_watched else None)

    kind.__iter__ = iterate


def unwatch() -> None:
    DataLoader.__iter__ = plain_iter


def is_main(process: int) -> bool:
    return threading.current_thread() is threading.main_thread() and os.getpid() == process


def follow_with(kind: type, opener: Callable[[Any], Passes]) -> None:
    _openers[kind] = opener


def _opener_for(loader: Any) -> Callable[[Any], Passes] | None:
    return next((it for kind, it in _openers.items() if issubclass(type(loader), kind)), None)


def can_follow(loader: Any) -> bool:
    """Not if it makes another kind of iterator, or PyTorch has started its persistent workers."""
    if not issubclass(type(loader), DataLoader):  # Accelerate's wrapper passes isinstance().
        return False
    if not private_api.makes_plain_iterators(loader):
        return _opener_for(loader) is not None
    return kept_workers(loader) is None or _workers_of(loader) is not None


def opens_plainly(loader: Any) -> bool:
    """Whether open_pass() does all that its __iter__ does."""
    kinds: tuple[Any, ...] = (DataLoader, *_openers)
    return can_follow(loader) and any(type(loader).__iter__ is it.__iter__ for it in kinds)


def open_pass(loader: Any) -> TorchPass:
    """Does what iter(loader) does."""
    if not _is_read_again(loader) and loader.num_workers == 0:
        return DirectPass(loader)
    if not _opener_for(loader) and keeps_position(loader):
        return StatefulPass(loader)
    workers = _workers_of(loader) or _new_workers(loader)
    found = (
        WorkerPass(loader, workers)
        if isinstance(workers, WorkerPool)
        else RereadPass(loader, workers)
    )
    if _persists(loader):
        keep_workers(loader, workers)
    return found


def pass_of(iterator: Any) -> TorchPass | None:
    return iterator.trainback_pass if issubclass(type(iterator), _ScriptsIterator) else None


def between_passes(value: Any) -> Accessor | None:
    is_kept = can_follow(value) and _persists(value)
    return _PERSISTENT_WORKERS if is_kept else None


def _is_read_again(loader: Any) -> bool:
    is_pipe = isinstance(loader.dataset, MapDataPipe)  # PyTorch shards it among the workers.
    return is_pipe or isinstance(loader.dataset, IterableDataset) or bool(_opener_for(loader))


def _persists(loader: Any) -> bool:
    return bool(loader.persistent_workers and loader.num_workers > 0)


def _workers_of(loader: Any) -> WorkerPool | Rereader | None:
    kept = kept_workers(loader)
    return kept if isinstance(kept, WorkerPool | Rereader) else None


def _new_workers(loader: Any) -> WorkerPool | Rereader:
    if not _is_read_again(loader):
        return WorkerPool(loader)
    if opener := _opener_for(loader):
        return Rereader(opener(loader))
    keep_workers(own := copy.copy(loader), None)  # A cycle would keep the workers alive.
    return Rereader(Passes(own))


def _capture_workers(loader: Any) -> Any:
    workers = _workers_of(loader)
    return workers and workers.capture(between_passes=True)


def _restore_workers(loader: Any, saved: Any) -> None:
    workers = None
    if saved is not None:
        workers = _workers_of(loader) or _new_workers(loader)
        workers.restore(saved)
    keep_workers(loader, workers)


_PERSISTENT_WORKERS = Accessor(_capture_workers, _restore_workers)
