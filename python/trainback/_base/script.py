"""Tells the script's own code from that of its libraries."""

import functools
import os
import re
import sys
import sysconfig
import traceback
from pathlib import Path
from types import CodeType, FrameType

PACKAGE = str(Path(__file__).parents[1]) + os.sep
_LIBRARIES = (PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def is_library(code: CodeType) -> bool:
    return is_library_file(code.co_filename)


def is_library_file(path: str) -> bool:
    return is_installed(path) or path.startswith((*_LIBRARIES, "<frozen"))


def is_library_class(kind: type) -> bool:
    module = str(getattr(kind, "__module__", ""))
    file = getattr(sys.modules.get(module), "__file__", None)
    return module != "__main__" and (file is None or is_library_file(str(file)))


@functools.lru_cache(maxsize=1 << 14)
def is_installed(path: str) -> bool:
    if f"{os.sep}site-packages{os.sep}" in path or f"{os.sep}dist-packages{os.sep}" in path:
        return True
    folders = (os.path.abspath(it) + os.sep for it in sys.path if isinstance(it, str))
    return any(
        path.removeprefix(it).partition(os.sep)[0] in _installed_in(it)
        for it in folders
        if path.startswith(it) and not it.startswith(_LIBRARIES)
    )


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """The packages and modules that `pip install --target` has put there."""
    records = (it.read_text(errors="replace") for it in Path(folder).glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for it in records for line in it.splitlines()}


def script_frames() -> list[FrameType]:
    """The script's frames on the present stack, the innermost first."""
    return [it for it, _ in traceback.walk_stack(sys._getframe()) if not is_library(it.f_code)]


def line_of(error: BaseException, otherwise: str | None = None) -> str:
    """The script's innermost line in the traceback, as "train.py:42 in main"."""
    frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
    own = [at for at in frames if not is_library(at[0])]
    if not own and (otherwise or not frames):
        return otherwise or "the script"
    code, line = (own or frames)[-1]
    return f"{Path(code.co_filename).name}:{line} in {code.co_name}"
