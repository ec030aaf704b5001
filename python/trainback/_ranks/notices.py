"""What a rank leaves on the board, so that rank 0 can record how it ended."""

import contextlib
import io
import json
import os
import time
from typing import Any

from torch.distributed import DistError

from trainback import _core
from trainback._core import Error
from trainback._failures import Fault, RankEnded, RankHung
from trainback._ranks.channel import Channel, Message, packed, unpacked
from trainback._ranks.deadline import WaitInterrupted

_FAILURE_FIELDS = ("kind", "where", "message", "expected", "actual")
_GRACE_SECONDS = 3  # For a rank that is ending to say why.
_DIED = "it ended in the middle of the step"
_TIMED_OUT = "it did not come to a collective within the process group's timeout"


def listed(origins: list[_core.RecordOrigin]) -> list[Any]:
    return [[os.fsdecode(it.file), it.index, it.offset] if it.file else it.index for it in origins]


def records_from(items: list[Any]) -> _core.Records:
    if not any(type(it) is list for it in items):
        return _core.Records(items)
    records = _core.Records([])
    for item in items:
        file, index, offset = item if type(item) is list else ("", item, -1)
        records.append(os.fsencode(file), index, offset)
    return records


def is_consequence(error: BaseException | None) -> bool:
    """Whether it only says that another rank has gone."""
    broken_connection = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    return broken_connection or isinstance(error, RankEnded | DistError)


def _is_timeout(error: BaseException | None) -> bool:
    """Whether one of the script's own collectives has given up."""
    return is_consequence(error) and "Timed out" in str(error)


def farewell(error: BaseException | None) -> Message:
    """What rank 0 tells the others when it ends with `error`."""
    if isinstance(error, RankHung):
        return {"do": "end", "hung": error.rank, "why": str(error)}
    if isinstance(error, WaitInterrupted):
        return {"do": "end", "why": str(error)}
    return {"do": "end", "refusal": str(error)} if isinstance(error, Error) else {"do": "end"}


def error_from(farewell: Message) -> Exception:
    if "refusal" in farewell:
        return Error(farewell["refusal"])
    if "hung" in farewell:
        return RankHung(farewell["hung"], farewell["why"])
    if "why" in farewell:
        return WaitInterrupted(farewell["why"])
    return RankEnded("rank 0 has ended the recording")


def note_step(channel: Channel, step: int, records: list[Any]) -> None:
    """In case the process dies without a word."""
    with contextlib.suppress(RuntimeError):  # The next meeting tells who has gone.
        channel.board.jot(f"step/{channel.rank}", json.dumps([step, records]))


def note_end(channel: Channel, error: BaseException | None, fault: Fault | None) -> None:
    by_itself = not is_consequence(error)
    left = by_itself or isinstance(error, WaitInterrupted)
    notice: dict[str, Any] = {"left": left, "timed_out": _is_timeout(error)}
    if isinstance(error, RankHung):
        notice["hung"] = error.rank, str(error)
    with contextlib.suppress(RuntimeError):  # The board may have gone with rank 0.
        if fault and by_itself:
            notice |= _pin_fault(channel, fault)
        channel.board.pin(f"end/{channel.rank}", json.dumps(notice).encode())


def note_caught(channel: Channel, fault: Fault) -> None:
    """For a fault that the script may catch. Rank 0 records it if this rank comes to a meeting."""
    with contextlib.suppress(RuntimeError):
        channel.board.pin(f"caught/{channel.rank}", json.dumps(_pin_fault(channel, fault)).encode())


def caught_fault(channel: Channel, rank: int) -> Fault:
    return _fault_from(channel, rank, json.loads(channel.board.read(f"caught/{rank}") or b""))


def _pin_fault(channel: Channel, fault: Fault) -> dict[str, Any]:
    """Puts its batch on the board, and returns the rest."""
    notice = {name: getattr(fault.failure, name) for name in _FAILURE_FIELDS}
    notice["records"] = listed(fault.failure.records)
    notice["hashes"] = fault.entry.data, fault.entry.cursor
    if fault.batch:
        notice["batch"], buffers = packed(fault.batch, fault.batch.paths())
        channel.board.pin(f"batch/{channel.rank}", b"".join(buffers))
    return notice


def find_fault(
    channel: Channel, step: int, error: BaseException | None, own: Fault | None
) -> Fault | None:
    """Why the other ranks ended: the fault of the lowest that has one, and else one that hung or
    died.

    `own` is rank 0's, if its `error` is that one of them is gone. It stands only if nothing
    explains it.
    """
    has_waited = isinstance(error, RankHung | WaitInterrupted)
    deadline = time.monotonic() + (_GRACE_SECONDS if own and not has_waited else 0)
    silent, notices = [], []
    for rank in range(1, channel.size):
        while (text := channel.board.read(f"end/{rank}")) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if text is None:
            silent.append(rank)
        elif "kind" in (notice := json.loads(text)):
            return _fault_from(channel, rank, notice)
        else:
            notices.append(notice)
    if isinstance(error, RankHung):
        return _loss_of(channel, error.rank, step, str(error))
    if own is None or has_waited or any(it["left"] for it in notices):
        return None
    if silent:
        timed_out = _is_timeout(error) or any(it["timed_out"] for it in notices)
        return _loss_of(channel, silent[0], step, _TIMED_OUT if timed_out else _DIED)
    if hung := next((it["hung"] for it in notices if "hung" in it), None):
        return _loss_of(channel, hung[0], step, hung[1])  # Rank 0 itself, which has come too late.
    return own


def _fault_from(channel: Channel, rank: int, notice: dict[str, Any]) -> Fault:
    failure, entry = _core.Failure(), _core.JournalEntry()
    for name in _FAILURE_FIELDS:
        setattr(failure, name, notice[name])
    failure.records = records_from(notice["records"]).origins()
    entry.data, entry.cursor = tuple(notice["hashes"][0]), notice["hashes"][1]
    data = channel.board.read(f"batch/{rank}") if "batch" in notice else None
    batch = None if data is None else unpacked(notice["batch"], io.BytesIO(data).read)
    return on_rank(rank, Fault(failure, entry, batch))


def _loss_of(channel: Channel, rank: int, step: int, how: str) -> Fault:
    failure = _core.Failure()
    failure.kind, failure.where = "signal", "the process"
    failure.message = how.replace(f"rank {rank} ", "it ", 1)
    if text := channel.board.look_up(f"step/{rank}"):
        its_step, records = json.loads(text)
        failure.records = records_from(records if its_step == step else []).origins()
    return on_rank(rank, Fault(failure, _core.JournalEntry(), None))


def on_rank(rank: int, fault: Fault) -> Fault:
    fault.failure.message = f"rank {rank}: {fault.failure.message}"
    return fault
