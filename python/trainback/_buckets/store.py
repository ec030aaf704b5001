"""The few calls that trainback makes of a bucket, through fsspec's s3fs and gcsfs."""

import contextlib
import errno
import functools
import math
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trainback._base.messages import note
from trainback._core import Error

T = TypeVar("T")

PIECE = 4 << 20  # The most that one request reads.
_PIECES_AT_ONCE = 16
_UPLOAD_PIECE = 16 << 20
_MOST_UPLOAD_PIECES = 9000  # S3 takes 10,000.
_ANSWER_SECONDS = 8
_SLOWEST_BYTES_PER_SECOND = 100_000
_REMINDER_SECONDS = 300
_SECRET_VARIABLE = re.compile(r"(AWS|FSSPEC|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD).*")
_SECRET_TEXT = re.compile(r"(?<=://)[^/\s]*@|(?<=\?)\S+|(?<=Bearer )\S+|\bA[KS]IA[A-Z0-9]{16}\b")

interrupted = threading.Event()  # Ctrl-C ends a wait for the bucket.


class BucketError(Error):
    """The same call may succeed later."""


class Refused(BucketError):
    """The store has answered no, or there are no credentials to ask it with."""


class Missing(Refused):
    pass


class Taken(Refused):
    """An object that was to be created is there already."""


class Listed(NamedTuple):
    size: int | None  # None for a folder.
    version: str = ""


def patience(default: float) -> float:
    """For how many seconds a bucket may fail while somebody waits for it."""
    given = os.environ.get("TRAINBACK_BUCKET_TIMEOUT") or str(default)
    with contextlib.suppress(ValueError):
        if (seconds := float(given)) >= 0:
            return seconds
    raise Error(f'TRAINBACK_BUCKET_TIMEOUT is "{given}", and takes a number of seconds')


def normal_url(given: str) -> str:
    scheme, _, path = given.partition(":")
    parts = [it for it in path.split("/") if it not in ("", ".")]
    if not parts or ".." in parts or not given.isprintable():
        raise Error(f"{given!r} is no URL of the form {scheme}://BUCKET/PATH")
    return f"{scheme}://{'/'.join(parts)}"


def require_room(folder: Path, size: int, url: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise Error(f"cannot fetch {url}: it has {size} bytes, and {folder} has room for {free}")


@functools.cache
def _client(scheme: str) -> Any:
    try:
        if scheme == "gs":
            # Its usage statistics and its gRPC client would ask other hosts than the store.
            os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")
            os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
            from gcsfs.core import GCSFileSystem

            # As Google's own clients do, send no credentials to an emulator.
            is_emulated = os.environ.get("STORAGE_EMULATOR_HOST", "") not in ("", "default")
            token = {"token": "anon"} if is_emulated else {}
            return GCSFileSystem(use_listings_cache=False, **token)
        from s3fs import S3FileSystem
    except ImportError as error:
        raise Error(
            f"{scheme}:// needs the bucket client: pip install 'trainback[{scheme}]' ({error})"
        ) from None
    # An outage is ours to retry and to report, so the client's own retries are few.
    os.environ.setdefault("AWS_MAX_ATTEMPTS", "2")
    client = S3FileSystem(use_listings_cache=False)
    client.retries = 2
    return client


def _cause_of(error: Exception) -> str:
    """One line, with nothing in it that could be a credential."""
    text = " ".join(str(error).split()) or type(error).__name__
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(name) and len(value) > 3:
            text = text.replace(value, "***")
    return "".join(filter(str.isprintable, _SECRET_TEXT.sub("***", text)))[:300].rstrip(".")


def _kind_of(error: Exception) -> type[BucketError]:
    answer = getattr(error.__cause__, "response", None)
    status = answer["ResponseMetadata"].get("HTTPStatusCode") if type(answer) is dict else None
    status = status or getattr(error, "code", None)
    if isinstance(error, FileNotFoundError):
        return Missing
    if isinstance(error, FileExistsError) or status in (412, 501):  # 501: it knows no conditions.
        return Taken
    is_refusal = (
        isinstance(error, PermissionError | ValueError)
        or status in (401, 403)
        or getattr(error, "errno", None) == errno.EINVAL
        or str(error).startswith("Forbidden")
        or re.search("Credential|Profile|Validation", type(error).__name__)
    )
    return Refused if is_refusal else BucketError


class Outage:
    """Tells the user that a bucket fails, seldom, and that it is back."""

    def __init__(self, consequence: str) -> None:
        self._consequence, self._told = consequence, -math.inf
        self.since: float | None = None

    def note_failure(self, error: Exception) -> None:
        now = time.monotonic()
        self.since = self.since or now
        if now - self._told > _REMINDER_SECONDS:
            self._told = now
            note(f"{error}; {self._consequence}")

    def note_success(self) -> None:
        if since := self.since:
            self.since, self._told = None, -math.inf
            note(f"the bucket works again, after {time.monotonic() - since:.0f} s")

    @property
    def pause(self) -> float:
        """Before the next try."""
        return min(0.2 + (time.monotonic() - (self.since or time.monotonic())) / 10, 5)


class Store:
    """A call that fails is tried again for `retry_seconds`. Any thread may call."""

    def __init__(self, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        self._outage = Outage(f"trying again for {retry_seconds:g} s")
        self._answer_seconds = 4 * _ANSWER_SECONDS  # The first call finds the credentials too.

    def _call(self, action: str, url: str, call: Callable[[Any, float], T], size: int = 0) -> T:
        """`call` takes the client and a timeout."""
        client, start = _client(url[:2]), time.monotonic()
        while True:
            timeout = self._answer_seconds + size / _SLOWEST_BYTES_PER_SECOND
            try:
                result = call(client, timeout)
                self._answer_seconds = max(_ANSWER_SECONDS, self._answer_seconds // 2)
                self._outage.note_success()
                return result
            except Exception as error:
                cause = _cause_of(error)
                if type(error).__name__ == "FSTimeoutError":
                    cause = f"no answer in {timeout:.0f} s"
                    self._answer_seconds = min(2 * self._answer_seconds, 16 * _ANSWER_SECONDS)
                failure = _kind_of(error)(f"cannot {action} {url}: {cause}")
            if isinstance(failure, Refused) or time.monotonic() - start >= self._retry_seconds:
                raise failure
            self._outage.note_failure(failure)
            if interrupted.wait(self._outage.pause):
                raise failure

    def list(self, folder: str) -> dict[str, Listed]:
        """Leaves out the names that no file can have, such as `..`."""
        try:
            found = self._call("list", folder, lambda it, wait: it.ls(folder, True, timeout=wait))
        except Missing:
            return {}
        prefix = folder.partition("://")[2] + "/"
        named = {it["name"][len(prefix) :]: it for it in found if it["name"].startswith(prefix)}
        return {
            name: _listed(facts)
            for name, facts in named.items()
            if name.isprintable() and re.fullmatch(r"(?!\.\.?$)[^/?#]{1,255}", name)
        }

    def find(self, url: str) -> Listed | None:
        try:
            return _listed(self._call("read", url, lambda it, wait: it.info(url, timeout=wait)))
        except Missing:
            return None

    def read(self, url: str, start: int, end: int) -> bytes:
        """Gives less only where the object ends."""
        data: bytes = self._call(
            "read",
            url,
            lambda it, wait: it.cat_file(url, start=start, end=end, timeout=wait),
            end - start,
        )
        if len(data) > end - start:
            raise Refused(f"cannot read {url}: the store does not serve ranges of bytes")
        return data

    def read_pieces(self, url: str, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        """Each with its offset, in order. Several are under way at once."""

        def read_all_of(at: int) -> tuple[int, bytes]:
            wanted = min(PIECE, end - at)
            if len(data := self.read(url, at, at + wanted)) < wanted:
                raise Missing(f"cannot read {url}: it has been replaced meanwhile")
            return at, data

        for first in range(start, end, batch := PIECE * _PIECES_AT_ONCE):
            if interrupted.is_set() and first > start:
                raise Error(f"the reading of {url} was interrupted")
            offsets = range(first, min(first + batch, end), PIECE)
            yield from in_parallel(read_all_of, offsets, _PIECES_AT_ONCE)

    def put(self, file: Path, url: str, *, only_new: bool = False) -> None:
        """The object appears whole or not at all."""
        size = file.stat().st_size
        piece = _UPLOAD_PIECE * (size // (_UPLOAD_PIECE * _MOST_UPLOAD_PIECES) + 1)
        options = {"chunksize": piece, "mode": "create" if only_new else "overwrite"}
        self._call(
            "write", url, lambda it, wait: it.put_file(file, url, timeout=wait, **options), size
        )

    def copy(self, source: str, url: str, size: int) -> None:
        self._call("write", url, lambda it, wait: it.cp_file(source, url, timeout=wait), size)

    def remove(self, url: str) -> None:
        with contextlib.suppress(Missing):
            self._call("remove", url, lambda it, wait: it.rm_file(url, timeout=wait))

    def abort_uploads(self, folder: str) -> None:
        """S3 keeps, and bills, the pieces of an upload whose writer was killed."""
        bucket, _, key = folder.partition("://")[2].partition("/")

        def abort(client: Any, wait: float) -> None:
            call = functools.partial(client.call_s3, Bucket=bucket, timeout=wait)
            for it in call("list_multipart_uploads", Prefix=f"{key}/").get("Uploads", []):
                if it["Key"].startswith(f"{key}/"):
                    call("abort_multipart_upload", Key=it["Key"], UploadId=it["UploadId"])

        with contextlib.suppress(BucketError):  # It takes permissions that a writer need not have.
            if folder.startswith("s3:"):
                self._call("list", folder, abort)


def _listed(facts: dict[str, Any]) -> Listed:
    if facts["type"] == "directory":
        return Listed(None)
    return Listed(max(int(facts["size"]), 0), str(facts.get("ETag") or facts.get("generation")))


def in_parallel(call: Callable[[Any], T], items: Iterable[Any], threads: int) -> list[T]:
    if len(items := list(items)) <= 1:
        return [*map(call, items)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(call, items)]
