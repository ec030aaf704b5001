"""Runs a file or a module as Python itself would, with its loops rewritten."""

import builtins
import os
import runpy
import sys
import types

from trainback._base.messages import note
from trainback._base.script import PACKAGE
from trainback._core import Error
from trainback._record.options import OWN_WORDS
from trainback._record.preparation import Preparation
from trainback._record.stopping import SHOWS_OWN_FRAMES


def main() -> None:
    words = sys.argv[1:]
    at = len(sys.orig_argv) - len(words)
    if sys.orig_argv[at - 2 : at] == OWN_WORDS:
        del sys.orig_argv[at - 2 : at]
    if words and words[0].startswith("--local"):  # A launcher's argument, which it puts first.
        words.insert(2 if words[1] == "-m" else 1, words.pop(0))
    is_module = words[:1] == ["-m"]
    try:
        preparation = Preparation(words[1] if is_module else None)
    except Error as error:
        note(str(error))
        raise SystemExit(2) from None
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(script).update(__builtins__=builtins, __annotations__={})
    try:
        if is_module:
            sys.argv = ["-m", *words[2:]]
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
        else:
            sys.argv = words
            _run_file(script, words[0], preparation)
    except BaseException as error:
        _hide_own_frames(error)
        _show_with(error.__traceback__)
        preparation.end(error)
        raise
    preparation.end(None)


def _run_file(script: types.ModuleType, name: str, preparation: Preparation) -> None:
    path = os.path.join(os.getcwd(), name)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        reason = f"[Errno {error.errno}] {error.strerror}"
        print(f"{sys.executable}: can't open file {path!r}: {reason}", file=sys.stderr)
        raise SystemExit(2) from None
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    preparation.execute(script, path, source)


def _hide_own_frames(error: BaseException) -> None:
    """Gives the error the traceback that it has without trainback."""
    seen: set[int] = set()
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        waiting += [each.__cause__, each.__context__]
        entries, entry = [], each.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        is_ours = isinstance(each, Error) or SHOWS_OWN_FRAMES in os.environ
        kept = [it for it in entries if not it.tb_frame.f_code.co_filename.startswith(PACKAGE)]
        for it in reversed(entries if is_ours else kept):
            it.tb_next, entry = entry, it
        each.__traceback__ = entry


def _show_with(trace: types.TracebackType | None) -> None:
    """On its way out, the error gains the frames that started the script."""
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook, sys.last_traceback = hook, trace
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = show
