"""Each rank writes its slices of a snapshot beside training, and rank 0 collects the receipts.

A rank copies its slices at the meeting, and then waits in the background for rank 0's order, since
a restart writes nothing until its repeated steps have matched. A rank that cannot see the run's
folder compresses its slices all the same, and sends the file to rank 0.
"""

import contextlib
import functools
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainback import _core
from trainback._base.errors import RankEnded
from trainback._core import Error
from trainback._ranks.background import BackgroundCall
from trainback._ranks.deadline import TICK_SECONDS
from trainback._ranks.messenger import Messenger
from trainback._ranks.side_channel import SLICE_FILES_TAG, SideChannel
from trainback._state.shards import Box

_GRACE_SECONDS = 3  # For another rank, once this one is ending.
_PIECE = 4 << 20

# By a key of the rank's own state: the path and the shape of the whole entry, and the place in it.
Held = dict[str, tuple[str, list[int], Box]]


def slices_of(state: _core.State, held: Held, slices: _core.Slices) -> _core.Slices:
    slices.clear()
    for key, (path, shape, box) in held.items():
        slices.add(path, shape, box.offset, state, key)
    return slices


def _token_beside(snapshot: Path) -> str | None:
    """The same on two ranks only if they see the same folder."""
    try:
        return (snapshot.parents[1] / "writer.lock").read_bytes().hex() or None
    except OSError:
        return None


class SliceCollector:
    """Rank 0's side."""

    def __init__(self, messenger: Messenger) -> None:
        self._messenger = messenger
        self._own: _core.Slices | None = None
        self._slices = _core.Slices()  # It keeps its memory from one snapshot to the next.
        self._waiting: list[int] = []  # The ranks that wait for an order.
        self._awaited = 0
        self._lost: RankEnded | None = None
        self._ending_since: float | None = None
        self.blind: set[int] = set()  # The ranks that are known not to see the folder.

    def keep(self, state: _core.State, held: Held, ranks: Iterable[int]) -> None:
        self._waiting = list(ranks)
        self._own = slices_of(state, held, self._slices) if held else None
        self._slices.detach()

    def write(self, order: _core.SliceOrder) -> list[Any] | None:
        """On the thread that writes snapshots. None if a rank has gone."""
        ranks, self._waiting = self._waiting, []
        others = self._messenger.threads.start(functools.partial(self._collect, order, ranks))
        start = time.monotonic()
        try:
            own = [self._own.write(order, 0)] if self._own else []
        finally:
            # The others may well take twice as long as this rank has.
            self._lost = self._wait(others, since=2 * time.monotonic() - start)
        return None if self._lost else [*own, *others.result()]

    def _wait(self, others: BackgroundCall, since: float) -> RankEnded | None:
        try:
            while not others.wait(TICK_SECONDS):
                self._messenger.deadline.check([self._awaited], since)
                ending = self._ending_since
                if ending and time.monotonic() - max(since, ending) > _GRACE_SECONDS:
                    return RankEnded(f"rank {self._awaited} has not written its slices")
            with contextlib.suppress(Error):
                others.result()
        except RankEnded as error:
            return error
        except RuntimeError:
            return RankEnded(f"rank {self._awaited} is gone")
        return None

    def _channel(self, rank: int) -> SideChannel:
        self._awaited = rank
        return SideChannel(self._messenger.transport, rank, SLICE_FILES_TAG)

    def _collect(self, order: _core.SliceOrder, ranks: list[int]) -> list[Any]:
        snapshot, *rest = order.arguments()
        snapshot = snapshot.absolute()
        message = {"snapshot": str(snapshot), "order": rest, "token": _token_beside(snapshot)}
        for rank in ranks:
            self._channel(rank).send(message)
        receipts, errors = [], []
        for rank in ranks:
            answer, receipt = self._channel(rank).receive()
            if "error" in answer:
                errors.append(f"on rank {rank}: {answer['error']}")
            elif "pieces" in answer:
                self.blind.add(rank)
                self._write_for(rank, order.file_of(rank), answer["pieces"])
            receipts.append(receipt)
        if errors:
            raise Error(errors[0])
        return receipts

    def _write_for(self, rank: int, path: Path, pieces: int) -> None:
        file = _core.AtomicFile(path)
        for _ in range(pieces):
            file.write(self._channel(rank).receive()[1])
        file.commit()

    def raise_if_lost(self) -> None:
        lost, self._lost = self._lost, None
        if lost and self._ending_since is None:
            raise lost

    def hurry(self) -> None:
        """The loop ends without a meeting, perhaps because a rank is gone or hangs."""
        self._ending_since = self._ending_since or time.monotonic()

    def release(self) -> None:
        ranks, self._waiting = self._waiting, []
        calls = [functools.partial(self._channel(rank).send, {}) for rank in ranks]
        if calls:
            self._messenger.threads.start(lambda: [it() for it in calls]).wait(_GRACE_SECONDS)
        self._own, self._slices = None, _core.Slices()


class SliceWriter:
    """Any other rank's side."""

    def __init__(self, messenger: Messenger) -> None:
        self._threads, self._rank = messenger.threads, messenger.rank
        self._channel = SideChannel(messenger.transport, 0, SLICE_FILES_TAG)
        self._slices = _core.Slices()
        self._call: BackgroundCall | None = None
        self._is_writing = False

    def keep(self, state: _core.State, held: Held) -> None:
        """Rank 0 has the receipt for the last snapshot by now."""
        slices_of(state, held, self._slices).detach()
        self._call = self._threads.start(functools.partial(self._obey, self._slices))

    def _obey(self, slices: _core.Slices) -> None:
        if not (message := self._channel.receive()[0]):
            return
        snapshot, (step, summed, first, *bases) = Path(message["snapshot"]), message["order"]
        with contextlib.ExitStack() as cleanup:
            self._is_writing = True
            try:
                is_blind = not message["token"] or _token_beside(snapshot) != message["token"]
                if is_blind:
                    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trainback-"))
                    snapshot, bases = Path(folder, snapshot.name), [None, None]
                order = _core.SliceOrder(snapshot, step, summed, first, *bases)
                receipt = slices.write(order, self._rank)
            except (Error, OSError, MemoryError) as error:
                self._channel.send({"error": str(error)})
                return
            finally:
                self._is_writing = False
            if is_blind:
                self._send_file(order.file_of(self._rank), receipt)
            else:
                self._channel.send({}, receipt)

    def _send_file(self, path: Path, receipt: bytes) -> None:
        self._channel.send({"pieces": -(-path.stat().st_size // _PIECE)}, receipt)
        with path.open("rb") as file:
            while piece := file.read(_PIECE):
                self._channel.send({}, piece)

    def release(self) -> None:
        """A rank that has failed still finishes the snapshot that is under way."""
        since = time.monotonic()
        while self._call and not self._call.wait(TICK_SECONDS):
            since = time.monotonic() if self._is_writing else since
            if time.monotonic() - since > _GRACE_SECONDS:
                break
        self._call, self._slices = None, _core.Slices()
