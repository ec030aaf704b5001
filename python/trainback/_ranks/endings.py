"""What a rank leaves in the store, so that rank 0 can record how it ended."""

import contextlib
import io
import json
import os
import re
import time
from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._base.errors import FailureReport, RankEnded, RankHung
from trainback._base.records import NO_RECORDS
from trainback._core import Error
from trainback._ranks.deadline import WaitInterrupted
from trainback._ranks.messenger import Message, Messenger, packed, unpacked

_FAILURE_FIELDS = ("kind", "step", "where", "message", "expected", "actual")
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


def is_consequence(messenger: Messenger, error: BaseException | None) -> bool:
    """Whether the error only says that another rank has gone."""
    return isinstance(error, RankEnded) or bool(error and messenger.group.is_peer_error(error))


def _is_timeout(messenger: Messenger, error: BaseException | None) -> bool:
    return bool(error and messenger.group.is_timeout(error))


def last_message(error: BaseException | None) -> Message:
    """What rank 0 tells the others when it ends with `error`."""
    if isinstance(error, RankHung):
        return {"do": "end", "hung": error.rank, "why": str(error)}
    if isinstance(error, WaitInterrupted):
        return {"do": "end", "why": str(error)}
    return {"do": "end", "refusal": str(error)} if isinstance(error, Error) else {"do": "end"}


def error_from(last_message: Message) -> Exception:
    if "refusal" in last_message:
        return Error(last_message["refusal"])
    if "hung" in last_message:
        return RankHung(last_message["hung"], last_message["why"])
    if "why" in last_message:
        return WaitInterrupted(last_message["why"])
    return RankEnded("rank 0 has ended the recording")


def scatter(
    messenger: Messenger, part_for: Callable[[int], tuple[Any, _core.State | None]]
) -> tuple[Any, _core.State | None]:
    """Each rank gets plain values and a state from rank 0, which alone calls `part_for`."""
    if messenger.rank > 0:
        order = messenger.take_answer(has_come=True)
        if order.get("do") == "end":
            raise error_from(order)
        listing = order["listing"]
        return order["values"], listing and unpacked(
            listing, lambda it: messenger.take_bytes(0, it)
        )
    for rank in range(1, messenger.size):
        values, state = part_for(rank)
        listing, buffers = packed(state, state.paths()) if state else (None, [])
        messenger.post(rank, {"values": values, "listing": listing}, buffers)
    messenger.flush()
    return part_for(0)


def note_step(
    messenger: Messenger, step: int, records: list[Any], entry: _core.JournalEntry
) -> None:
    """In case the process dies without a word."""
    note = [step, records, entry.data, entry.cursor]
    with contextlib.suppress(RuntimeError):  # The next meeting tells who has gone.
        messenger.store.post(f"step/{messenger.rank}", json.dumps(note))


def step_of(messenger: Messenger, rank: int, step: int) -> tuple[_core.Records, _core.JournalEntry]:
    """As much as that rank has told of its batch in that step."""
    entry, note = _core.JournalEntry(), json.loads(messenger.store.peek(f"step/{rank}") or b"[-1]")
    if note[0] != step:
        return NO_RECORDS, entry
    entry.data, entry.cursor = tuple(note[2]), note[3]
    return records_from(note[1]), entry


def note_end(
    messenger: Messenger, error: BaseException | None, report: FailureReport | None
) -> None:
    by_itself = not is_consequence(messenger, error)
    left = by_itself or isinstance(error, WaitInterrupted)
    ending: dict[str, Any] = {"left": left, "timed_out": _is_timeout(messenger, error)}
    if isinstance(error, RankHung):
        ending["hung"] = error.rank, str(error)
    with contextlib.suppress(RuntimeError):  # The store may have gone with rank 0.
        if report and by_itself:
            ending |= _write_report(messenger, report)
        messenger.store.write(f"end/{messenger.rank}", json.dumps(ending).encode())
        messenger.store.add("failures", "kind" in ending)


def has_any_failed(messenger: Messenger) -> bool:
    return messenger.store.add("failures", 0) > 0


def reported_by(messenger: Messenger, rank: int) -> FailureReport | None:
    ending = json.loads(messenger.store.read(f"end/{rank}") or b"{}")
    return _report_from(messenger, rank, ending) if "kind" in ending else None


def note_caught(messenger: Messenger, report: FailureReport) -> None:
    """For a failure that the script may catch. Rank 0 records it at the next meeting."""
    with contextlib.suppress(RuntimeError):
        messenger.store.write(
            f"caught/{messenger.rank}", json.dumps(_write_report(messenger, report)).encode()
        )


def caught_failure(messenger: Messenger, rank: int) -> FailureReport:
    return _report_from(messenger, rank, json.loads(messenger.store.read(f"caught/{rank}") or b""))


def _write_report(messenger: Messenger, report: FailureReport) -> dict[str, Any]:
    """Puts its batch in the store, and returns the rest."""
    ending = {name: getattr(report.failure, name) for name in _FAILURE_FIELDS}
    ending["records"] = listed(report.failure.records)
    ending["hashes"] = report.entry.data, report.entry.cursor
    if report.batch:
        ending["batch"], buffers = packed(report.batch, report.batch.paths())
        messenger.store.write(f"batch/{messenger.rank}", b"".join(buffers))
    return ending


def find_failure(
    messenger: Messenger, step: int, error: BaseException | None, own: FailureReport | None
) -> FailureReport | None:
    """Why the other ranks ended: the failure of the lowest one, or else a hang or a death.

    `own` is rank 0's report, if its `error` says that a rank is gone. It is the last resort.
    """
    has_waited = isinstance(error, RankHung | WaitInterrupted)
    deadline = time.monotonic() + (_GRACE_SECONDS if own and not has_waited else 0)
    silent, endings = [], []
    for rank in range(1, messenger.size):
        while (text := messenger.store.read(f"end/{rank}")) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if text is None:
            silent.append(rank)
        elif "kind" in (ending := json.loads(text)):
            return _report_from(messenger, rank, ending)
        else:
            endings.append(ending)
    if isinstance(error, RankHung):
        return _lost_rank(messenger, error.rank, step, str(error))
    if own is None or has_waited or any(it["left"] for it in endings):
        return None
    if silent:
        timed_out = _is_timeout(messenger, error) or any(it["timed_out"] for it in endings)
        return _lost_rank(messenger, silent[0], step, _TIMED_OUT if timed_out else _DIED)
    if hung := next((it["hung"] for it in endings if "hung" in it), None):
        return _lost_rank(
            messenger, hung[0], step, hung[1]
        )  # Rank 0 itself, which has come too late.
    return own


def _report_from(messenger: Messenger, rank: int, ending: dict[str, Any]) -> FailureReport:
    failure, entry = _core.Failure(), _core.JournalEntry()
    for name in _FAILURE_FIELDS:
        setattr(failure, name, ending[name])
    failure.records = records_from(ending["records"]).origins()
    entry.data, entry.cursor = tuple(ending["hashes"][0]), ending["hashes"][1]
    data = messenger.store.read(f"batch/{rank}") if "batch" in ending else None
    batch = None if data is None else unpacked(ending["batch"], io.BytesIO(data).read)
    return on_rank(rank, FailureReport(failure, entry, batch))


def _lost_rank(messenger: Messenger, rank: int, step: int, how: str) -> FailureReport:
    failure = _core.Failure()
    failure.kind, failure.where = "signal", "the process"
    failure.message = how.replace(f"rank {rank} ", "it ", 1)
    records, entry = step_of(messenger, rank, step)
    failure.records = records.origins()
    return on_rank(rank, FailureReport(failure, entry, None))


def on_rank(rank: int, report: FailureReport) -> FailureReport:
    failure = _core.Failure()
    for name in (*_FAILURE_FIELDS, "records"):
        setattr(failure, name, getattr(report.failure, name))
    failure.message = f"rank {rank}: {failure.message}"
    return report._replace(failure=failure)


def rank_of(failure: _core.Failure) -> int | None:
    found = re.match(r"rank (\d{1,9}): ", failure.message)
    return int(found[1]) if found else None
