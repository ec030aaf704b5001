"""Answers the requests of base/bucket.cc, on the socket that is this process's standard input."""

import contextlib
import logging
import os
import signal
import socket
import struct
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from trainback._buckets import working_copy
from trainback._buckets.reader import Reader
from trainback._buckets.store import Store, interrupted, normal_url, patience
from trainback._buckets.working_copy import WorkingCopy
from trainback._core import Error

_READING_SECONDS = 30
_LENGTH = struct.Struct("<Q")

Fields = Sequence[str | int | bytes] | None


class Server:
    """Each public method is a request, which takes a URL and texts."""

    def __init__(self) -> None:
        self._store = Store(patience(_READING_SECONDS))
        self._reader = Reader(self._store)
        self.copy: WorkingCopy | None = None

    def find(self, url: str) -> Fields:
        found = self._reader.find(url)
        return found and ["folder" if found.size is None else found.size]

    def list(self, url: str) -> Fields:
        return sorted(self._reader.list(url))

    def open(self, url: str) -> Fields:
        return [self._reader.open(url)]

    def read(self, url: str, start: str, count: str) -> Fields:
        return [self._reader.read(url, int(start), int(count))]

    def put(self, url: str, file: str) -> None:
        self._reader.forget(url)
        self._store.put(Path(file), url)

    def remove(self, url: str) -> None:
        self._reader.forget(url)
        self._store.remove(url)

    def upload_leftovers(self, url: str) -> None:
        working_copy.upload_leftovers(self._store, url)

    def open_copy(self, url: str) -> Fields:
        self.copy = WorkingCopy(self._store, url)
        return [str(self.copy.run)]

    def fill_stub(self, _: str, name: str, start: str, count: str) -> None:
        assert self.copy
        self.copy.fill(name, int(start), int(count))

    def lock_copy(self, _: str) -> None:
        assert self.copy
        self.copy.lock()

    def upload_copy(self, _: str) -> None:
        assert self.copy
        self.copy.upload()

    def close_copy(self, _: str) -> None:
        assert self.copy
        self.copy.close()
        self.copy = None


class _Session:
    def __init__(self, connection: socket.socket) -> None:
        self._stream = connection.makefile("rwb")
        self._server: Server | None = None
        self._ending = threading.Lock()

    def answer_all(self) -> None:
        with contextlib.suppress(OSError):
            while header := self._stream.read(_LENGTH.size):
                request = _unpacked(self._stream.read(_LENGTH.unpack(header)[0]))
                interrupted.clear()
                self._stream.write(_packed([_packed(self._answer(*request))]))
                self._stream.flush()

    def _answer(self, request: str, url: str, *arguments: str) -> Sequence[str | int | bytes]:
        try:
            self._server = self._server or Server()
            return ["", *(getattr(self._server, request)(normal_url(url), *arguments) or ())]
        except Error as error:
            return [str(error)]
        except Exception as error:
            return [f"cannot use {url}: {error}"]

    def watch(self, parent: int) -> None:
        """The socket does not close while a fork of the parent lives on."""
        while os.getppid() == parent:
            time.sleep(0.1)
        self.end()

    def end(self) -> NoReturn:
        with self._ending:
            try:
                if self._server and self._server.copy:
                    self._server.copy.abandon()
            finally:
                os._exit(0)


def _packed(fields: Sequence[str | int | bytes]) -> bytes:
    encoded = (it if isinstance(it, bytes) else os.fsencode(str(it)) for it in fields)
    return b"".join(part for it in encoded for part in (_LENGTH.pack(len(it)), it))


def _unpacked(data: bytes) -> list[str]:
    fields, at = [], 0
    while at < len(data):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        fields.append(os.fsdecode(data[start:at]))
    return fields


def serve() -> NoReturn:
    """The signals with which a job is stopped stay blocked, as the parent has left them."""
    os.closerange(3, 1 << 16)
    session = _Session(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.disable()  # The libraries' messages may quote credentials.
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    threading.Thread(target=session.watch, args=[os.getppid()], daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    session.answer_all()
    session.end()
