"""Where a run is: in a folder, or at a bucket's URL."""

import hashlib
import os
import re
import tempfile
from pathlib import Path, PosixPath

from trainback import _core

# With these, one URL may mean different stores.
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "STORAGE_EMULATOR_HOST")


class Url(PosixPath):
    """A Path that keeps the two slashes of s3://."""

    def __str__(self) -> str:
        return re.sub(":/+", "://", super().__str__(), count=1)

    def resolve(self, strict: bool = False) -> "Url":
        return self


def location(given: str | os.PathLike[str]) -> Path:
    """Absolute, so that the script may change its working folder."""
    path = Path(given)
    _core.refuse_url(path)
    return Url(path) if _core.is_bucket_url(path) else path.absolute()


def local_home(run: str | Path) -> Path:
    """The run's folder, or for a URL one that is made for what this machine keeps of it."""
    if not isinstance(run := location(run), Url):
        return run
    key = "\n".join([str(run), *(os.environ.get(it, "") for it in _ENDPOINTS)])
    name = re.sub(r"[^A-Za-z0-9]+", "-", str(run))[:100]
    home = _cache() / f"{name}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:8]}"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _core.Error(f"cannot create {home}: {error.strerror}; set TRAINBACK_CACHE") from None
    return home


def _cache() -> Path:
    if chosen := os.environ.get("TRAINBACK_CACHE"):
        return Path(chosen).absolute()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trainback")
    nearest = next(it for it in (usual, *usual.parents) if os.path.exists(it))
    if usual.is_absolute() and os.access(nearest, os.W_OK):
        return usual
    (shared := Path(tempfile.gettempdir(), f"trainback-{os.getuid()}")).mkdir(0o700, exist_ok=True)
    if shared.lstat().st_uid != os.getuid():
        raise _core.Error(f"{shared} is another user's; name a folder in TRAINBACK_CACHE")
    return shared
