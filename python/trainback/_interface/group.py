"""What several processes of one job need from the framework that joins them."""

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray


class Transfer(Protocol):
    def wait(self) -> Any:
        """Raises RuntimeError if the other rank has gone."""


class Transport(Protocol):
    """Moves arrays of bytes. Each call returns at once, and the array has to outlive it."""

    def send(self, data: NDArray[Any], rank: int, tag: int) -> Transfer: ...
    def receive(self, data: NDArray[Any], rank: int, tag: int) -> Transfer: ...
    def broadcast(self, data: NDArray[Any]) -> Transfer:
        """From rank 0."""

    def abort(self) -> None:
        """Ends every wait that is under way."""


class KeyValueStore(Protocol):
    """Each call raises RuntimeError if the store's host has gone."""

    def set(self, key: str, value: str | bytes, /) -> None: ...
    def get(self, key: str, /) -> bytes: ...
    def add(self, key: str, amount: int, /) -> int: ...
    def check(self, keys: list[str], /) -> bool: ...


class Replica(Protocol):
    """The state that a data-parallel wrapper keeps beside its model."""

    def capture(self) -> Any: ...
    def restore_before_model(self, saved: Any) -> None: ...
    def restore_after_model(self) -> None: ...


class ProcessGroup(Protocol):
    rank: int
    size: int
    launcher: list[str]  # The words that start a script on as many processes.

    def timeout(self) -> float:
        """In seconds. The script may change it at any time."""

    def open_store(self, name: str) -> KeyValueStore:
        """A part of the job's store that is trainback's own, and new in each attempt of the job."""

    def connect(self, store: KeyValueStore) -> Transport:
        """Every rank calls it. The transport is apart from the script's, and outlasts that."""

    def is_peer_error(self, error: BaseException) -> bool:
        """Whether one of the script's own collectives has lost another rank."""

    def is_timeout(self, error: BaseException) -> bool:
        """Whether one of the script's own collectives has given up waiting."""

    def replicas(self, tracked: Mapping[str, Any]) -> list[Replica]: ...
