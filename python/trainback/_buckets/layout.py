"""Which of a run's files a bucket holds. The names are those of docs/format.md."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from trainback import _core

T = TypeVar("T")

JOURNAL = "journal.mdb"
MARKER = "step.marker"
TRAILER_BYTES = 24  # The length of a file's message, and its hash.

# Nothing else under a run's URL is fetched, replaced or removed.
_FOLDER = re.compile(r"snapshots|journal|writers|replaced|(failures|ranks)(/[\w-]{1,64})?", re.A)
_FILE = re.compile(
    r"run\.(info|toml)|journal\.mdb|step\.marker|(bookmark|rewound)\.tbs"
    r"|(failures/[\w-]+/)?(failure\.info|failing-batch\.tbs|stretch\.tbk)"
    r"|snapshots/\d{12,18}\.tbs(\.\d{1,9}|\.pin)?"
    r"|journal/\d{12}-\d{12}\.mdb|replaced/[\w-]{1,64}\.mdb"
    r"|ranks/\d+/\d{1,9}\.(failure|batch|marker)|writers/\d{6,12}-[0-9a-f]{16}",
    re.A,
)
_SNAPSHOT = re.compile(r"snapshots/(\d+)\.tbs(\.\w+)?")


def walk(
    list_folder: Callable[[str], dict[str, T | None]], at: str = ""
) -> Iterator[tuple[str, T]]:
    """The run's files by their paths in it. `list_folder` gives None for a subfolder."""
    for name, facts in list_folder(at).items():
        path = f"{at}/{name}".lstrip("/")
        if facts is None and _FOLDER.fullmatch(path):
            yield from walk(list_folder, path)
        elif facts is not None and _FILE.fullmatch(path):
            yield path, facts


class Stamp(NamedTuple):
    """What changes when a file does."""

    inode: int
    size: int
    written: int
    is_stub: bool

    @staticmethod
    def of(facts: os.stat_result) -> "Stamp":
        is_stub = bool(facts.st_mode & stat.S_ISVTX)
        return Stamp(facts.st_ino, facts.st_size, facts.st_mtime_ns, is_stub)


def files_in(run: Path) -> dict[str, Stamp]:
    """The run's writer may remove any at any moment."""

    def list_folder(at: str) -> dict[str, Stamp | None]:
        found: dict[str, Stamp | None] = {}
        try:
            names = os.listdir(run / at)
        except FileNotFoundError:
            return found
        for name in names:
            try:
                facts = os.stat(os.path.join(run, at, name))
            except FileNotFoundError:
                continue
            is_folder = stat.S_ISDIR(facts.st_mode)
            found[name] = None if is_folder else Stamp.of(facts)
        return found

    return dict(walk(list_folder))


def manifest_name(step: int) -> str:
    return f"snapshots/{step:012}.tbs"


def snapshot_of(name: str) -> tuple[int, str] | None:
    """The step of a manifest, a part or a pin, and what follows the manifest's name."""
    found = _SNAPSHOT.fullmatch(name)
    return (int(found[1]), found[2] or "") if found else None


def step_of_manifest(name: str) -> int | None:
    found = snapshot_of(name)
    return found[0] if found and name == manifest_name(found[0]) else None


def is_stub(file: Path) -> bool:
    return Stamp.of(file.stat()).is_stub


def shows_fault(marker: Path) -> bool:
    try:
        with open(marker, "rb") as file:
            return any(file.read(12)[8:])
    except FileNotFoundError:
        return False


class Manifest(NamedTuple):
    trailer: bytes = b""  # Equal for equal snapshots, since the message has every chunk's hash.
    parts: tuple[str, ...] = ()
    bases: tuple[int, ...] = ()
    is_whole: bool = False

    @staticmethod
    def of(file: Path) -> "Manifest":
        """Raises FileNotFoundError if the writer has removed it."""
        with open(file, "rb") as opened:
            opened.seek(max(0, os.fstat(opened.fileno()).st_size - TRAILER_BYTES))
            trailer = opened.read()
        try:
            parts, bases = _core.snapshot_needs(file)
        except _core.Error:
            file.stat()
            return Manifest(trailer)
        return Manifest(trailer, tuple(f"snapshots/{it.name}" for it in parts), tuple(bases), True)
