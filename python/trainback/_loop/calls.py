"""Matches a script's calls of steps() with those of the run that it goes on from.

Under run.epochs there is nothing to find out. A script with a loop of its own either counts from
the start, and so makes all its earlier calls again, or starts where the run is. Each snapshot notes
the loop's counters, and their values at the restart tell the two apart. Where they cannot, the
restart stops.
"""

import ast
import linecache
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any, NoReturn

from trainback import _core
from trainback._base.script import script_frames
from trainback._core import Error
from trainback._loop.state import LoopState
from trainback._restart import repeated_code, syntax, variables
from trainback._restart.flows import Location, names_in
from trainback._restart.usage import Usage
from trainback._state.objects import fields_of


class CallSite:
    """Where the script is as it calls steps()."""

    def __init__(self, frames: list[FrameType], loop: syntax.EnclosingLoop | None) -> None:
        self.frames, self.loop = frames, loop
        self.has_source = not frames or syntax.has_source(frames[0])

    def line(self) -> int:
        """A hash that stays when lines are added elsewhere."""
        if not self.frames:
            return 1
        code, number = self.frames[0].f_code, self.frames[0].f_lineno
        lines = [it.strip() for it in linecache.getlines(code.co_filename)[:number]]
        same = (lines[-1], lines.count(lines[-1])) if lines else number
        return _hash(repr((code.co_name, same))) | 1

    def counters(self, tracked: dict[str, Any]) -> dict[str, tuple[str, int]]:
        """The numbers that may count the loop's turns, with their last names, by key."""
        found: dict[str, tuple[str, Any]] = {}
        if self.loop and isinstance(self.loop.node, ast.For):
            frame = self.loop.frame
            names = [it.id for it in ast.walk(self.loop.node.target) if isinstance(it, ast.Name)]
            for at, name in enumerate(names):
                value = frame.f_locals.get(name, frame.f_globals.get(name))
                found[f"for{at or ''}"] = name, value
        elif self.loop or not self.has_source:
            for frame in [self.loop.frame] if self.loop else reversed(self.frames):
                found |= {name: (name, it) for name, it in frame.f_locals.items()}
            for name, value in tracked.items():
                fields = value if isinstance(value, dict) else fields_of(value) or {}
                found |= {f"{name}/{key}": (key, it) for key, it in fields.items()}
        return {
            str(_hash(key)): (name, value)
            for key, (name, value) in found.items()
            if type(value) is int and value >= 0
        }


def _hash(text: str) -> int:
    return _core.hash_bytes(text.encode(errors="backslashreplace")) >> 1


def _of_a_for(counters: dict[str, int]) -> dict[str, int]:
    """At the first call, only the variable of a `for` is known to count."""
    return {key: it for key, it in counters.items() if key == str(_hash("for"))}


class Calls:
    def __init__(self, state: LoopState, made_at: Mapping[CodeType, int]) -> None:
        """`made_at` has the lines at which the script stood when it made the Run."""
        self._state, self._made_at = state, made_at
        self.count = 0  # Of the calls so far.
        self.in_epochs = False  # Whether a turn of run.epochs is under way.
        self.uses_epoch = False  # Whether the script read run.epoch before its first call.
        self._candidates: dict[str, int] = {}  # The counters at the last call.
        self._only_line: int | None = None  # Of all calls so far, or 0 if there were several.
        self._judged_lines: set[int] = set()

    def site(self) -> CallSite:
        frames = script_frames()
        loop = None if self.in_epochs else syntax.enclosing_loop(frames, self._made_at)
        return CallSite(frames, loop)

    def enter(self, site: CallSite, epochs: int | None) -> None:
        """For a call beyond those that the run has had."""
        progress = self._state.progress
        progress.call, progress.first_epoch = self.count, progress.epoch
        now = self._numbers(site)
        if self.count > 0:
            now = {key: it for key, it in now.items() if self._candidates.get(key) == it - 1}
        self._note(site, now, epochs)
        self.count += 1

    def catch_up(self, site: CallSite, epochs: int | None) -> bool:
        """Whether this call is the one that the snapshot is in. Raises Error if it cannot tell."""
        progress = self._state.progress
        if self.count == 0 and not self.in_epochs and self._is_saved(site, epochs):
            self.count = progress.call
        self.count += 1
        if self.count <= progress.call:
            return False
        if progress.epoch > progress.first_epoch and self._asks_for_the_rest(site, epochs):
            progress.first_epoch = progress.epoch
        now, saved = self._numbers(site), progress.notes
        self._only_line = 0 if saved.line else None
        known = {key: it for key, it in now.items() if progress.call == 0 or key in saved.counters}
        self._note(site, known, epochs)
        return True

    def harm_in_repeating(self, site: CallSite) -> list[str]:
        """For a call that the run has had, in the code that runs again around it."""
        if not site.frames or (line := site.line()) in self._judged_lines:
            return []
        self._judged_lines.add(line)
        if self.in_epochs:
            harm = repeated_code.harm_after(site.frames[0], within_epoch=True)
            return [harm] if harm else []
        counters = site.counters(self._state.tracked.objects)
        names = {
            it[0] for key, it in counters.items() if key in self._state.progress.notes.counters
        }
        if site.loop:
            targets = names_in(site.loop.node.target) if type(site.loop.node) is ast.For else set()
            harm = repeated_code.harm_in_loop(site.loop, names | targets)
        elif names:
            harm = (
                "the script counts its epochs from the start, and has no source file to tell what "
                f"the finished ones would do again. {repeated_code.USE_EPOCHS}"
            )
        else:
            harm = repeated_code.harm_after(site.frames[0])
        return [harm] if harm else []

    def _numbers(self, site: CallSite) -> dict[str, int]:
        found = {} if self.in_epochs else site.counters(self._state.tracked.objects)
        return {key: value for key, (_, value) in found.items()}

    def _note(self, site: CallSite, counters: dict[str, int], epochs: int | None) -> None:
        progress, line = self._state.progress, site.line()
        self._candidates = counters
        self._only_line = line if self._only_line in (None, line) else 0
        notes = progress.notes
        notes.counters = counters if progress.call > 0 else _of_a_for(counters)
        notes.line = 0 if self._only_line else line
        notes.epochs = -1 if epochs is None else epochs

    def _is_saved(self, site: CallSite, epochs: int | None) -> bool:
        """Whether the script's first call is the saved one, and not the run's first again."""
        progress, saved = self._state.progress, self._state.progress.notes
        now = site.counters(self._state.tracked.objects)
        noted = saved.counters if progress.call > 0 else _of_a_for(saved.counters)
        now = {key: it for key, it in now.items() if key in noted}
        in_header = names_in(site.loop.header) if site.loop else set()
        now = {key: it for key, it in now.items() if it[0] in in_header} or now
        behind = {saved.counters[key] - value for key, (_, value) in now.items()}
        if behind == {0} or (not behind and progress.call == 0):
            return True
        follows = self._follows_the_run(site, {name for name, _ in now.values()})
        if behind:
            return False if behind == {progress.call} and not follows else self._cannot_tell(site)
        if not follows and not self.uses_epoch:
            return False
        # With no counter, a script that goes by the run's progress is taken to start there.
        is_fixed = site.loop and isinstance(site.loop.node, ast.For) and not follows
        is_saved = saved.line in (0, site.line()) and epochs == 1 and not is_fixed
        return True if is_saved else self._cannot_tell(site)

    def _asks_for_the_rest(self, site: CallSite, epochs: int | None) -> bool:
        """Whether `epochs` leaves out the passes that the saved call has made."""
        progress, recorded = self._state.progress, self._state.progress.notes.epochs
        if epochs is None or epochs == recorded:
            return False
        if epochs == 1 and (self.in_epochs or (site.loop and self.uses_epoch)):
            return True  # The script has been given a loop over epochs since.
        if not self.uses_epoch:
            return False
        is_rest = epochs == recorded - (progress.epoch - progress.first_epoch)
        return True if is_rest else self._cannot_tell(site)

    def _follows_the_run(self, site: CallSite, counters: set[str]) -> bool:
        """Whether the loop's turns may depend on how far the run has come."""
        if site.loop is None:
            return not site.has_source and self.uses_epoch
        header, monitor = site.loop.header, self._state.check.monitor
        if not names_in(header) - counters - {"range"}:
            return False
        if self.uses_epoch:
            return True
        origins = Usage(variables.source_files({}), site.frames).origins(header)
        if monitor.reads_step and Location(".", "step") in origins:
            return True
        names = {it.name for it in origins}
        changed = repeated_code.names_written_in(site.loop.node) - counters
        return bool(names & monitor.holder_names() and names & changed)

    def _cannot_tell(self, site: CallSite) -> NoReturn:
        progress = self._state.progress
        frame = site.loop.frame if site.loop else next(iter(site.frames), None)
        line = site.loop.node.lineno if site.loop else frame and frame.f_lineno
        where = f" at {frame.f_code.co_filename.rpartition('/')[2]}:{line}" if frame else ""
        raise Error(
            f"cannot go on from step {progress.step}, in epoch {progress.epoch}: the loop{where} "
            "may or may not count the finished epochs again, so it could train too many or too "
            f"few. The run is unchanged. {repeated_code.USE_EPOCHS}"
        )
