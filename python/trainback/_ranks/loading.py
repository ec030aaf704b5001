"""Gives each rank what it needs of the state that the run goes on from.

Rank 0 sends the entries that it has read. Slices stay on disk, and each rank reads its own once it
knows its layout. Rank 0 reads them for a rank that cannot see the files, and out of a bundle.
"""

import collections
import functools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from trainback import _core
from trainback._base.errors import RankEnded
from trainback._base.locations import location
from trainback._core import Error
from trainback._ranks.deadline import TICK_SECONDS
from trainback._ranks.messenger import Message, Messenger, packed, unpacked
from trainback._ranks.side_channel import BLOCKS_TAG, SideChannel
from trainback._state import rank_states

_GRACE_SECONDS = 1


def answer_of(messenger: Messenger, rank: int) -> Message:
    if (message := messenger.take(rank))["at"] is None:
        raise RankEnded(f"rank {rank} has left the loop")
    return message


def tell(messenger: Messenger, ranks: Iterable[int], message: Message) -> None:
    for rank in ranks:
        messenger.post(rank, message)
    messenger.flush()


def _sees(file: str, identity: str) -> bool:
    try:
        return _core.identity_of_snapshot(Path(file)) == identity
    except Error:
        return False


class StateSender:
    """Rank 0's side."""

    def __init__(self, messenger: Messenger) -> None:
        self._messenger, self._hear = messenger, functools.partial(answer_of, messenger)
        self._others = range(1, messenger.size)
        self._whole: set[tuple[str, str]] = set()  # The files that have been checked.
        self._served: list[_core.State] = []
        self._clients: set[int] = set()

    def find_damage(self, snapshot: Path) -> str | None:
        """Each rank checks a share of the slice files."""
        file = str(location(snapshot)), _core.identity_of_snapshot(snapshot)
        if file in self._whole:
            return None
        tell(self._messenger, self._others, {"do": "check", "file": file})
        shares = self._messenger.size
        found = [_core.damage_in_share(snapshot, 0, shares)]
        for rank, answer in [(rank, self._hear(rank)) for rank in self._others]:
            is_seen = "damage" in answer
            found.append(
                answer["damage"] if is_seen else _core.damage_in_share(snapshot, rank, shares)
            )
        if not any(found):
            self._whole.add(file)
        return next(filter(None, found), None)

    def share(self, state: _core.State | None, facts: Any) -> None:
        messenger = self._messenger
        if state is None:
            tell(self._messenger, self._others, {"do": "begin", "facts": facts})
            return
        # By the rank that alone needs them, or 0: the paths to send, and what is known of the rest.
        sent: dict[int, list[str]] = collections.defaultdict(list)
        left: dict[int, list[Any]] = collections.defaultdict(list)
        for path in state.paths():
            dtype, shape, _, incidental, sharded = state.outline(path)
            if (origin := state.origin(path)) or sharded:
                place = origin and [str(location(origin[0])), origin[1]]
                left[rank_states.rank_of(path)].append([path, dtype, shape, incidental, place])
            else:
                sent[rank_states.rank_of(path)].append(path)
        names = {it[-1][0] for each in left.values() for it in each if it[-1]}
        files = {it: _core.identity_of_snapshot(Path(it)) for it in names}
        listing, buffers = packed(state, sent[0])
        common = {"do": "begin", "facts": facts, "listing": listing, "files": files}
        for rank in self._others:
            own, own_buffers = packed(state, sent[rank])
            message = {"own": own, "left": left[0] + left[rank], "number": len(self._served)}
            messenger.post(rank, common | message, own_buffers)
        messenger.flush()
        for data in buffers:
            messenger.spread(data)
        clients = {it for it in self._others if (left[0] or left[it]) and self._hear(it)["reads"]}
        if clients:
            self._served.append(state)
        for rank in clients - self._clients:
            channel = SideChannel(messenger.transport, rank, BLOCKS_TAG)
            messenger.threads.start(functools.partial(_serve, channel, self._served))
        self._clients |= clients


def _serve(channel: SideChannel, states: list[_core.State]) -> None:
    while request := channel.receive()[0]:
        try:
            data = states[request["state"]].block(*request["block"])
        except (Error, MemoryError) as error:
            channel.send({"error": str(error)})
        else:
            channel.send({}, data)


class StateReceiver:
    """Any other rank's side."""

    def __init__(self, messenger: Messenger) -> None:
        self._messenger = messenger
        self._channel = SideChannel(messenger.transport, 0, BLOCKS_TAG)
        self._is_client = False

    def check(self, order: Message) -> Message:
        if not _sees(*order["file"]):
            return {}
        file, messenger = Path(order["file"][0]), self._messenger
        return {"damage": _core.damage_in_share(file, messenger.rank, messenger.size)}

    def receive(self, order: Message, answer: Callable[[Message], None]) -> _core.State | None:
        if "listing" not in order:
            return None
        messenger = self._messenger
        own = unpacked(order["own"], lambda size: messenger.take_bytes(0, size))
        state = unpacked(order["listing"], lambda size: messenger.spread(np.empty(size, "u1")))
        for path in own.paths():
            state.take(path, own, path)
        seen = [name for name, identity in order["files"].items() if _sees(name, identity)]
        files = {name: _core.remote_entries(Path(name)) for name in seen}
        reads = False
        for path, dtype, shape, incidental, origin in order["left"]:
            if origin and origin[0] in files:
                state.take(path, files[origin[0]], origin[1])
            else:
                holder = _OnRankZero(messenger, self._channel, order["number"])
                state.add_remote(path, dtype, shape, incidental, False, holder, path)
                reads = self._is_client = True
        if order["left"]:
            answer({"reads": reads})
            messenger.flush()
        return state

    def release(self) -> None:
        if self._is_client:
            self._is_client = False
            self._messenger.threads.start(lambda: self._channel.send({})).wait(_GRACE_SECONDS)


class _OnRankZero:
    """Holds the values of remote entries."""

    def __init__(self, messenger: Messenger, channel: SideChannel, number: int) -> None:
        self._threads, self._deadline = messenger.threads, messenger.deadline
        self._channel, self._number = channel, number

    def read(self, path: str, offset: list[int], shape: list[int], into: memoryview) -> None:
        def fetch() -> Any:
            self._channel.send({"state": self._number, "block": [path, offset, shape]})
            return self._channel.receive()

        call, since = self._threads.start(fetch), time.monotonic()
        while not call.wait(TICK_SECONDS):
            self._deadline.check([0], since)
        try:
            answer, data = call.result()
        except RuntimeError as error:
            raise RankEnded("rank 0 is gone") from error
        if "error" in answer:
            raise Error(answer["error"])
        into[:] = data

    def hashes(self, *_: object) -> list[tuple[int, int]]:
        return []
