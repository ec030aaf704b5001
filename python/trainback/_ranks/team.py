"""The ranks meet after each step. Rank 0 then reports the step to the session for all of them, and
tells them whether a state is wanted, and whether to go on.

Between two meetings each rank runs by itself, so a signal takes effect at the next one, on all.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from signal import SIGTERM
from typing import Any

from trainback import _core
from trainback._base.errors import FailureReport, RankEnded
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.group import ProcessGroup
from trainback._ranks import endings
from trainback._ranks.deadline import WaitInterrupted
from trainback._ranks.loading import answer_of, tell
from trainback._ranks.messenger import Message, Messenger
from trainback._ranks.snapshots import OCCASION, FollowerSnapshots, LeaderSnapshots
from trainback._sources.subsets import records_of

_WORD = 2**64
_REPLY_SECONDS = 30


def join(group: ProcessGroup) -> "Leader | Follower":
    messenger = Messenger(group)
    return Leader(messenger) if messenger.rank == 0 else Follower(messenger)


class Team:
    """Stands in for the loop's _core.Session, and has the calls of one."""

    def __init__(self, messenger: Messenger) -> None:
        self.messenger = messenger
        self.step = 0
        self._client: Any = None
        self._signal = 0
        self._running = True  # As the last meeting decided.
        self._stopping = self._repeating = False  # Likewise.
        self._serves_command = self._debugging = False  # As in the loop's Launch.
        self._has_debugger = False
        self._expected: _core.Failure | None = None  # That a replay is to bring back.

    def _attach(self, client: Any, serves_command: bool, debugging: bool) -> None:
        self._client, self._serves_command, self._debugging = client, serves_command, debugging

    def expected_failure(self) -> _core.Failure | None:
        return self._expected

    @property
    def failing_rank(self) -> int | None:
        """The rank whose failure in the step under way a replay is to bring back."""
        is_due = self._expected and self._expected.step == self.step
        return endings.rank_of(self._expected) if self._expected and is_due else None

    def running(self) -> bool:
        return self._running

    def stop_requested(self) -> bool:
        self._running &= not self._stopping  # All ranks ask at the same place, and end together.
        return self._stopping

    def repeating(self) -> bool:
        return self._repeating

    def request_stop(self, signal: int) -> None:
        self._signal = signal
        if signal == SIGTERM:
            self.messenger.deadline.note_sigterm()

    def stops_for_sigterm(self, error: BaseException | None) -> bool:
        """Whether `error` only says that not every rank was there to obey SIGTERM with this one."""
        if isinstance(error, WaitInterrupted):
            note(str(error))
            return True
        return isinstance(error, RankEnded) and self._signal == SIGTERM

    def _claim_debugger(self, error: BaseException | None, report: FailureReport | None) -> None:
        if report and self._debugging and not endings.is_consequence(self.messenger, error):
            self._has_debugger = self.messenger.store.add("debuggers", 1) == 1

    def wait_for_reply(self) -> None:
        """In a replay, the rank that failed outlasts rank 0's answer to the command. A launcher
        may kill all ranks as soon as one has ended."""
        store, deadline = self.messenger.store, time.monotonic() + _REPLY_SECONDS
        with contextlib.suppress(RuntimeError):
            if self.messenger.rank == 0:
                store.add("replied", 1)
            while self.messenger.rank == self.failing_rank and time.monotonic() < deadline:
                if store.add("replied", 0):
                    return
                time.sleep(0.02)

    def debug(self, open_debugger: Callable[[], None]) -> None:
        """One rank that failed gets the terminal. The others wait, since a launcher ends all of
        them when one has ended."""
        store = self.messenger.store
        if self._has_debugger:
            open_debugger()
            store.add("debugged", 1)
        with contextlib.suppress(RuntimeError):
            while store.add("debuggers", 0) > 0 and store.add("debugged", 0) == 0:
                time.sleep(0.05)


class Leader(Team):
    def __init__(self, messenger: Messenger) -> None:
        super().__init__(messenger)
        self._others = range(1, messenger.size)
        self.peers = LeaderSnapshots(messenger)
        self._session: _core.Session
        self._records = NO_RECORDS
        self._in_meeting = False
        self._unread: dict[int, list[Message]] = {}  # By step: what each rank has said of it.

    def share(self, state: _core.State | None, facts: Any) -> tuple[_core.State | None, Any]:
        """Gives every rank what it needs of the state to go on from."""
        self.peers.share(state, facts)
        return state, facts

    def open(
        self,
        client: Any,
        make_session: Callable[[Any], _core.Session],
        serves_command: bool,
        debugging: bool,
    ) -> None:
        self._attach(client, serves_command, debugging)
        with self._meeting("the start of the loop") as (_, verdict):
            self._session = make_session(self)
            self._session.save_now()  # Else the first step waits for the disk, outside a meeting.
            expected = self._expected = self._session.expected_failure()
            verdict["expected"] = expected and [expected.kind, expected.step, expected.message]
            verdict["processes"] = [it.describe() for it in registry.adapters() if serves_command]
        self.messenger.deadline.forget_waits()

    @contextlib.contextmanager
    def _meeting(self, occasion: str) -> Iterator[tuple[list[Message], Message]]:
        """Gives what the others have said, and a message for them that is sent at its end."""
        self.messenger.meet(occasion)
        said = [self._hear(rank, occasion) for rank in self._others]
        verdict: Message = {"do": "go on"}
        self._pass_on_requests(said)
        self._in_meeting = True
        try:
            yield said, verdict
        finally:
            self._in_meeting = False
            self.peers.end_meeting()
        session = self._session
        self.step, self._running = session.step, session.running()
        self._stopping, self._repeating = session.stop_requested(), session.repeating()
        facts = self.step, self._running, self._stopping, self._repeating
        self._tell(verdict | {"facts": facts})

    def _pass_on_requests(self, said: list[Message]) -> None:
        if not hasattr(self, "_session"):
            return  # They are said again at the next meeting.
        if signal := self._signal or max(it["signal"] for it in said):
            self._session.request_stop(signal)
        if any(it.get("wants_snapshot") for it in said):
            self._session.request_snapshot()
        for rank, it in enumerate(said, 1):
            self._take_amendments(rank, it)
        for rank, it in enumerate(said, 1):
            if it.get("caught"):
                self._note(endings.caught_failure(self.messenger, rank))

    def _take_amendments(self, rank: int, message: Message) -> None:
        for step, hashes in message.get("amended", ()):
            self._amend(step, rank, hashes)

    def _amend(self, step: int, rank: int, hashes: Message) -> None:
        parts = self._unread.get(step)
        if parts is None:
            return  # The meeting after that step has not taken place.
        parts[rank] |= hashes
        if not any(map(_is_unread, parts)):
            self._session.amend(step, _combined(self._unread.pop(step))[0])

    def _hear(self, rank: int, occasion: str) -> Message:
        message = answer_of(self.messenger, rank)
        if message["at"] != occasion:
            raise Error(
                f"after {self.step} steps, rank 0 is at {occasion} and rank {rank} at "
                f"{message['at']}; give every rank as many batches, as a distributed sampler does"
            )
        return message

    def _tell(self, message: Message) -> None:
        tell(self.messenger, self._others, message)

    # As the session's client.

    def capture(self) -> _core.State:
        assert self._in_meeting
        return self.peers.capture(self._client.draft, self._take_amendments)

    def restore(self, state: _core.State) -> None:
        self._client.restore(state)

    def notify(self, note: str) -> None:
        self._client.notify(note)

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self._client.metrics)

    # As the loop's session.

    def check_start(self, objections: list[str], suspects: list[str]) -> None:
        with self._meeting("the restart") as (said, _):
            theirs = [
                f"on rank {rank}, {it}"
                for rank, message in enumerate(said, 1)
                for it in message["objections"]
                if it not in objections
            ]
            self._session.check_start([*objections, *theirs], suspects)

    def note_caught(self, report: FailureReport) -> None:
        self._note(endings.on_rank(0, report))

    def _note(self, report: FailureReport) -> None:
        if self._session.note_failure(report.entry, report.failure) and report.batch:
            self._session.keep_failing_batch(report.batch)

    def begin_step(self, entry: _core.JournalEntry, records: _core.Records) -> None:
        self._records = records
        if self._expected and self.failing_rank:  # The recording has nothing of this rank's batch.
            entry, records = _core.JournalEntry(), records_of(self._expected.records)
        self._session.begin_step(entry, records)

    def report(self, entry: _core.JournalEntry, failure: _core.Failure | None = None) -> bool:
        if failure:
            return self._session.report(entry, failure)
        with self._meeting("the end of a step") as (said, _):
            own = {"records": endings.listed(self._records.origins()), "metrics": entry.metrics}
            parts = [_described(entry) | own, *said]
            whole, records = _combined(parts)
            if any(map(_is_unread, parts)):
                self._unread[self._session.step], whole.data = parts, _core.unread_data
            self._session.begin_step(whole, records)  # A replay names a changed record from these.
            self._session.report(whole)
            if "@break" in entry.metrics:  # No later meeting would cover the wait for the disk.
                self._session.save_now()
        return self._running

    def amend(self, step: int, entry: _core.JournalEntry) -> None:
        self._amend(step, 0, _described(entry) | {"metrics": entry.metrics})

    def all_agree(self, yes: bool, occasion: str = "the end of its data") -> bool:
        with self._meeting(occasion) as (said, verdict):
            verdict["all"] = yes = yes and all(it["yes"] for it in said)
        return yes

    def first_alike(self, values: dict[str, int]) -> dict[str, int]:
        """For each name: the lowest rank that has the same value as this one."""
        with self._meeting("the restart") as (said, verdict):
            firsts: dict[str, int] = verdict.setdefault("firsts", {})
            for rank, its in enumerate([values, *(it["values"] for it in said)]):
                firsts.update({key: firsts.get(key, rank) for key in map(str, its.items())})
        return dict.fromkeys(values, 0)

    def save_now(self) -> None:
        with self._meeting("a save"):
            self._session.save_now()

    def save_bookmark(self) -> None:
        with self._meeting("the end of an epoch"):
            self._session.save_bookmark()

    def settle(
        self, error: BaseException | None, report: FailureReport | None
    ) -> FailureReport | None:
        """What to record, now that this rank ends with `error`, which is described by `report`."""
        if not self._running and not report:
            return None
        self._running = True  # No meeting can follow.
        self.peers.hurry()
        self._claim_debugger(error, report)
        self._leave(error)
        if report and not endings.is_consequence(self.messenger, error):
            return endings.on_rank(0, report)
        try:
            return self._anothers_failure(error, report)
        except RuntimeError:  # The store has gone with the launcher.
            return None

    def _anothers_failure(
        self, error: BaseException | None, own: FailureReport | None
    ) -> FailureReport | None:
        messenger, step, expected = self.messenger, self._session.step, self.failing_rank
        found = endings.reported_by(messenger, expected) if expected else None
        found = found or endings.find_failure(messenger, step, error, own)
        if found and (rank := endings.rank_of(found.failure)):
            self._session.begin_step(found.entry, endings.step_of(messenger, rank, step)[0])
        return found

    def _leave(self, error: BaseException | None) -> None:
        for rank in self._others:
            with contextlib.suppress(RankEnded):
                self.messenger.post(rank, endings.last_message(error))

    def finish(self, untracked: _core.Untracked | None) -> int:
        if not self._running:
            return self._finish_together(untracked)
        if self._signal:
            self._session.request_stop(self._signal)
        if self._serves_command:  # The others can no longer be asked for their state.
            self._session.abandon_state()
        return self._session.finish(untracked)

    def _finish_together(self, untracked: _core.Untracked | None) -> int:
        code = None
        try:
            with self._meeting("the end of the recording") as (_, verdict):
                code = verdict["code"] = self._session.finish(untracked)
        except RankEnded as error:
            self._leave(error)
            self.peers.hurry()
            if code is None:  # The journal is still to be made durable.
                self._session.abandon_state()
                code = self._session.finish(untracked)
            if not self.stops_for_sigterm(error):
                raise
        return code

    def release(self) -> None:
        self._session.release()
        self.peers.release()
        self._client = None

    def __getattr__(self, name: str) -> Any:
        """The session's other calls concern rank 0 alone."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._session, name)


def _described(entry: _core.JournalEntry) -> Message:
    return {name: getattr(entry, name) for name in ("data", "cursor", "rng", "update", "loss")}


def _is_unread(part: Message) -> bool:
    return tuple(part["data"]) == _core.unread_data


def _combined(parts: list[Message]) -> tuple[_core.JournalEntry, _core.Records]:
    """As if the ranks' batches were one, in the order of the ranks. The loss is their mean."""
    whole, total, weighted, rows = _core.JournalEntry(), 0, 0, 0
    for part in parts:
        total += part["data"][0]
        weighted += part["data"][1] + rows * part["data"][0]
        rows += max(len(part["records"]), 1)
    whole.data, whole.metrics = (total % _WORD, weighted % _WORD), parts[0]["metrics"]
    for name in ("cursor", "rng", "update"):
        setattr(whole, name, _core.mix(*(part[name] for part in parts)))
    if losses := [part["loss"] for part in parts if part["loss"] is not None]:
        add = math.fsum if all(map(math.isfinite, losses)) else sum  # fsum refuses inf - inf.
        whole.loss = add(loss / len(losses) for loss in losses)
    return whole, endings.records_from([it for part in parts for it in part["records"]])


class Follower(Team):
    def __init__(self, messenger: Messenger) -> None:
        super().__init__(messenger)
        self._snapshots = FollowerSnapshots(messenger)
        self._noted = NO_RECORDS
        self._records: list[Any] = []
        self._requests: Message = {}  # For the next meeting.

    def share(self, *_: object) -> tuple[_core.State | None, Any]:
        order = self._final_order(has_come=True)
        return self._snapshots.receive(order), order["facts"]

    def open(self, client: Any, _: object, serves_command: bool, debugging: bool) -> None:
        self._attach(client, serves_command, debugging)
        verdict = self._meet("the start of the loop")
        self.messenger.deadline.forget_waits()
        if verdict["expected"]:
            expected = self._expected = _core.Failure()
            expected.kind, expected.step, expected.message = verdict["expected"]
        for facts, adapter in itertools.product(verdict["processes"], registry.adapters()):
            adapter.imitate(facts)

    def _meet(self, occasion: str, **said: Any) -> Message:
        self.messenger.meet(occasion)
        requests, self._requests = self._requests, {}
        self.messenger.post(0, {"at": occasion, "signal": self._signal, **requests, **said})
        order = self._final_order(has_come=False)
        self.step, self._running, self._stopping, self._repeating = order["facts"]
        return order

    def _order(self, order: Message) -> Message:
        if order.get("do") == "end":
            raise endings.error_from(order)
        return order

    def _final_order(self, has_come: bool) -> Message:
        """Does what rank 0 asks about a state, up to the order that ends the meeting."""
        while True:
            order, has_come = self._order(self.messenger.take_answer(has_come)), True
            if order["do"] == "capture":
                self.messenger.deadline.occasion = OCCASION
                draft, amended = self._client.draft(), self._requests.pop("amended", [])
                self._snapshots.offer(
                    draft, lambda: self._order(self.messenger.take(0)), {"amended": amended}
                )
            elif not self._snapshots.obey(order):
                return order

    def environment_changes(self) -> list[str]:
        return []

    def begin_step(self, entry: _core.JournalEntry, records: _core.Records) -> None:
        if records is not self._noted or self._serves_command:  # A replay compares the hashes.
            self._noted, self._records = records, endings.listed(records.origins())
            endings.note_step(self.messenger, self.step, self._records, entry)

    def report(self, entry: _core.JournalEntry) -> bool:
        self._meet("the end of a step", **_described(entry), records=self._records)
        return self._running

    def amend(self, step: int, entry: _core.JournalEntry) -> None:
        self._requests.setdefault("amended", []).append((step, _described(entry)))

    def all_agree(self, yes: bool, occasion: str = "the end of its data") -> bool:
        return bool(self._meet(occasion, yes=yes)["all"])

    def first_alike(self, values: dict[str, int]) -> dict[str, int]:
        firsts = self._meet("the restart", values=values)["firsts"]
        return {item[0]: firsts[str(item)] for item in values.items()}

    def save_now(self) -> None:
        self._meet("a save")

    def save_bookmark(self) -> None:
        self._meet("the end of an epoch")

    def settle(self, error: BaseException | None, report: FailureReport | None) -> None:
        if not self._running and not report:
            return
        self._running = True  # No meeting can follow.
        self._claim_debugger(error, report)
        endings.note_end(self.messenger, error, report)
        with contextlib.suppress(RankEnded):
            self.messenger.post(0, {"at": None})

    def finish(self, *_: object) -> int:
        if self._running:
            return 0
        try:
            code: int = self._meet("the end of the recording")["code"]
        except RankEnded as error:
            if not self.stops_for_sigterm(error):
                raise
            code = 128 + SIGTERM
        return 0 if self._serves_command else code  # The command has rank 0's answer.

    def request_snapshot(self) -> None:
        self._requests["wants_snapshot"] = True

    def check_start(self, objections: list[str], _: list[str]) -> None:
        self._meet("the restart", objections=objections)

    def note_caught(self, report: FailureReport) -> None:
        endings.note_caught(self.messenger, report)
        self._requests["caught"] = True

    def abandon_state(self) -> None:
        """Rank 0 knows already, since this rank has not come to the meeting."""

    def release(self) -> None:
        self._snapshots.release()
        self._client = None
