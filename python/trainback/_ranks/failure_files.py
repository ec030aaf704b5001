"""Each rank records its own failure in the run's folder, and waits for no other to do so.

Its peers may be stuck in a collective with it, until the launcher kills them.
"""

import contextlib
from pathlib import Path

from trainback import _core
from trainback._base.errors import FailureReport
from trainback._base.messages import note
from trainback._base.values import command_words
from trainback._core import Error
from trainback._ranks import endings
from trainback._ranks.lookout import Lookout
from trainback._ranks.team import Follower, Leader

_POLL_SECONDS = 0.25


class FailureFiles:
    def __init__(self, team: Leader | Follower, run: Path) -> None:
        """Every rank has to make one. `run` is needed only on rank 0."""
        self._messenger = messenger = team.messenger
        made = str(_core.make_job_folder(run)) if messenger.rank == 0 else None
        self._folder = Path(endings.scatter(messenger, lambda _: (made, None))[0])
        self._files = _core.RankFiles(self._folder, messenger.rank)
        self._marker: _core.StepMarker | None = None  # Rank 0 has the run's own.
        self._has_written = False
        self._lookout: Lookout | None = None
        if messenger.rank > 0:
            with contextlib.suppress(Error):  # This machine does not see the folder.
                self._marker = _core.StepMarker(self._files, team.step)
        team.all_agree(True, "the start of the loop")
        if messenger.rank == 0 and len([*self._folder.iterdir()]) < messenger.size - 1:
            self._lookout = Lookout(messenger, _POLL_SECONDS, self._write_for_others)

    def begin_step(self, step: int, entry: _core.JournalEntry, records: _core.Records) -> None:
        if self._marker:
            self._marker.begin(step, entry, records)

    def write(self, report: FailureReport, records: _core.Records) -> bool:
        """Returns whether it is on disk. If not, rank 0 gets it from the job's store."""
        own = endings.on_rank(self._messenger.rank, report)
        try:
            self._files.write(
                command_words(),
                own.failure,
                own.entry,
                own.batch and _core.with_indices(own.batch, records),
            )
        except Error:
            return False
        self._has_written = True
        return True

    def withdraw(self) -> None:
        """The script has caught the failure, and rank 0 has noted that in the run."""
        if self._has_written:
            self._has_written = False
            self._files.withdraw()

    def _write_for_others(self) -> bool:
        for rank in range(1, self._messenger.size):
            if report := endings.reported_by(self._messenger, rank):
                _core.RankFiles(self._folder, rank).write(command_words(), *report)
                return True
        return False

    def best_of(self, report: FailureReport | None) -> FailureReport | None:
        """For rank 0, which may have had to guess why another rank has gone."""
        self._stop_looking()
        rank = report and endings.rank_of(report.failure)
        if self._messenger.rank > 0 or (
            report and rank is not None and report.failure.kind != "signal"
        ):
            return report
        try:
            found = _core.find_failure_of_job(self._folder)
        except Error as error:
            note(str(error))
            return report
        return FailureReport(*found) if found else report

    def _stop_looking(self) -> None:
        if self._lookout:
            self._lookout.stop()

    def close(self, is_recorded: bool) -> None:
        """`is_recorded` says that the run has all that the files could tell."""
        self._stop_looking()
        self._marker = None
        if self._messenger.rank == 0 and is_recorded:
            _core.remove_job_folder(self._folder)
