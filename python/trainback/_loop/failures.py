"""Records what went wrong in a step, and tells the user how to see it again."""

import contextlib
import sys
import traceback
from types import TracebackType

from trainback import _core
from trainback._base.errors import FailureReport, blame_of, headline
from trainback._base.messages import note
from trainback._base.script import PACKAGE, is_library, line_of
from trainback._base.values import as_utf8
from trainback._core import Error
from trainback._interface import registry
from trainback._loop.debug_feed import arrays_of, note_compiled_code
from trainback._loop.kept_batches import failing_batch_state
from trainback._loop.launch import NO_TURNS, Launch
from trainback._loop.step import Step, facts_of
from trainback._state import arrays

_LONGEST_MESSAGE = 4000
_LARGEST_KEPT_BATCH = 256 << 20
_MOST_NOTES = 10  # Of failures that the script catches.


class FailureLog:
    def __init__(self, launch: Launch, step: Step) -> None:
        self._launch, self._step = launch, step
        self.pending: Exception | None = None  # Raised to the script, which has not gone on yet.
        self._caught = 0

    def report_of(self, error: BaseException | None) -> FailureReport | None:
        """None for what is no failure of a step, such as Ctrl-C or trainback's own Error."""
        if not isinstance(error, Exception) or isinstance(error, Error):
            return None
        step, kept = self._step, None
        step.name_records()
        if not self._launch.serves_command and step.batch:
            facts = facts_of(step.batch, step.batch.entry or step.entry, step.epoch)
            # After an error on a device, every read from it raises.
            with contextlib.suppress(Exception):
                kept = failing_batch_state(step.batch, facts, _LARGEST_KEPT_BATCH)
        entry = step.entry if self._launch.team else _entry_with_evidence(step, error)
        return FailureReport(_failure_of(error, step.records), entry, kept)

    def note_caught(self, step: int) -> None:
        """The script has caught the pending failure, and trains on."""
        self.pending, self._caught = None, self._caught + 1
        if not self._launch.serves_command and self._caught <= _MOST_NOTES:
            replay = self._launch.command_line("replay", f"--to={step + 1}")
            note(f"step {step} failed, and the script trains on; to see it again: {replay}")

    def record(self, session: _core.Session, report: FailureReport, is_first_step: bool) -> None:
        """For the failure that ends the recording. `is_first_step` is that after a restart."""
        if self._launch.task == "replay" and not self._launch.team:
            note_compiled_code(session)
        session.report(report.entry, report.failure)
        if self._launch.serves_command:
            return
        records = report.failure.records
        blamed = f" on {records[0]}" if len(records) == 1 else ""
        note(f"step {session.step} failed{blamed}, and the recording ends here")
        if (
            is_first_step
            and not self._launch.unasked
            and report.failure.message.startswith(NO_TURNS)
        ):
            note("this epoch had no steps left to take; the next start goes back a snapshot")
        elif not _in_notebook():
            note(f"to see it again: {self._launch.command_line('replay')}")
            note(f"to report it: {self._launch.command_line('bundle', '-o', 'failure.tbk')}")
        keep_batch(session, report)


def _entry_with_evidence(step: Step, error: Exception) -> _core.JournalEntry:
    """Adds what shows that a replay which has run only this step has got to the same state."""
    entry = _core.JournalEntry()
    entry.data, entry.cursor, entry.loss = step.entry.data, step.entry.cursor, step.entry.loss
    entry.update = step.rewound
    with contextlib.suppress(Exception):
        if all(it.is_deterministic() for it in registry.adapters()):
            entry.rng = _hash_of_arguments(error)
    return entry


def _hash_of_arguments(error: Exception) -> int:
    """Of the arrays that a library's function was given, if it is there that the error arose."""
    frame = [it for it, _ in traceback.walk_tb(error.__traceback__)][-1]
    code = frame.f_code
    if not is_library(code) or code.co_filename.startswith(PACKAGE):
        return 0
    given = {it: frame.f_locals.get(it) for it in code.co_varnames[: code.co_argcount]}
    state = arrays_of({name: it for name, it in given.items() if _is_small_array(it)})
    return _core.hash_bytes(state.digest().encode()) if state.paths() else 0


def _is_small_array(value: object) -> bool:
    library = arrays.library_of(value)
    return bool(library and library.size_of(value) <= _LARGEST_KEPT_BATCH)


def keep_batch(session: _core.Session, report: FailureReport) -> None:
    if _in_notebook():
        note(f"to look into it: run.batch({session.step}), and run.restore(an earlier step)")
    if report.batch:
        session.keep_failing_batch(report.batch)


def _in_notebook() -> bool:
    """A notebook is no script that a command could run again."""
    return "ipykernel" in sys.modules


def _failure_of(error: BaseException, records: _core.Records) -> _core.Failure:
    blame = registry.first_answer(lambda it: it.explain(error)) or blame_of(error)
    origins = (records if blame.records is None else blame.records).origins()
    failure = _core.Failure()
    failure.kind = blame.kind
    failure.where = as_utf8(blame.where or line_of(error))
    failure.message = as_utf8(blame.message or headline(error))[:_LONGEST_MESSAGE]
    failure.expected, failure.actual = as_utf8(blame.expected), as_utf8(blame.actual)
    if origins:
        failure.records = origins if blame.rows is None else [origins[row] for row in blame.rows]
    return failure


def open_debugger(error: BaseException) -> None:
    """Opens the debugger on the frame that failed, which is never one of this package's."""
    import pdb

    inner = list(traceback.walk_tb(error.__traceback__))
    # An error that is still on its way up has only the frames below in its traceback.
    caller = inner[0][0].f_back
    frames = [*reversed(list(traceback.walk_stack(caller)) if caller else []), *inner]
    while len(frames) > 1 and frames[-1][0].f_code.co_filename.startswith(PACKAGE):
        frames.pop()
    entry = None
    for frame, line in reversed(frames):
        entry = TracebackType(entry, frame, frame.f_lasti, line)
    print(headline(error))
    pdb.post_mortem(entry)
