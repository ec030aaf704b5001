"""Makes a folder look like a run in a bucket, with stubs in place of its large files."""

import os
import stat
from pathlib import Path

from trainback._buckets import layout
from trainback._buckets.layout import TRAILER_BYTES, Manifest
from trainback._buckets.store import Listed, Store, in_parallel, require_room
from trainback._core import Error

_HEADER_BYTES = 16
_USUAL_MESSAGE_BYTES = 32 << 10
_MOST_MESSAGE_BYTES = 1 << 30


def list_run(store: Store, url: str, folder: str = "") -> dict[str, Listed]:
    def list_folder(at: str) -> dict[str, Listed | None]:
        listed = store.list(f"{url}/{at}".rstrip("/"))
        return {name: None if it.size is None else it for name, it in listed.items()}

    return dict(layout.walk(list_folder, folder))


class Fetcher:
    def __init__(self, store: Store, url: str, folder: Path) -> None:
        self._store, self._url, self._folder = store, url, folder

    def fetch_run(self, listing: dict[str, Listed]) -> None:
        """Raises Missing if a writer has removed a file since the listing."""
        sizes = {name: it.size or 0 for name, it in listing.items() if name[:8] != "writers/"}
        whole = {name for name, size in sizes.items() if not (size and _may_be_stub(name))}
        require_room(self._folder, sum(sizes[it] for it in whole), self._url)

        def fetch(name: str) -> None:
            file = self._folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(file, "xb") as stub:
                try:
                    stub.truncate(sizes[name])
                except (OSError, OverflowError):
                    raise Error(f"{self._url}/{name} has an impossible size") from None
            file.chmod(file.stat().st_mode | stat.S_ISVTX)
            if name in whole or not layout.is_stub(file):  # Some file systems drop the bit.
                self._complete(name)
            elif layout.step_of_manifest(name) is not None:
                self._fetch_message(name, sizes[name])

        in_parallel(fetch, sizes, 16)

    def fill(self, name: str, start: int, count: int) -> None:
        """Whoever reads a snapshot's values gets all its files, which other ranks may read too."""
        file = self._folder / name
        if layout.step_of_manifest(name) is not None and (
            start + count <= _HEADER_BYTES or start >= _start_of_message(file)
        ):
            return
        names = {name}
        if found := layout.snapshot_of(name):
            own = self._manifest(found[0])
            for step in (found[0], *own.bases):
                names |= {layout.manifest_name(step), *self._manifest(step).parts}
        files = {it: self._folder / it for it in names}
        stubs = [it for it, file in files.items() if file.exists() and layout.is_stub(file)]
        size = sum(files[it].stat().st_size for it in stubs)
        require_room(self._folder, size, f"{self._url}/{name}")
        in_parallel(self._complete, stubs, 4)

    def _manifest(self, step: int) -> Manifest:
        try:
            return Manifest.of(self._folder / layout.manifest_name(step))
        except FileNotFoundError:
            return Manifest()

    def _complete(self, name: str) -> None:
        file = self._folder / name
        self._fetch_range(name, 0, file.stat().st_size)
        file.chmod(file.stat().st_mode & ~stat.S_ISVTX)

    def _fetch_message(self, name: str, size: int) -> None:
        """The writer reads every snapshot's manifest, and must not wait for the network then."""
        fetched = max(0, size - _USUAL_MESSAGE_BYTES)
        self._fetch_range(name, fetched, size)
        self._fetch_range(name, 0, min(_HEADER_BYTES, fetched))
        if (start := _start_of_message(self._folder / name)) < fetched:
            require_room(self._folder, fetched - start, f"{self._url}/{name}")
            self._fetch_range(name, start, fetched)

    def _fetch_range(self, name: str, start: int, end: int) -> None:
        with open(self._folder / name, "r+b") as file:
            for offset, data in self._store.read_pieces(f"{self._url}/{name}", start, end):
                file.seek(offset)
                file.write(data)
            file.flush()
            os.fsync(file.fileno())  # What a power cut has spoiled would count as a change.


def _may_be_stub(name: str) -> bool:
    large = "snapshots/", "replaced/", "failures/", "rewound.tbs"
    return name.startswith(large) and name[-5:] != ".info"


def _start_of_message(file: Path) -> int:
    with open(file, "rb") as opened:
        end = opened.seek(max(0, file.stat().st_size - TRAILER_BYTES))
        length = int.from_bytes(opened.read(8), "little")
    return end - length if length <= min(end, _MOST_MESSAGE_BYTES) else end
