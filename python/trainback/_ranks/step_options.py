"""Gives every rank what a replay or a fork asks of its steps. Only rank 0 has the session.

A kept batch is that of the rank that failed, or else rank 0's. Under @ranks/R/ it has the others'.
A request for some rows is for the rank that failed, in the step in which it did.
"""

import contextlib
import io
import json
import time
from typing import Any, NamedTuple

from trainback import _core
from trainback._ranks import endings
from trainback._ranks.messenger import Message, packed, unpacked
from trainback._ranks.team import Follower, Leader

_PREFIX = "@ranks/"
_FIRST = f"{_PREFIX}first"  # Whose batch stands under no prefix.
_GRACE_SECONDS = 10  # For a rank to read its batch of the step in which another has failed.
_POLL_SECONDS = 0.01
# The session's methods whose answers are the same for all ranks.
_COMMON = (
    "keeps_batch",
    "may_narrow_batches",
    "replayed_steps",
    "batches_to_skip",
    "next_skipping_step",
    "runs_uncompiled",
)


class _Failed(NamedTuple):
    rank: int
    step: int


class SharedStepOptions:
    """Has the calls that a DebugFeed makes of a session."""

    def __init__(self, team: Leader | Follower, skipped: list[Any]) -> None:
        self._team, self._messenger = team, team.messenger
        self._session: Any = team if isinstance(team, Leader) else None
        self._skipped = endings.records_from(skipped).origins()
        self._skipped_keys = {(it.file, it.index) for it in self._skipped}
        expected = team.expected_failure()
        rank = expected and endings.rank_of(expected)
        self._failed = _Failed(rank or 0, expected.step if expected else -1)
        self._options: Message = {}
        self._given: _core.State | None = None
        self._kept = 0  # How often in this step.
        self.fetch()

    @staticmethod
    def if_needed(team: Leader | Follower) -> "SharedStepOptions | None":
        """Every rank has to call it."""
        skipped = None
        if isinstance(team, Leader) and team.needs_debug_feed():
            skipped = endings.listed(team.records_to_skip())
        skipped, _ = endings.scatter(team.messenger, lambda _: (skipped, None))
        return None if skipped is None else SharedStepOptions(team, skipped)

    def fetch(self) -> None:
        """Every rank has to call it before each step."""
        session, self._kept = self._session, 0
        common = {name: getattr(session, name)() for name in _COMMON} if session else {}
        given, rows = (session.given_batch(), session.rows()) if session else (None, None)
        narrowed = self._failed.rank if self._team.step == self._failed.step else 0

        def options_for(rank: int) -> tuple[Message, _core.State | None]:
            own: Message = {"rows": rows if rank == narrowed else None}
            own["keeps_batch"] = common["keeps_batch"] and (rows is None or rank == narrowed)
            return common | own, given and _part_of(given, rank, self._failed.rank)

        self._options, self._given = endings.scatter(self._messenger, options_for)

    def __getattr__(self, name: str) -> Any:
        if name not in (*_COMMON, "rows"):
            raise AttributeError(name)
        return lambda: self._options[name]

    def given_batch(self) -> _core.State | None:
        return self._given

    def expected_failure(self) -> _core.Failure | None:
        failure: _core.Failure | None = self._team.expected_failure()
        return failure

    def records_to_skip(self) -> list[_core.RecordOrigin]:
        return self._skipped

    def rows_not_skipped(self, records: _core.Records) -> list[int]:
        keys = ((it.file, it.index) for it in records.origins())
        return [row for row, key in enumerate(keys) if key not in self._skipped_keys]

    def all_have_rows(self, has_rows: bool) -> bool:
        """The ranks have to take as many steps, so all give up their batches if one has to."""
        return self._team.all_agree(has_rows, "the reading of a batch") if self._skipped else True

    def wants(self, phase: str) -> bool:
        """The probes see rank 0's tensors, whose rows are not those of another rank's failure."""
        is_anothers = self._failed.rank > 0 and self._team.step == self._failed.step
        return bool(self._session and not is_anothers and self._session.wants(phase))

    def show(self, *seen: Any) -> None:
        self._session.show(*seen)

    def note_compiled_code(self) -> None:
        if self._session:
            self._session.note_compiled_code()

    def keep_batch(self, batch: _core.State, records: _core.Records) -> None:
        """Through the store, since this rank may not live to the end of the step."""
        batch, self._kept = _core.with_indices(batch, records), self._kept + 1
        listing, buffers = packed(batch, batch.paths())
        key, store = f"kept/{self._messenger.rank}", self._messenger.store
        store.write(f"{key}/number {self._kept}", b"".join(buffers))
        store.write(key, json.dumps([self._team.step, self._kept, listing]).encode())

    def end_step(self) -> None:
        """Every rank has to call it, before the step is reported."""
        if self._options["keeps_batch"]:
            self._team.all_agree(True, "the end of a step")
            self.gather()

    def wait_for_batches(self) -> None:
        """For rank 0, once a rank has failed. The others may still be reading."""
        deadline = time.monotonic() + _GRACE_SECONDS
        with contextlib.suppress(RuntimeError):
            has_batch = self._note_of(self._failed.rank) is not None
            for rank in self._keepers() if has_batch else ():
                while self._note_of(rank) is None and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)

    def _keepers(self) -> list[int]:
        if not self._session or not self._session.keeps_batch():
            return []
        is_narrowed = self._session.rows() is not None
        return [self._failed.rank] if is_narrowed else [*range(self._messenger.size)]

    def _note_of(self, rank: int) -> list[Any] | None:
        note: list[Any] = json.loads(self._messenger.store.read(f"kept/{rank}") or b"[null]")
        return note if note[0] == self._team.step else None

    def gather(self) -> None:
        """On rank 0, hands the session the batches that the ranks have kept of this step."""
        whole, first = _core.State(), self._failed.rank
        notes = {rank: self._note_of(rank) for rank in self._keepers()}
        if not notes.get(first):
            return
        for rank, (_, number, listing) in ((k, it) for k, it in notes.items() if it):
            data = self._messenger.store.read(f"kept/{rank}/number {number}") or b""
            part = unpacked(listing, io.BytesIO(data).read)
            for path in part.paths():
                whole.take(path if rank == first else f"{_PREFIX}{rank}/{path}", part, path)
        whole.lend(_FIRST, "uint8", [len(str(first))], b"%d" % first, True)
        self._session.keep_batch(whole, _core.Records([]))


def _part_of(whole: _core.State, rank: int, failed: int) -> _core.State | None:
    paths, own = whole.paths(), f"{_PREFIX}{rank}/"
    first = whole.entry(_FIRST)[2].tobytes() if _FIRST in paths else b"%d" % failed
    if first == b"%d" % rank:
        sources = {it: it for it in paths if not it.startswith(_PREFIX)}
    else:
        sources = {it.removeprefix(own): it for it in paths if it.startswith(own)}
    part = _core.State()
    for path, source in sources.items():
        part.take(path, whole, source)
    return part if sources else None
