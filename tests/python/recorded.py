"""Runs scripts plainly and under `record`, in forks of a process that has imported the framework.

It does what the command does before it starts Python. The command itself has tests of its own.
"""

import atexit
import contextlib
import json
import multiprocessing
import os
import runpy
import secrets
import signal
import sys
import textwrap
import threading
import time
from pathlib import Path
from typing import NamedTuple

import trainback

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch", "torch._dynamo", "trainback._run", "recorded"])

# Each script begins with this. `tick()` marks a step, and kills the process at the chosen one.
PRELUDE = """\
import copy, hashlib, itertools, os, random, sys, time
import numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from recorded import tick, show
torch.set_num_threads(1)
"""
SEEDS = "torch.manual_seed(1); np.random.seed(2); random.seed(3)\n"
_ticks = 0


def tick():
    global _ticks
    _ticks += 1
    print("tick", flush=True)
    if str(_ticks) == os.environ.get("KILL_AT"):
        _wait_for_writer()
        os.kill(os.getpid(), signal.SIGKILL)


def _wait_for_writer():
    """Until no other thread runs or waits for the disk. Else a busy machine decides which snapshot
    is the newest at a kill."""
    own, quiet, deadline = str(threading.get_native_id()), 0, time.monotonic() + 5
    while quiet < 3 and time.monotonic() < deadline:
        time.sleep(0.001)
        others = (it for it in Path("/proc/self/task").iterdir() if it.name != own)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            states = {(it / "stat").read_text().rpartition(") ")[2][0] for it in others}
            quiet = 0 if states & {"R", "D"} else quiet + 1


def show(*values):
    """Prints the bits of models, arrays and plain values."""
    import hashlib

    def text(it):
        if hasattr(it, "state_dict"):
            return text(it.state_dict())
        if isinstance(it, dict):
            return [(key, text(value)) for key, value in it.items()]
        if isinstance(it, list | tuple):
            return [*map(text, it)]
        if hasattr(it, "shape"):
            array = it.detach().numpy() if hasattr(it, "detach") else it
            return hashlib.md5(array.tobytes()).hexdigest()
        return it

    print("result", hashlib.md5(repr(text(values)).encode()).hexdigest(), flush=True)


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def result(self):
        assert self.code == 0, self.err
        lines = [it for it in self.out.splitlines() if it.startswith("result ")]
        assert lines
        return lines[-1]

    @property
    def ticks(self):
        return self.out.splitlines().count("tick")


def write(folder, text, seeded=True, name="train.py"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(PRELUDE + SEEDS * seeded + textwrap.dedent(text))


def _start(folder, arguments, variables, options):
    os.chdir(folder)
    os.environ.update(variables)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f".{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    multiprocessing.set_start_method("fork", force=True)
    sys.path.insert(0, str(folder))
    try:
        if options is None:
            sys.argv = ["train.py", *arguments]
            runpy.run_path("train.py", run_name="__main__")
        else:
            from trainback._record import launcher

            os.environ["TRAINBACK_RECORD"] = json.dumps(options)
            sys.argv = ["-m", "train.py", *arguments]
            launcher.main()
    finally:
        atexit._run_exitfuncs()


def _run(folder, arguments, variables, options):
    variables = {name: str(it) for name, it in variables.items()}
    process = _forks.Process(target=_start, args=(folder, arguments, variables, options))
    process.start()
    process.join(300)
    assert process.exitcode is not None
    return Done(process.exitcode, (folder / ".out").read_text(), (folder / ".err").read_text())


def plain(folder, *arguments, **variables):
    return _run(folder, arguments, variables, None)


def record(folder, *arguments, out="run", every=3, loop=None, **variables):
    options = {"folder": str(folder / out), "entropy": secrets.token_hex(16), "every": every}
    if (folder / out / "snapshots").exists():
        run = trainback.open(folder / out)
        options["entropy"] = run.environment["record"]
        options["route"] = bytes(run.tensors().get("@record/route", b"")).decode()
    return _run(folder, arguments, variables, options | {"loop": loop})


def expect_exact(folder, text, kills=(5, 8, 11, 9), files=(), **options):
    """Under `record` the script ends as it does plainly, also if it is killed again and again.

    Each of `kills` counts the ticks of one start.
    """
    for name in ("plain", "whole", "killed"):
        write(folder / name, text)
    expected, whole = plain(folder / "plain"), record(folder / "whole", **options)
    assert (whole.result, whole.out) == (expected.result, expected.out), whole.err
    assert "will stop" not in whole.err
    ticks = 0
    for kill in kills:
        done = record(folder / "killed", KILL_AT=kill, **options)
        assert done.code == -signal.SIGKILL, done.err
        ticks += done.ticks
    last = record(folder / "killed", **options)
    assert last.result == expected.result, last.err
    assert "goes on from step" in last.err and last.ticks < expected.ticks
    for name in files:
        assert (folder / "killed" / name).read_bytes() == (folder / "plain" / name).read_bytes()
    runs = [trainback.open(folder / it / "run") for it in ("whole", "killed")]
    hashes = [
        [(it.step, it.loss, it.data, it.rng, it.update) for it in run.journal()] for run in runs
    ]
    assert hashes[0] == hashes[1]
    return whole, last
