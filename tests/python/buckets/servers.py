"""Stores on loopback: SeaweedFS for S3, a relay in front of it, and an emulator of Google's."""

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.managers import BaseManager, NamespaceProxy
from pathlib import Path

import s3fs

HOST = "127.0.0.1"
KEY, SECRET = "madeupkey0123", "madeupsecret4567"
READER_KEY = "madeupreader"
SEAWEED = Path(__file__).parents[3] / ".cache/seaweedfs/bin"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Seaweed:
    def __init__(self, folder):
        weed = shutil.which("weed", path=f"{SEAWEED}:{os.environ['PATH']}")
        assert weed, "scripts/setup-seaweedfs installs SeaweedFS"
        users = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in {KEY: ["Admin"], READER_KEY: ["Read", "List"]}.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": users}))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self._folder, self.port = folder, ports["s3.port"]
        self._words = [
            *(weed, "server", "-s3", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-s3.config=users.json", "-dir=.", "-master.peers=none"),
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-volume.minFreeSpace=0", "-volume.preStopSeconds=0", "-volume.max=32"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        self.client = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=f"http://{HOST}:{self.port}",
            use_listings_cache=False,
        )
        self.start()

    def start(self):
        with open(self._folder / "log", "a") as log:
            environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
            self.process = subprocess.Popen(
                self._words, cwd=self._folder, env=environment, stdout=log, stderr=log
            )
        self._is_ready = False

    def wait_until_ready(self):
        """After its first write, it holds up the next until it is 15 seconds old."""
        self._is_ready = self._is_ready or wait_until(self._takes_writes)

    def _takes_writes(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()[-2000:]
        with contextlib.suppress(OSError):
            if is_listening(self.port):
                self.client.makedirs("runs", exist_ok=True)
                for name in ("first", "second"):
                    self.client.pipe_file(f"runs/{name}", bytes(1 << 16))
                return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


class Relay:
    """Counts what a server sends, and can hold up a request in the middle of its body."""

    def __init__(self, port):
        self._target, self._listener = (HOST, port), socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.fetched = 0
        self.puts = []  # The keys, as their uploads begin.
        self.hold = None  # The start of a request's first line.
        self.is_holding = False
        self.is_down = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            threading.Thread(target=self._answer, args=[server, client], daemon=True).start()
            room = None
            while (data := client.recv(1 << 16)) and not self.is_down:
                if data.startswith(b"PUT /"):
                    self.puts.append(data.split()[1][1:].decode())
                if self.hold and data.startswith(self.hold.encode()):
                    room = 1 << 17
                if room is not None and (room := room - len(data)) < 0:
                    self.is_holding = True
                else:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _answer(self, server, client):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                self.fetched += len(data)
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


class _Relays(BaseManager):
    pass


_Relays.register("Relay", Relay, NamespaceProxy)


@contextlib.contextmanager
def relay_to(port):
    """In a process of its own, since a test's reads hold the GIL."""
    with _Relays(ctx=multiprocessing.get_context("fork")) as relays:
        yield relays.Relay(port)


@contextlib.contextmanager
def google_emulator():
    """Gives its address. It has the bucket `runs`."""
    (port,) = free_ports(1)
    words = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", HOST, "--port"]
    options = [str(port), "--in-memory", "--quiet", "--default-bucket", "runs"]
    with subprocess.Popen([*words, *options], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://{HOST}:{port}"
        finally:
            process.kill()
