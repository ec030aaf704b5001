"""What a session does beyond the team's meetings if it has several processes: each rank records
its own failure, and has its part in what a replay or a fork asks."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._base.errors import FailureReport, RankEnded
from trainback._base.messages import note
from trainback._loop.debug_feed import DebugFeed
from trainback._loop.launch import Launch
from trainback._loop.step import Step
from trainback._ranks import endings
from trainback._ranks.failure_files import FailureFiles
from trainback._ranks.lookout import Lookout
from trainback._ranks.step_options import SharedStepOptions
from trainback._state.tracked import Tracked

_POLL_SECONDS = 0.05


class RankDuties:
    def __init__(self, launch: Launch, end: Callable[[BaseException], None]) -> None:
        """Every rank has to make one, once the team has opened the session. `end` ends that."""
        assert launch.team
        self._launch, self._team, self._end = launch, launch.team, end
        self._messenger = launch.team.messenger
        self._options = SharedStepOptions.if_needed(self._team)
        folder = _core.on_disk(launch.folder)
        self._files = None if launch.serves_command else FailureFiles(self._team, folder)
        self._lookout: Lookout | None = None
        self._is_settled = self._is_recorded = self._has_failed = False
        expected = self._team.expected_failure()
        if launch.rank == 0 and expected and endings.rank_of(expected):
            self._lookout = Lookout(self._messenger, _POLL_SECONDS, self._reply_for_script)

    def make_feed(self, tracked: Tracked) -> DebugFeed | None:
        options: Any = self._options
        return options and self._launch.feed_class(options, tracked, options.all_have_rows)

    def begin_step(self, step: Step) -> None:
        if self._files:
            self._files.begin_step(self._team.step, step.entry, step.records)

    def report(self, entry: _core.JournalEntry) -> bool:
        """Returns whether the session goes on."""
        if self._options:
            self._options.end_step()
        is_running = self._team.report(entry)
        if self._files:
            self._files.withdraw()
        if self._options and is_running:
            self._options.fetch()
        return is_running

    def note_caught(self, report: FailureReport, step: Step) -> None:
        if self._files:
            self._files.write(report, step.records)
        self._team.note_caught(report)

    def settle(
        self, error: BaseException | None, own: FailureReport | None, step: Step
    ) -> FailureReport | None:
        """What rank 0 is to record, now that this rank ends with `error`, which `own` describes."""
        self._is_settled, rank = True, self._launch.rank
        self._has_failed = bool(own) and not endings.is_consequence(self._messenger, error)
        if own and self._has_failed and self._files and self._files.write(own, step.records):
            records = own.failure.records
            blamed = f" on {records[0]}" if len(records) == 1 else ""
            if rank > 0:  # Rank 0 says more, if it is not stuck.
                note(f"rank {rank} failed in step {own.failure.step}{blamed}, and has recorded it")
        report = self._team.settle(error, own)
        if self._options and report:
            self._options.wait_for_batches()
            with contextlib.suppress(RuntimeError):  # The store has gone.
                self._options.gather()
        return self._files.best_of(report) if self._files and error else report

    def _reply_for_script(self) -> bool:
        """Rank 0's script may be stuck in a collective with the rank that has failed again."""
        rank = self._team.failing_rank
        if not rank or not endings.reported_by(self._messenger, rank):
            return False
        if self._options:
            self._options.wait_for_batches()
        if not self._is_settled:
            try:
                self._end(RankEnded(f"rank {rank} has failed"))
            finally:
                sys.stdout.flush()
                os._exit(1)
        return True

    def finish(self) -> None:
        """Call once the run or the command has the result."""
        self._is_recorded = True
        if self._launch.serves_command and (self._has_failed or self._launch.rank == 0):
            self._team.wait_for_reply()

    def close(self) -> None:
        if self._lookout:
            self._lookout.stop()
        if self._files:
            self._files.close(self._is_recorded)
