"""Keeps the checkpoints and logs of a fork's parent, to whose paths the same script writes again.

Nothing records which files those are. So before the script replaces, extends or removes any file
that is older than the fork's first start, that file is put into a folder beside the fork.
"""

import contextlib
import functools
import os
import shutil
import stat
import sys
import time
from pathlib import Path
from typing import Any

from trainback import _core
from trainback._base.file_calls import PATH, Before, paths_to_remove
from trainback._base.importing import when_imported
from trainback._base.locations import location
from trainback._base.messages import note
from trainback._base.script import is_library_file
from trainback._core import Error
from trainback._interface import registry

_OF_ANY_COMMAND = "TRAINBACK_ASSIGNMENT"
_CACHES = ("/.cache/", "/__pycache__/")
_EVENTS = frozenset(
    {
        "open",
        "os.truncate",
        "os.remove",
        "os.rename",
        "os.system",
        "shutil.rmtree",
        "subprocess.Popen",
    }
)
_replace, _unlink = os.replace, os.unlink  # As they are before a restart watches them.
_NO_FOLDER = (None, -1)  # As the descriptor that a path is relative to.


def keep_if_fork(folder: Path) -> None:
    """For a run that the script names. A command that starts the script names the fork itself."""
    if _OF_ANY_COMMAND in os.environ or _core.is_bucket_url(folder):
        return
    try:
        is_fork = "fork.parent" in _core.RunFolder(folder).environment()
    except Error:  # There is no run yet, or opening it will say what is wrong.
        return
    if is_fork:
        keep_for(str(folder))


@functools.cache
def keep_for(fork: str) -> None:
    """From now on, until the process ends."""
    files = _ParentFiles(location(fork))
    sys.addaudithook(files.hear)
    for saver in registry.savers:
        when_imported(saver.module, functools.partial(files.watch_saver, saver))


def _first_start_of(fork: Path) -> float:
    with contextlib.suppress(OSError):
        (fork / "first-start").touch(exist_ok=False)
    try:
        return (fork / "first-start").stat().st_mtime
    except OSError:
        return time.time()


class _ParentFiles:
    def __init__(self, fork: Path) -> None:
        is_local = not _core.is_bucket_url(fork)
        self._until = _first_start_of(fork) if is_local else time.time()
        home = os.path.realpath(fork if is_local else fork.name)
        self._aside = f"{home}.before"
        # Libraries have their settings and their keys in the hidden files of the home folder.
        hidden = os.path.join(os.path.realpath(os.path.expanduser("~")), ".")
        self._left_alone = home + os.sep, self._aside + os.sep, hidden, "/proc/", "/sys/"
        self._has_told = False

    def hear(self, event: str, args: tuple[Any, ...], events: frozenset[str] = _EVENTS) -> None:
        if event not in events:  # Python calls it still when it has cleared this module.
            return
        match event, args:
            case "open", (path, _, flags) if flags & (os.O_TRUNC | os.O_APPEND):
                self._before_write(path)
            case "os.truncate", (path, _):
                self._before_write(path)
            case ("os.remove", (path, folder)) | ("os.rename", (_, path, _, folder)):
                self._before_removal(path if folder in _NO_FOLDER else None)
            case "shutil.rmtree", (path, *_):
                self._before_removal(path)
            case "os.system", (command,):
                self._before_command(command, None)
            case "subprocess.Popen", (_, words, cwd, _):
                is_shell = isinstance(words, list) and len(words) > 2 and words[1] == "-c"
                self._before_command(words[2] if is_shell else words, cwd)

    def watch_saver(self, saver: registry.Saver) -> None:
        def before(*args: Any, **named: Any) -> None:
            for file in saver.files_in(args, named):
                self._before_write(file)

        if function := getattr(module := sys.modules[saver.module], saver.function, None):
            setattr(module, saver.function, Before(function, before))

    def _before_command(self, command: Any, cwd: Any) -> None:
        for path in paths_to_remove(command, cwd):
            self._before_removal(path)

    def _before_write(self, given: Any) -> None:
        if isinstance(given, PATH):
            self._keep(os.path.realpath(os.fsdecode(given)), may_link=False)

    def _before_removal(self, given: Any) -> None:
        if not isinstance(given, PATH):
            return
        folder, name = os.path.split(os.path.abspath(os.fsdecode(given)))
        path = os.path.join(os.path.realpath(folder), name)
        walk = () if os.path.islink(path) else os.walk(path)
        for each in [path, *(os.path.join(at, it) for at, _, names in walk for it in names)]:
            self._keep(each, may_link=True)

    def _is_older(self, path: str) -> bool:
        try:
            facts = os.lstat(path)
        except (OSError, ValueError):
            return False
        if not stat.S_ISREG(facts.st_mode) or facts.st_size == 0 or facts.st_mtime > self._until:
            return False
        is_cached = any(it in path for it in _CACHES)
        return not (is_cached or path.startswith(self._left_alone) or is_library_file(path))

    def _keep(self, path: str, may_link: bool) -> None:
        if not self._is_older(path):
            return
        kept = self._aside + path
        try:
            if os.path.exists(kept) and (may_link or not os.path.samefile(kept, path)):
                return
            os.makedirs(os.path.dirname(kept), exist_ok=True)
            if not (may_link and _link(path, kept)):
                self._copy(path, kept)
        except OSError as error:
            if not self._is_older(path):  # Another rank has kept it, and gone on.
                return
            raise Error(
                f"{path} is older than this fork, which is about to change it, and it cannot be "
                f"kept in {self._aside}: {error.strerror}. Give the script another path"
            ) from None
        if not self._has_told:
            self._has_told = True
            note(
                f"this fork changes {path}. That and any other older file is kept in {self._aside}"
            )

    def _copy(self, path: str, kept: str) -> None:
        partial = f"{kept}.{os.urandom(4).hex()}.partial"
        try:
            shutil.copy2(path, partial)
            if self._is_older(path):  # Else another rank has kept it, and has changed it since.
                _replace(partial, kept)
        finally:
            with contextlib.suppress(FileNotFoundError):
                _unlink(partial)


def _link(path: str, kept: str) -> bool:
    try:
        os.link(path, kept)
    except OSError:
        return False
    return True
