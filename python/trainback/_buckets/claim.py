"""Finds out two writers of one URL.

A writer puts a numbered claim under writers/ before its first change, and looks for a later one
before each further change. No claim has to expire, so a machine that is lost holds up nobody.
"""

import hashlib
import json
import secrets
import time
from pathlib import Path

from trainback._buckets.fetch import list_run
from trainback._buckets.store import Listed, Store
from trainback._core import Error

_TRUSTED_SECONDS = 1.0


class Stop(Error):
    """The mirror must not go on."""


def _fingerprint(listing: dict[str, Listed]) -> str:
    """Anyone may pin a snapshot at any time."""
    files = sorted((name, *facts) for name, facts in listing.items() if not name.endswith(".pin"))
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def _claims(listing: dict[str, Listed]) -> list[str]:
    names = (it.removeprefix("writers/") for it in listing if it.startswith("writers/"))
    return sorted(names, key=lambda it: (_number(it), it))


def _number(claim: str) -> int:
    return int(claim.partition("-")[0])


class Claim:
    """That of one working copy, whose folder keeps it for whoever uploads what is left there."""

    def __init__(self, store: Store, url: str, folder: Path) -> None:
        self._store, self._url, self._folder = store, url, folder
        self._name, self._found = json.loads((folder / "claim.json").read_text())
        self.is_made = False
        self._checked = -_TRUSTED_SECONDS

    @staticmethod
    def prepare(folder: Path, listing: dict[str, Listed]) -> None:
        """`listing` is the bucket as the working copy has found it."""
        number = max(map(_number, _claims(listing)), default=0) + 1
        name = f"{number:06}-{secrets.token_hex(8)}"
        (folder / "claim.json").write_text(json.dumps([name, _fingerprint(listing)]))

    def is_possible(self, listing: dict[str, Listed]) -> bool:
        """Whether the bucket holds nothing that another has written since."""
        if _claims(listing)[-1:] == [self._name]:
            return True
        # A run that the user has removed must not come back.
        return not (self._folder / "claimed").exists() and _fingerprint(listing) == self._found

    def check(self, *, now: bool = False) -> None:
        """Makes the claim, or sees that it still holds. Raises Stop if it does not."""
        if not now and time.monotonic() - self._checked < _TRUSTED_SECONDS:
            return
        start = time.monotonic()
        if not self.is_made:
            self._make()
        elif self._listed()[-1:] != [self._name]:
            raise Stop(
                f"another process has begun to record to {self._url}, or the run has been removed "
                "from there, so this one stops"
            )
        self._checked = start

    def _listed(self) -> list[str]:
        return _claims(list_run(self._store, self._url, "writers"))

    def _make(self) -> None:
        rival = Stop(f"another process is recording to {self._url}; wait for it, or stop it")
        if not self.is_possible(list_run(self._store, self._url)):
            raise rival
        (empty := self._folder / "empty").touch()
        self._store.put(empty, own := f"{self._url}/writers/{self._name}")
        others = [it for it in self._listed() if it != self._name]
        if any(_number(it) >= _number(self._name) for it in others):
            self._store.remove(own)
            raise rival
        (self._folder / "claimed").touch()
        for earlier in others:
            self._store.remove(f"{self._url}/writers/{earlier}")
        self._store.abort_uploads(f"{self._url}/snapshots")
        self.is_made = True
