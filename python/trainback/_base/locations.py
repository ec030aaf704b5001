"""Where a run is: in a folder, or at a bucket's URL."""

import hashlib
import os
import re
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
    home = _core.cache_folder() / f"{name}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:8]}"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _core.Error(f"cannot create {home}: {error.strerror}; set TRAINBACK_CACHE") from None
    return home
