"""The folder in which a run of a bucket is written, from its making to its removal."""

import contextlib
import fcntl
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from trainback._base.locations import local_home
from trainback._base.messages import note
from trainback._buckets import layout
from trainback._buckets.claim import Claim
from trainback._buckets.fetch import Fetcher, list_run
from trainback._buckets.mirror import Mirror
from trainback._buckets.snapshots import is_newest_unsent
from trainback._buckets.store import BucketError, Missing, Store, interrupted, patience
from trainback._buckets.uploader import Uploader
from trainback._core import Error

_LAST_UPLOAD_SECONDS = 600
_SECONDS_AFTER_CRASH = 20
_ABANDONED_SECONDS = 24 * 3600


def _try_lock(file: IO[str]) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


@contextlib.contextmanager
def _turn_in(home: Path) -> Iterator[None]:
    """One process at a time makes working copies of a URL, or uploads those left behind."""
    with open(home / "turn.lock", "w") as file:
        while _try_lock(file) is False:
            if interrupted.wait(0.05):
                raise Error(f"the wait for an upload from {home} was interrupted")
        yield


def _has_snapshots(run: Path) -> bool:
    return any(layout.step_of_manifest(it) is not None for it in layout.files_in(run))


def upload_leftovers(store: Store, url: str) -> None:
    with _turn_in(home := local_home(url)):
        for folder in home.glob("copy-*"):
            _upload_if_left(store, url, folder)


def _upload_if_left(store: Store, url: str, folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError), open(folder / "owner.lock", "a") as owner:
        is_free = _try_lock(owner)
        # A home folder may be shared with machines that its locks do not reach.
        is_local = folder.name.rpartition("-")[0] == f"copy-{socket.gethostname()}"
        written = max(it.stat().st_mtime for it in (folder, *folder.glob("run/*")))
        is_old = time.time() - written > _ABANDONED_SECONDS
        if is_free is False or not ((is_free and is_local) or is_old):
            return
        if (folder / "used").exists() and _has_snapshots(folder / "run"):
            try:
                if not _upload_rest(store, url, folder) and _has_unsent(folder):
                    kept = folder.rename(folder.with_name(f"unsent-{folder.name}"))
                    note(
                        f"{url} has gone on elsewhere or has been removed, so the end of an "
                        f"earlier start cannot be uploaded. It stays in {kept / 'run'}"
                    )
                    return
            except BucketError:
                raise
            except (Error, ValueError) as error:
                note(f"{folder} is left from an earlier start, and cannot be uploaded: {error}")
                return
        shutil.rmtree(folder)


def _has_unsent(folder: Path) -> bool:
    """Whether a snapshot or a failure is there that the bucket has never had."""
    run, failure = folder / "run", "failure.info"
    is_failure_new = (run / failure).exists() and not (folder / "sent" / failure).exists()
    return is_failure_new or is_newest_unsent(run)


def _upload_rest(store: Store, url: str, folder: Path) -> bool:
    """Returns False if the run has gone on elsewhere, or has been removed."""
    if not Claim(store, url, folder).is_possible(listing := list_run(store, url)):
        return False
    shutil.rmtree(folder / "sent", ignore_errors=True)
    (folder / "sent").mkdir()
    Fetcher(store, url, folder / "sent").fetch_run(listing)
    mirror = Mirror(store, url, folder)
    if mirror.round(is_last=True):
        while mirror.round(is_last=True):
            continue
        note(f"uploaded what the last start on this machine had yet to send to {url}")
    return True


class WorkingCopy:
    def __init__(self, store: Store, url: str) -> None:
        _refuse_local_namesake(url)
        self._url, self._home = url, local_home(url)
        self._patience = patience(_LAST_UPLOAD_SECONDS)
        upload_leftovers(store, url)
        self._folder = self._home / f"copy-{socket.gethostname()}-{secrets.token_hex(4)}"
        self.run = self._folder / "run"
        self._locks = contextlib.ExitStack()
        with _turn_in(self._home):
            self._folder.mkdir()
            self._lock(self._folder / "owner.lock")
        self._mirror: Mirror | None = None
        self._uploader: Uploader | None = None
        self._has_failed = False
        try:
            self._fetch(store)
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        self.fill = Fetcher(store, url, self.run).fill

    def _lock(self, path: Path) -> bool:
        return _try_lock(self._locks.enter_context(path.open("w"))) is not False

    def _fetch(self, store: Store) -> None:
        sent = self._folder / "sent"
        for tries_left in (2, 1, 0):
            shutil.rmtree(sent, ignore_errors=True)
            sent.mkdir()
            try:
                Fetcher(store, self._url, sent).fetch_run(listing := list_run(store, self._url))
                break
            except Missing:
                if not tries_left:
                    raise self._rival() from None
        Claim.prepare(self._folder, listing)
        self.run.mkdir()
        for name in layout.files_in(sent):
            (self.run / name).parent.mkdir(parents=True, exist_ok=True)
            # The journal alone is changed in place.
            (shutil.copyfile if name == layout.JOURNAL else os.link)(sent / name, self.run / name)

    def _rival(self) -> Error:
        return Error(f"another process is recording to {self._url}; wait for it, or stop it")

    def lock(self) -> None:
        if self._uploader:
            return
        if not self._lock(self._home / "writer.lock"):
            raise self._rival()
        (self._folder / "used").touch()
        # The mirror retries whole rounds, since after an outage it has newer things to upload.
        self._mirror = Mirror(Store(retry_seconds=0), self._url, self._folder)
        self._uploader = Uploader(self._mirror, self._url, self._folder)

    def upload(self) -> None:
        if self._uploader:
            self._has_failed = True
            self._uploader.finish(self._patience)
            self._has_failed = False

    def close(self) -> None:
        """The folder stays if it has snapshots that the bucket may lack."""
        if not self._has_failed and not (self._folder / "stopped").exists():
            try:
                self.upload()
            except Error as error:
                note(str(error))
        else:
            self._has_failed = True
        if self._uploader:
            self._uploader.stop()
        if not (self._has_failed and _has_snapshots(self.run)):
            shutil.rmtree(self._folder, ignore_errors=True)
        self._locks.close()

    def abandon(self) -> None:
        """The writer has died. What has killed it is uploaded, since nobody else may know."""
        if self._mirror is None:
            self.close()
        elif self._mirror.has_unsent_failure():
            with _turn_in(self._home):
                self._patience = min(self._patience, _SECONDS_AFTER_CRASH)
                self.close()


def _refuse_local_namesake(url: str) -> None:
    """Release 0.1.0 took a URL for the name of a local folder."""
    if os.path.exists(f"{url}/run.info"):
        raise Error(
            f"{os.path.abspath(url)} holds a run, and {url} now names a bucket. Copy that folder's "
            "files to the bucket if you like, and move it away"
        )
