"""What runs: the script's own source files, its uncommitted changes, and the installed versions."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

from trainback._base.script import is_library_file

_DIFF = "the uncommitted diff"
_LARGEST_TEXT, _ALL_TEXTS = 1 << 20, 8 << 20
_GIT_SECONDS = 10


def script_folder() -> Path:
    return Path(sys.argv[0] if sys.argv else "").absolute().parent


def source_texts(in_repository: bool) -> dict[str, str]:
    """By their paths from the script's folder. The nearest come first, up to a limit."""
    folder, room, texts = script_folder(), _ALL_TEXTS, {}
    files = {os.path.relpath(it, folder): Path(it) for it in _own_files()}
    for name in sorted(files, key=lambda it: (it.count(os.sep), it)):
        with contextlib.suppress(OSError):
            if (size := files[name].stat().st_size) <= min(room, _LARGEST_TEXT):
                texts[_text_of(os.fsencode(name))] = _text_of(files[name].read_bytes())
                room -= size
    if in_repository and (diff := _uncommitted_diff(folder)) is not None:
        texts[_DIFF] = diff
    return texts


def _own_files() -> set[str]:
    # A lazy module would be loaded by a plain look at its attributes.
    modules = [it for it in list(sys.modules.values()) if issubclass(type(it), type(sys))]
    files = {object.__getattribute__(it, "__dict__").get("__file__") for it in modules}
    return {
        it for it in files if type(it) is str and it.endswith(".py") and not is_library_file(it)
    }


def _text_of(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


@functools.cache
def _uncommitted_diff(folder: Path) -> str | None:
    # With these options git neither writes its index nor starts the helpers it is set up with.
    git = [
        "git",
        "--no-optional-locks",
        "-c",
        "core.fsmonitor=false",
        "-c",
        "diff.autoRefreshIndex=false",
    ]
    diff = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules", "HEAD"]
    try:
        done = subprocess.run(
            [*git, *diff],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return _text_of(done.stdout[:_LARGEST_TEXT])


def installed_versions() -> dict[str, str]:
    """From the names of the packages' metadata folders, since reading those takes too long."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):
                if entry.endswith((".dist-info", ".egg-info")) and entry.isascii():
                    name, _, version = entry.rpartition(".")[0].partition("-")
                    found.setdefault(name.lower(), version.partition("-py")[0] or "unknown")
    return found
