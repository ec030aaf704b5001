"""How the ranks talk: JSON and raw bytes, never a pickle.

The transport is trainback's own, so nothing here can be taken for one of the script's collectives.
Every wait ends by the Deadline, with one exception: while rank 0 is in trainback's own code, as in
writing a snapshot, the others wait for as long as its heartbeat goes on.
"""

import contextlib
import functools
import itertools
import json
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from trainback import _core
from trainback._base.errors import RankEnded, RankHung
from trainback._interface.group import ProcessGroup, Transport
from trainback._ranks.background import BackgroundCall, BackgroundThreads
from trainback._ranks.deadline import TICK_SECONDS, Deadline, WaitInterrupted
from trainback._ranks.heartbeat import HeartbeatListener, HeartbeatSender
from trainback._ranks.rendezvous import Rendezvous
from trainback._ranks.store import Store

Message = dict[str, Any]

_FRAME = 2048  # A message's length and its start. Any rest follows.
_PIECE = 64 << 20  # Each has a timeout of its own, so that a state of any size gets through.
_POLLING_SECONDS = 0.002
_LATE_SECONDS = 1  # Rank 0 then tells the others for whom it waits.
_HURRIED_SECONDS = 2  # For the store, which the hung rank may host.
_made = itertools.count()


class Messenger:
    def __init__(self, group: ProcessGroup) -> None:
        """Every rank has to make one, and in the same order."""
        self.group, self.rank, self.size = group, group.rank, group.size
        store = group.open_store(str(next(_made)))
        self.deadline, self._threads = Deadline(group), BackgroundThreads()
        self.store = Store(store, self._threads)
        self._rendezvous = Rendezvous(store, self.rank, self.size, self._threads)
        self._rendezvous.wait_for_everyone(self.deadline)
        self._transport: Transport = self._collective(functools.partial(group.connect, store))
        weakref.finalize(self, _disconnect, self._transport, self._threads, os.getpid())
        self._unsent: list[tuple[int, Any]] = []
        self._expected: dict[int, tuple[Any, Any]] = {}  # A frame, and the work that fills it.
        self._last_wait_ended = time.monotonic()
        self._meetings = 0
        self._listening: set[int] = set()  # Ranks whose receive of the next frame is posted.
        self._sent: dict[int, Any] = {}  # Keeps the last frame for each of them in place.
        self._listener = HeartbeatListener(self._transport, self._threads)
        with _talking_to(None):
            self._heartbeat = (
                HeartbeatSender(self._transport, self.size) if self.rank == 0 else None
            )
        self.deadline.occasion = "the loading of the run"

    @property
    def transport(self) -> Transport:
        """For messages on other tags than those of the meetings and the heartbeat."""
        return self._transport

    @property
    def threads(self) -> BackgroundThreads:
        """Their waits on the transport end when this object does."""
        return self._threads

    def meet(self, occasion: str) -> None:
        """Begins a meeting. Rank 0 accepts every rank's message at once, which shows each of them
        that it has come, even while it waits for another."""
        self.deadline.occasion = occasion
        self._meetings += 1
        self.deadline.note_step(time.monotonic() - self._last_wait_ended)
        for rank in range(1, self.size) if self.rank == 0 else [0]:
            self._expect(rank)
        if self.rank == 0 and not self._unsent:  # Each expects its answer before it speaks.
            self._listening = set(range(1, self.size))

    def post(self, rank: int, message: Message, buffers: Iterable[Any] = ()) -> None:
        """Returns at once. flush() waits until it has been taken."""
        if used := self._listener.take_used():
            message = message | {"heartbeats": used}
        text = json.dumps(message).encode()
        data = bytearray((len(text).to_bytes(8, "little") + text).ljust(_FRAME))
        view = np.frombuffer(data, np.uint8)
        is_awaited = rank in self._listening and len(data) == _FRAME and not buffers
        self._listening.discard(rank)
        with _talking_to(rank):
            if is_awaited:  # It goes out at once, which leaves nothing to flush.
                self._sent[rank] = self._transport.send(view, rank, 0)
                return
            for part in (view[:_FRAME], view[_FRAME:], *buffers):
                for piece in _pieces(part):
                    self._unsent.append((rank, self._transport.send(piece, rank, 0)))

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        for rank, work in unsent:
            self._wait(rank, work)

    def take(self, rank: int) -> Message:
        """The next message of a rank that may be in the script's code."""
        while "late" in (message := self._take(rank, self._wait)):
            pass
        if self._heartbeat and "heartbeats" in message:
            with _talking_to(rank):
                self._heartbeat.refill(rank, message["heartbeats"])
        return message

    def take_answer(self, has_come: bool) -> Message:
        """Rank 0's answer to all that was posted. Rank 0 `has_come` if it is known to be in
        trainback's code, and otherwise once it has accepted what was posted."""
        late: int | None = None
        since = time.monotonic()
        while True:
            wait = functools.partial(self._wait_for_answer, has_come, late, since)
            message = self._take(0, wait)
            if "late" not in message:
                self._unsent.clear()
                return message
            if message["meeting"] == self._meetings:  # Else it followed the last answer.
                has_come, late = True, message["late"]

    def take_bytes(self, rank: int, size: int) -> Any:
        data = np.empty(size, np.uint8)
        for piece in _pieces(data):
            with _talking_to(rank):
                work = self._transport.receive(piece, rank, 0)
            self._wait(rank, work)
        return data

    def spread(self, data: Any) -> Any:
        """Fills every rank's array with rank 0's."""
        for piece in _pieces(data):
            self._collective(self._transport.broadcast(piece).wait)
        return data

    def _expect(self, rank: int) -> None:
        if rank not in self._expected:
            frame = np.zeros(_FRAME, np.uint8)
            with _talking_to(rank):
                self._expected[rank] = frame, self._transport.receive(frame, rank, 0)

    def _take(self, rank: int, wait: Callable[[int, Any], None]) -> Message:
        self._expect(rank)
        frame, work = self._expected.pop(rank)
        if _fills_soon(frame):
            self._end_wait(rank, work.wait)
        else:
            wait(rank, work)
        data = frame.tobytes()
        end = 8 + int.from_bytes(data[:8], "little")
        if end > _FRAME:
            data += self.take_bytes(rank, end - _FRAME).tobytes()
        message: Message = json.loads(data[8:end])
        return message

    def _wait(self, rank: int, work: Any) -> None:
        call = self._threads.start(work.wait)
        if not call.wait(TICK_SECONDS):
            self._wait_longer(rank, call)
        self._end_wait(rank, call.result)

    def _wait_longer(self, rank: int, call: BackgroundCall) -> None:
        start, announced = time.monotonic(), False
        with self._hurrying_on_expiry():
            while not call.wait(TICK_SECONDS):
                self.deadline.check([rank], start)
                if self.rank == 0 and not announced and time.monotonic() - start > _LATE_SECONDS:
                    self._announce(rank, has_come=False)
                    announced = True
        if announced:
            self._announce(rank, has_come=True)
        self.deadline.note_wait(start)

    def _announce(self, late: int, has_come: bool) -> None:
        message = {"late": None if has_come else late, "meeting": self._meetings}
        for rank in range(1, self.size):
            if rank != late:
                with contextlib.suppress(RankEnded):
                    self.post(rank, message)

    def _wait_for_answer(
        self, has_come: bool, late: int | None, since: float, rank: int, work: Any
    ) -> None:
        call = self._threads.start(work.wait)
        if not call.wait(TICK_SECONDS):
            with self._hurrying_on_expiry():
                if not has_come:
                    self._wait_until_accepted(call, since)
                self._wait_while_alive(call, late, since)
        self._end_wait(rank, call.result)

    def _wait_until_accepted(self, answer: BackgroundCall, since: float) -> None:
        unsent, self._unsent = self._unsent, []
        accepted = self._threads.start(lambda: [work.wait() for _, work in unsent])
        while not accepted.done and not answer.wait(TICK_SECONDS):
            self.deadline.check([0], since)
        self.deadline.note_wait(since)

    def _wait_while_alive(self, answer: BackgroundCall, late: int | None, since: float) -> None:
        """Rank 0 is at work, or waits for the rank `late` and will say if that times out."""
        start = time.monotonic()
        while not answer.wait(TICK_SECONDS):
            with _talking_to(0):
                silent_since = self._listener.silent_since(
                    max(start, self.deadline.sigterm_at or 0)
                )
            if silent_since:
                self.deadline.check([0], silent_since)
            if late is not None:
                self.deadline.check_sigterm([late], since)
        if late is not None:
            self.deadline.note_wait(since)

    def _end_wait(self, rank: int, outcome: Callable[[], Any]) -> None:
        self._last_wait_ended = time.monotonic()
        try:
            outcome()
        except RuntimeError as error:
            raise _gone(rank) from error

    def _collective(self, function: Callable[[], Any]) -> Any:
        call, start = self._threads.start(function), time.monotonic()
        while not call.wait(TICK_SECONDS):
            if time.monotonic() - start > self.deadline.timeout:
                raise self.deadline.expired(self._rendezvous.roll_call())
        with _talking_to(None):
            return call.result()

    @contextlib.contextmanager
    def _hurrying_on_expiry(self) -> Iterator[None]:
        try:
            yield
        except (RankHung, WaitInterrupted):
            if self.rank > 0:
                self.store.patience = _HURRIED_SECONDS
            raise


def _disconnect(transport: Transport, threads: BackgroundThreads, process: int) -> None:
    """A thread that comes back from native code while Python shuts down aborts the process, so
    the waits that were given up have to end before."""
    if os.getpid() != process:
        return
    if threads.busy:
        transport.abort()
    threads.close(seconds=0.5)


def _fills_soon(frame: Any) -> bool:
    """Polls for a moment, which spares the usual meeting two thread switches. A transfer cannot be
    asked whether it is complete, but no frame ends in a zero."""
    limit = time.monotonic() + _POLLING_SECONDS
    while not frame[-1]:
        if time.monotonic() > limit:
            return False
        time.sleep(1e-6)  # Spinning or yielding is far slower when the cores are all taken.
    return True


def _pieces(data: Any) -> list[Any]:
    return [data[start : start + _PIECE] for start in range(0, data.size, _PIECE)]


def _gone(rank: int | None) -> RankEnded:
    return RankEnded("a rank is gone" if rank is None else f"rank {rank} is gone")


@contextlib.contextmanager
def _talking_to(rank: int | None) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _gone(rank) from error


def packed(state: _core.State, paths: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """A description for a message, and the bytes that go with it."""
    entries = [(path, *state.entry(path)) for path in paths]
    listing = [[path, *kind, data.size, state.is_incidental(path)] for path, *kind, data in entries]
    return listing, [entry[-1] for entry in entries]


def unpacked(listing: list[Any], read: Any) -> _core.State:
    """`read(size)` gives the bytes of one entry after another."""
    state = _core.State()
    for path, dtype, shape, size, incidental in listing:
        state.lend(path, dtype, shape, read(size), incidental)
    return state
