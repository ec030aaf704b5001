"""torch.distributed's default group, and a gloo group of trainback's own beside it."""

import contextlib
import datetime
import gc
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from trainback._adapters.torch import private_api, unsupported
from trainback._adapters.torch.ranks import ddp, interfaces
from trainback._interface.group import KeyValueStore, Replica, Transfer, Transport

_GLOO_TIMEOUT = datetime.timedelta(days=20)  # The messenger's own deadline comes first.
_UNANSWERED_TAG = 2**15


class DefaultGroup:
    def __init__(self) -> None:
        self.rank: int = dist.get_rank()
        self.size: int = dist.get_world_size()
        self.launcher = ["torchrun", "--nproc-per-node", str(self.size)]
        self._timeout: float = dist.default_pg_timeout.total_seconds()
        self.timeout()

    def timeout(self) -> float:
        if group := dist.group.WORLD:  # The script may destroy it before the Run is closed.
            self._timeout = private_api.group_timeout(group) or self._timeout
        return self._timeout

    def open_store(self, name: str) -> KeyValueStore:
        prefix = f"trainback/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{name}"
        store: KeyValueStore = dist.PrefixStore(prefix, private_api.default_store()())
        return store

    def connect(self, store: KeyValueStore) -> Transport:
        devices = interfaces.devices_for(store, self.rank, self.size)
        options = private_api.gloo_options(devices, _GLOO_TIMEOUT) if devices else _GLOO_TIMEOUT
        return _Gloo(dist.ProcessGroupGloo(store, self.rank, self.size, options))

    def is_peer_error(self, error: BaseException) -> bool:
        is_broken = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
        return is_broken or isinstance(error, dist.DistError)

    def is_timeout(self, error: BaseException) -> bool:
        return self.is_peer_error(error) and "Timed out" in str(error)

    def replicas(self, tracked: Mapping[str, Any]) -> list[Replica]:
        unsupported.refuse_any_of(gc.get_objects())  # The script may track only what lies within.
        return [*ddp.replicas_of(tracked)]


class _Gloo:
    def __init__(self, group: Any) -> None:
        self._group = group

    def send(self, data: NDArray[Any], rank: int, tag: int) -> Transfer:
        transfer: Transfer = self._group.send([_tensor(data)], rank, tag)
        return transfer

    def receive(self, data: NDArray[Any], rank: int, tag: int) -> Transfer:
        transfer: Transfer = self._group.recv([_tensor(data)], rank, tag)
        return transfer

    def broadcast(self, data: NDArray[Any]) -> Transfer:
        transfer: Transfer = self._group.broadcast(_tensor(data), 0)
        return transfer

    def abort(self) -> None:
        """A wait of gloo's that times out ends all others on its connection."""
        for rank in set(range(self._group.size())) - {self._group.rank()}:
            with contextlib.suppress(RuntimeError):
                work = self._group.recv([_tensor(np.zeros(1, np.uint8))], rank, _UNANSWERED_TAG)
                work.wait(datetime.timedelta(milliseconds=1))


def _tensor(data: NDArray[Any]) -> Any:
    return torch.from_numpy(data if data.flags.writeable else data.copy())
