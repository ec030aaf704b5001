"""Hears of the script's loops from its start, and decides who records: a loop or a trainer."""

import contextlib
import functools
import os
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from trainback._base.importing import when_imported
from trainback._base.messages import note
from trainback._interface import registry
from trainback._record import trainers
from trainback._record.entropy import Entropy
from trainback._record.options import Options
from trainback._record.own_files import OwnFiles
from trainback._record.process import Process
from trainback._record.source import runtime
from trainback._script import sites

if TYPE_CHECKING:
    from trainback._record.finder import LoopFinder
    from trainback._record.recording import Recording
    from trainback._run import Run

_NUMBERED_RUNS = "trainback-runs"  # The command makes it.
_ENTRIES_WATCHED = 64  # Of a loop that shows no sign of training.


class Watcher:
    def __init__(self, options: Options, rank: str, needs_group: bool) -> None:
        """With `needs_group`, nothing is recorded outside a process group: a script may start
        processes that each train by themselves."""
        self._options, self._rank, self._needs_group = options, rank, needs_group
        self._parts = Process(options, Entropy(options.entropy, rank), OwnFiles(options, rank))
        self._finder: LoopFinder | None = None  # Made once there is something that could train.
        self._is_handed_over = self._has_started_ranks = False
        self._process, self._thread = os.getpid(), threading.get_ident()
        runtime.observer = self
        self._parts.entropy.install()
        trainers.watch(self._claim)
        for name in (it.name for it in registry.frameworks() if it.adapter):
            when_imported(name, functools.partial(self._watch, name))
        os.register_at_fork(after_in_child=_stop_watching)

    def _made_finder(self) -> "LoopFinder":
        if self._finder is None:
            from trainback._record.finder import LoopFinder  # It imports NumPy.

            self._finder = LoopFinder(self._parts)
        return self._finder

    def _watch(self, framework: str) -> None:
        if runtime.observer:
            self._made_finder().watch(registry.adapter_named(framework))

    def enter(self, site: int, iterable: Any, frame: FrameType) -> Any:
        loop = sites.loops[site]
        loop.entries += 1
        if loop.entries > _ENTRIES_WATCHED and not loop.matters:
            runtime.quiet.add(site)
        if threading.get_ident() != self._thread or not (self._finder or self._options.is_chosen):
            return iterable
        if self._has_own_run():
            _stop_watching()
            return iterable
        return iterable if self._lacks_group() else self._made_finder().enter(site, iterable, frame)

    def _lacks_group(self) -> bool:
        if self._needs_group and any(it.process_group() for it in registry.adapters()):
            self._needs_group = False
        return self._needs_group

    def end_while(self, site: int, frame: FrameType) -> None:
        if recording := self._recording:
            recording.end_while(site, frame)

    @property
    def _recording(self) -> "Recording | None":
        return self._finder.recording if self._finder else None

    def _has_own_run(self) -> bool:
        module = sys.modules.get("trainback._run")
        is_taken = self._recording or self._is_handed_over
        return bool(module and module.Run._made and not is_taken)

    def _claim(self) -> "Run | None":
        """Gives the recording to a framework's own trainer, unless somebody has it."""
        is_taken = self._is_handed_over or self._recording
        if is_taken or self._has_own_run() or os.getpid() != self._process or self._lacks_group():
            return None
        from trainback._run import unasked_run

        self._is_handed_over = True
        self._parts.files.put_back({})
        _stop_watching()
        options = self._options
        return unasked_run(options.folder, options.cadence, options.entropy)

    def claim_for_rank(self) -> bool:
        """Whether a rank that the script starts now belongs to the training that is recorded."""
        is_free = not (self._is_handed_over or self._recording) and os.getpid() == self._process
        self._has_started_ranks |= is_free
        return is_free

    def end(self, error: BaseException | None) -> None:
        """The script has come to its end, or to an error that nobody catches."""
        if os.getpid() != self._process:
            return
        has_own_run = self._has_own_run()
        _stop_watching()
        self._parts.files.put_back({})
        if self._recording:
            self._recording.end(error)
        elif not (self._is_handed_over or self._has_started_ranks) and self._rank in ("", "0"):
            note(self._why_unrecorded(has_own_run, error))
            with contextlib.suppress(OSError):
                self._options.folder.rmdir()
                if self._options.folder.parent.name == _NUMBERED_RUNS:
                    self._options.folder.parent.rmdir()

    def _why_unrecorded(self, has_own_run: bool, error: BaseException | None) -> str:
        if has_own_run:
            return "the script has a Run of its own, so the recording was left to that"
        if chosen := self._options.loop:
            where = f"{chosen[0]}:{chosen[1]}"
            return f"the script has entered no loop at {where}, so nothing was recorded"
        if error and not isinstance(error, SystemExit):
            if os.environ.get("TRAINBACK_ISOLATED"):
                return (
                    "the script failed before its training loop. If it lacks its data: a bundle "
                    "that holds its batches replays with dummy data of the same form"
                )
            return "no training loop was found before the script failed, so nothing was recorded"
        if isinstance(error, SystemExit) and error.code:
            return "Python exited with an error before any training, so nothing was recorded"
        return (
            "no training loop was found, so nothing was recorded. It has to be a `for` or a "
            "`while` in the script's own files and process, in which a framework updates weights. "
            "Name any other loop, such as one in plain NumPy, with --loop FILE:LINE"
        )


def _stop_watching() -> None:
    runtime.observer = None
