"""A training script, and machines to run it on: each has an empty home and working folder."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import wait_until
from support import execute, script, started

import trainback

STEPS = 60
TRAINING = """
    import hashlib, os, signal, sys
    import numpy as np

    def at(name, step):
        return str(step) in os.environ.get(name, "").split()

    def learn(state, step):
        if at("PAUSE", step):
            print(step, flush=True)
            sys.stdin.readline()
        if at("CRASH", step):
            signal.raise_signal(signal.SIGSEGV)
        if at("RAISE", step):
            raise ValueError("a bad sample")
        rate = np.float32(os.environ.get("RATE", 1))
        state["w"] += rate * np.random.rand(len(state["w"])).astype("f")
        return float(state["w"][0])

    np.random.seed(1)
    size = int(os.environ.get("SIZE", 100_000))
    state = {"w": np.zeros(size, "f"), "frozen": np.random.rand(2 * size).astype("f")}
"""
WITH_RUN = f"""{TRAINING}
    import trainback
    run = trainback.Run(sys.argv[1], every=10, keep=int(os.environ.get("KEEP", 100)))
    run.track(state=state)
    for step in run.steps(range({STEPS})):
        run.log(loss=learn(state, step))
    print(hashlib.sha256(state["w"]).hexdigest())
"""


class Machine:
    def __init__(self, parent, text=WITH_RUN):
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        (home := self.folder / "home").mkdir()
        self.variables = {"HOME": str(home)}
        script(self.folder, text)

    def execute(self, *words, **variables):
        done = execute(words, self.variables | variables, cwd=self.folder)
        print(done.stderr)
        return done

    def train(self, run, **variables):
        return self.execute(sys.executable, "train.py", run, **variables)

    @contextlib.contextmanager
    def training(self, run, **variables):
        """Gives the process once it has reached its first PAUSE, and kills it in the end."""
        environment = os.environ | self.variables | {k: str(v) for k, v in variables.items()}
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": self.folder}
        with (
            open(self.folder / "log", "w") as log,
            started(
                [sys.executable, "train.py", run], env=environment, stderr=log, **options
            ) as it,
        ):
            assert it.stdout.readline(), self.log()
            yield it

    def log(self):
        return (self.folder / "log").read_text()

    def working_copies(self):
        return [*self.folder.glob("home/.cache/trainback/*/copy-*/run")]


def go_on(process):
    """Returns its next line: the next PAUSE, or the hash of its weights."""
    process.stdin.write("\n")
    process.stdin.flush()
    return process.stdout.readline()


def wait_for_snapshots(url, steps):
    wait_until(lambda: trainback.open(url).snapshots == steps)


def contents(run):
    """What two recordings of one training have in common."""
    opened = trainback.open(run)
    return opened.journal(), opened.digest()


@functools.cache
def unbroken(**variables):
    """What the script prints, and its run's contents, on a local disk."""
    with tempfile.TemporaryDirectory() as folder:
        done = Machine(folder).train(f"{folder}/run", **variables)
        assert done.returncode == 0
        return done.stdout, contents(f"{folder}/run")


def expect_exact_end(machine, url, step, **variables):
    done = machine.train(url, **variables)
    assert (done.stdout, contents(url)) == unbroken(**variables)
    assert f"goes on from step {step}" in done.stderr and done.returncode == 0
    assert machine.working_copies() == []
    return done
