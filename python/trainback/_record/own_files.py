"""Keeps what the training has written from the code before it, which a restart runs again.

That code may empty a log, save the untrained model as the best one, or wipe a folder. Without
trainback the training would write it all again, but a restart writes only what follows its
snapshot. So each such file is set aside in the run's folder, and put back at the snapshot's place.
"""

import builtins
import contextlib
import functools
import glob
import io
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainback._base.file_calls import PATH, Before, paths_to_remove
from trainback._base.importing import when_imported
from trainback._base.locations import local_home
from trainback._base.messages import note
from trainback._base.script import is_library_file
from trainback._interface import registry
from trainback._record.options import Options
from trainback._script import sites

_SETUPS_KEPT = 32
_CLOCK_SLACK = 0.02  # The clock of a file system lags by a tick.


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= os.pathconf("/", "PC_PATH_MAX")


def _is_open_natively(path: str) -> bool:
    """Such a library, as HDF5, goes by what it has read of the file."""
    return any(os.path.realpath(it) == path for it in glob.glob("/proc/self/fd/*"))


class OwnFiles:
    def __init__(self, options: Options, rank: str) -> None:
        self.is_active, self._process = True, os.getpid()
        self.made_folders: dict[str, bool] = {}  # Whether each is a temporary one.
        # From when to when each start of the run has been in the code before its training.
        self.setups = list(options.route.setups) if options.route else []
        self._start = time.time()
        self._run = os.path.realpath(local_home(options.folder))
        self._aside = Path(self._run, f"kept-{rank or 0}")
        self._open_files: dict[str, Callable[[], Any]] = {}
        self._kept: dict[str, Path] = {}
        # By a start that was killed. A run may come from a stranger, so each is put back only if
        # this start too empties or removes its path.
        self._left: dict[str, Path] = {}
        self.whole: set[str] = set()  # The training's files that the setup code has not cut.
        self._is_busy = False
        self._undo = contextlib.ExitStack()
        self._wrap(os, "mkdir", self._note_folder)
        if self.setups and os.path.isdir(self._run):
            for label in (it for it in self._aside.glob("*.path") if _is_small_file(it)):
                self._left[os.fsdecode(label.read_bytes())] = label.with_suffix("")
            for owner in (builtins, io):
                self._wrap(owner, "open", self._before_open)
            self._wrap(os, "open", self._before_os_open)
            for saver in registry.savers:
                when_imported(saver.module, functools.partial(self._watch_saver, saver))
            for owner, name in ((os, "system"), (subprocess, "run"), (subprocess, "call")):
                self._wrap(owner, name, self._before_command)
            for owner, name in ((os, "remove"), (os, "unlink"), (shutil, "rmtree")):
                self._wrap(owner, name, self._before_removal)
            for name in ("rename", "replace"):
                self._wrap(os, name, lambda *paths, **_: [*map(self._keep_all, paths)])

    def _wrap(self, owner: Any, name: str, before: Callable[..., object]) -> None:
        def if_active(*args: Any, **kwargs: Any) -> object:
            if self._is_busy or not self.is_active or os.getpid() != self._process:
                return None
            self._is_busy = True
            try:
                return before(*args, **kwargs)
            finally:
                self._is_busy = False

        plain, wrapper = getattr(owner, name), Before(getattr(owner, name), if_active)
        setattr(owner, name, wrapper)

        @self._undo.callback
        def unwrap() -> None:
            if getattr(owner, name) is wrapper:
                setattr(owner, name, plain)

    def _watch_saver(self, saver: registry.Saver) -> None:
        def before(*args: Any, **named: Any) -> None:
            for file in saver.files_in(args, named):
                self._before_open(file, "w")

        if self.is_active and hasattr(module := sys.modules[saver.module], saver.function):
            self._wrap(module, saver.function, before)

    def _note_folder(self, path: Any = "", *_: Any, **__: Any) -> Callable[[Any], None]:
        is_temporary = sys._getframe(3).f_globals is vars(tempfile)
        return lambda _: self.made_folders.update(
            {os.path.abspath(os.fsdecode(path)): is_temporary}
        )

    def _before_open(self, file: Any = None, mode: Any = "r", *_: Any, **__: Any) -> object:
        if not isinstance(file, PATH) or not {"w", "a"} & set(str(mode)):
            return None
        path = os.path.realpath(os.fsdecode(file))
        if "w" not in str(mode):
            self.whole.update(filter(self.is_of_training, [path]))
            return None
        if os.path.isdir(path):
            return None  # tempfile opens its folder so, with an opener that makes a file in it.
        self._keep_all(path)
        if path not in self._kept:
            return None
        if os.path.exists(path) and self._kept[path].samefile(path):
            os.unlink(path)  # Else the kept link would be emptied too.
        return lambda opened: self._open_files.update({path: weakref.ref(opened)})

    def _before_os_open(
        self, path: Any = None, flags: int = 0, *_: Any, dir_fd: int | None = None, **__: Any
    ) -> None:
        if dir_fd is None and flags & os.O_TRUNC and flags & os.O_CREAT:
            self._before_open(path, "w")

    def _before_command(self, *given: Any, cwd: Any = None, **named: Any) -> Callable[[Any], None]:
        """For `rm -rf out`. Of the files that its words name, those that it removes count."""
        command = given[0] if given else named.get("args", named.get("command"))
        earlier = set(self._kept)
        for path in paths_to_remove(command, cwd):
            self._keep_all(path)

        def forget_the_rest(_: Any) -> None:
            for path in (it for it in self._kept.keys() - earlier if os.path.lexists(it)):
                if (kept := self._kept.pop(path)) not in self._left.values():
                    kept.with_suffix(".path").unlink()
                    kept.unlink()

        return forget_the_rest

    def _before_removal(
        self, path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any
    ) -> None:
        if dir_fd is None:
            self._keep_all(path)

    def _keep_all(self, given: Any) -> None:
        if not isinstance(given, PATH):
            return
        folder, name = os.path.split(os.path.abspath(os.fsdecode(given)))
        path = os.path.join(os.path.realpath(folder), name)
        for left, kept in self._left.items():
            is_within = os.path.commonpath([path, os.path.abspath(left)]) == path
            if is_within and kept.is_file() and not kept.is_symlink():
                self._kept.setdefault(os.path.abspath(left), kept)
        within = [os.path.join(at, it) for at, _, names in os.walk(path) for it in names]
        for each in (path, *within):
            if each not in self._kept and self.is_of_training(each):
                self._keep(each)

    def _keep(self, path: str) -> None:
        kept = self._aside / sites.hashed(path)
        self._aside.mkdir(exist_ok=True)
        kept.unlink(missing_ok=True)
        try:
            os.link(path, kept)
        except OSError:
            shutil.copy2(path, kept)
        kept.with_suffix(".path").write_bytes(os.fsencode(path))
        self._kept[path] = kept

    def is_of_training(self, path: str) -> bool:
        try:
            facts = os.lstat(path)
        except OSError:
            return False
        is_foreign = (
            path.startswith(self._run + os.sep) or "/.cache/" in path or is_library_file(path)
        )
        is_later = self.setups[0][1] - _CLOCK_SLACK < facts.st_mtime < self._start - _CLOCK_SLACK
        in_setup = any(start <= facts.st_mtime + _CLOCK_SLACK <= end for start, end in self.setups)
        return (
            stat.S_ISREG(facts.st_mode)
            and facts.st_size > 0
            and is_later
            and not (in_setup or is_foreign)
        )

    def put_back(self, sizes: Mapping[str, int]) -> None:
        """Ends the watch. `sizes` are those that open logs had at the snapshot, by hashed path."""
        if not self.is_active:
            return
        self.is_active = False
        self._undo.close()
        self.setups = [
            *self.setups[:1],
            *self.setups[1:][-_SETUPS_KEPT:],
            [self._start, time.time()],
        ]
        for path, kept in self._kept.items():
            self._put_back(path, kept, sizes.get(sites.hashed(path)))
            kept.with_suffix(".path").unlink()
        with contextlib.suppress(OSError):
            self._aside.rmdir()

    def _put_back(self, path: str, kept: Path, size: int | None) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.whole.discard(path)
        if not os.path.exists(path):
            shutil.move(kept, path)
            return
        held = self._open_files.get(path, lambda: None)()
        held = None if held is None or held.closed else held
        if held:
            held.flush()
        elif not kept.samefile(path) and _is_open_natively(path):
            saved = shutil.move(kept, f"{path}.before-restart-{int(self._start)}")
            note(f"the script has made {path} anew and holds it open; what it had is in {saved}")
            return
        # Into the same file, which the script may hold open or have mapped.
        if not kept.samefile(path):
            with open(kept, "rb") as old, open(path, "r+b") as new:
                shutil.copyfileobj(old, new)
                new.truncate(min(new.tell(), size) if held and size is not None else new.tell())
        if held:
            held.seek(0, os.SEEK_END)
        else:
            self.whole.add(path)
        kept.unlink()
