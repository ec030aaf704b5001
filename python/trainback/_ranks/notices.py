"""What a rank leaves on the board, so that rank 0 can record how it ended."""

import contextlib
import io
import json
import os
import time
from typing import Any

from torch.distributed import DistError

from trainback import _core
from trainback._failures import Fault, RankEnded
from trainback._ranks.channel import Channel, packed, unpacked

_FAILURE_FIELDS = ("kind", "where", "message", "expected", "actual")
_GRACE_SECONDS = 3  # For a rank that is ending to say why.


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


def note_step(channel: Channel, step: int, records: list[Any]) -> None:
    """In case the process dies without a word."""
    with contextlib.suppress(RuntimeError):  # The next meeting tells who has gone.
        channel.board.set(f"step/{channel.rank}", json.dumps([step, records]))


def note_end(channel: Channel, fault: Fault | None, by_itself: bool) -> None:
    notice: dict[str, Any] = {"by_itself": by_itself}
    with contextlib.suppress(RuntimeError):  # The board may have gone with rank 0.
        if fault and by_itself:
            notice |= {name: getattr(fault.failure, name) for name in _FAILURE_FIELDS}
            notice["records"] = listed(fault.failure.records)
            notice["hashes"] = fault.entry.data, fault.entry.cursor
            if fault.batch:
                notice["batch"], buffers = packed(fault.batch, fault.batch.paths())
                channel.pin(f"batch/{channel.rank}", b"".join(buffers))
        channel.pin(f"end/{channel.rank}", json.dumps(notice).encode())
        channel.read(f"end/{channel.rank}")  # Setting does not wait for the store.


def find_fault(channel: Channel, step: int, own: Fault | None) -> Fault | None:
    """Why the other ranks ended: the fault of the lowest that has one, and else one that died.

    `own` is rank 0's, if it has found one of them gone. It stands only if nothing explains it.
    """
    deadline = time.monotonic() + (_GRACE_SECONDS if own else 0)
    silent, some_just_left = [], False
    for rank in range(1, channel.size):
        while (text := channel.read(f"end/{rank}")) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if text is None:
            silent.append(rank)
        elif "kind" in (notice := json.loads(text)):
            return _fault_from(channel, rank, notice)
        else:
            some_just_left |= notice["by_itself"]
    if own is None or some_just_left:
        return None
    return _death_of(channel, silent[0], step) if silent else own


def _fault_from(channel: Channel, rank: int, notice: dict[str, Any]) -> Fault:
    failure, entry = _core.Failure(), _core.JournalEntry()
    for name in _FAILURE_FIELDS:
        setattr(failure, name, notice[name])
    failure.records = records_from(notice["records"]).origins()
    entry.data, entry.cursor = tuple(notice["hashes"][0]), notice["hashes"][1]
    data = channel.read(f"batch/{rank}") if "batch" in notice else None
    batch = None if data is None else unpacked(notice["batch"], io.BytesIO(data).read)
    return on_rank(rank, Fault(failure, entry, batch))


def _death_of(channel: Channel, rank: int, step: int) -> Fault:
    failure = _core.Failure()
    failure.kind, failure.where = "signal", "the process"
    failure.message = "it ended in the middle of the step"
    if channel.board.check([f"step/{rank}"]):
        its_step, records = json.loads(channel.board.get(f"step/{rank}"))
        failure.records = records_from(records if its_step == step else []).origins()
    return on_rank(rank, Fault(failure, _core.JournalEntry(), None))


def on_rank(rank: int, fault: Fault) -> Fault:
    fault.failure.message = f"rank {rank}: {fault.failure.message}"
    return fault
