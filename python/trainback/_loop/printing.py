"""`replay --print`: evaluates expressions in the training loop's frame after each step."""

import contextlib
import sys
import time
from collections.abc import Callable
from types import CodeType

from trainback import _core
from trainback._base.errors import headline
from trainback._base.script import script_frames
from trainback._base.values import as_utf8
from trainback._core import Error

# Every step's state is compared until that has taken this long, and then ever fewer are.
_SECONDS_OF_CHECKS = 2.0
_ENTRIES_NAMED = 4


class Printer:
    def __init__(self, session: _core.Session, capture: Callable[[], _core.State]) -> None:
        """Raises Error for an expression that does not parse."""
        self._session, self._capture = session, capture
        self._expressions = [(it, _compiled(it)) for it in session.expressions_to_print()]
        self._seconds_checking = 0.0

    def after_step(self) -> None:
        """Call before the step's hashes are taken, so that they show what an expression did."""
        stretch, step = self._session.replayed_steps(), self._session.step
        if stretch is None or step < stretch[0]:
            return
        count, is_last = step - stretch[0] + 1, step + 1 == stretch[1]
        checks = is_last or count & (count - 1) == 0 or self._seconds_checking < _SECONDS_OF_CHECKS
        before = self._fingerprints() if checks else None
        for expression, code in self._expressions:
            self._print(step, expression, code)
        if before is not None:
            self._compare(step, before)

    def _print(self, step: int, expression: str, code: CodeType) -> None:
        frames = script_frames()
        # One namespace, since a comprehension cannot see the locals that eval() is given.
        names = {**frames[0].f_globals, **frames[0].f_locals} if frames else {}
        try:
            text, raised = str(eval(code, names)), False
        except (Exception, SystemExit) as error:
            text, raised = headline(error), True
        text = as_utf8(text)
        self._session.add_printed(expression, text, raised)
        _write(f"step {step}: {expression} {'raised' if raised else '='} {text}\n")

    def _fingerprints(self) -> dict[str, str]:
        began, state = time.monotonic(), self._capture()
        found = {path: state.fingerprint(path) for path in state.paths()}
        self._seconds_checking += time.monotonic() - began
        return found

    def _compare(self, step: int, before: dict[str, str]) -> None:
        after = self._fingerprints()
        if not (changed := _differing(before, after)):
            return
        changed -= _differing(after, self._fingerprints())  # Those move by themselves.
        # The structure changes along with the entry that is the cause, if there is one.
        if not (named := sorted(changed - {"@structure"} or changed)):
            return
        message = f"--print changed the run in step {step}: {', '.join(named[:_ENTRIES_NAMED])}"
        if len(named) > _ENTRIES_NAMED:
            message += f" and {len(named) - _ENTRIES_NAMED} more"
        self._session.diverge(message, all(it.startswith("@random/") for it in named))


def _differing(a: dict[str, str], b: dict[str, str]) -> set[str]:
    return {path for path, _ in a.items() ^ b.items()}


def _compiled(expression: str) -> CodeType:
    try:
        return compile(expression.strip(), "<--print>", "eval", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise Error(f"--print {expression!r} is not a Python expression: {reason}") from None


def _write(line: str) -> None:
    """To the real standard output: the script may have put its own log in that place."""
    if out := sys.__stdout__:
        with contextlib.suppress(OSError, ValueError):
            out.write(line.encode(out.encoding, "backslashreplace").decode(out.encoding))
            out.flush()
