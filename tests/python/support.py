"""What the tests of every framework share."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import trainback

EXAMPLES = Path(__file__).parents[2] / "examples"
TIMEOUT = 600
IS_THOROUGH = bool(os.environ.get("TRAINBACK_SLOW_TESTS"))
SLOW = pytest.mark.skipif(not IS_THOROUGH, reason="it is slow")
# A line for a script, after its imports.
NO_UNPICKLING = "import pickle; pickle.load = pickle.loads = pickle.Unpickler = None"


def script(folder, text, name="train.py"):
    """Writes a script, and returns the command that runs it."""
    (folder / name).write_text(textwrap.dedent(text))
    return [sys.executable, str(folder / name)]


def example(name, *arguments):
    return [sys.executable, str(EXAMPLES / name), *map(str, arguments)]


def execute(command, variables=None, **options):
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    words = list(map(str, command))
    return subprocess.run(
        words, capture_output=True, text=True, env=environment, timeout=TIMEOUT, **options
    )


def succeed(command, variables=None):
    done = execute(command, variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(name, *arguments, variables=None):
    """Runs `trainback NAME --json ...`, and returns its exit code and its result."""
    done = execute(["trainback", name, "--json", *arguments], variables)
    print(done.stderr)
    return done.returncode, json.loads(done.stdout)


def bits(arrays):
    return [(array.dtype, array.shape, array.tobytes()) for array in map(np.asarray, arrays)]


def files_in(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def expect_stop(words, folder, variables=None):
    before = files_in(folder)
    done = execute(words, variables)
    assert done.returncode == 1
    assert files_in(folder) == before
    message = done.stderr.splitlines()[-1]
    assert message.startswith("trainback.Error: ") and "TRAINBACK_ON_CHANGE=accept" in message
    return message


def cut_back(folder, step, to):
    """A copy of a run, as if it had been killed just after its snapshot of that step."""
    shutil.copytree(folder, to)
    for snapshot in (to / "snapshots").iterdir():
        if int(snapshot.name.partition(".")[0]) > step:
            snapshot.unlink()
    return to


def expect_exact_resumes(folder, train, steps=None, **options):
    """`train(run)` makes everything anew, trains, and returns what should not depend on a stop."""

    def result_in(where):
        with trainback.Run(where, every=1, **options) as run:
            result = train(run)
        recorded = trainback.open(where)
        hashes = [(it.step, it.loss, it.data, it.rng, it.update) for it in recorded.journal()]
        return result, hashes, recorded.digest()

    unbroken = result_in(folder / "unbroken")
    saved = trainback.open(folder / "unbroken").snapshots
    assert len(saved) > 3
    for step in saved if steps is None else {it if it >= 0 else saved[it] for it in steps}:
        assert step in saved
        assert result_in(cut_back(folder / "unbroken", step, folder / f"at{step}")) == unbroken, (
            step
        )
    return unbroken[0]


def steps_done(folder):
    try:
        return max((it.step + 1 for it in trainback.open(folder).journal()), default=0)
    except trainback.Error:
        return 0


@contextlib.contextmanager
def started(words, **options):
    process = subprocess.Popen(list(map(str, words)), start_new_session=True, text=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_for_step(process, folder, step):
    deadline = time.monotonic() + TIMEOUT
    while steps_done(folder) < step:
        assert process.poll() is None or steps_done(folder) >= step
        assert time.monotonic() < deadline
        time.sleep(0.002)


def expect_same_weights_after_kills(folder, command_for, kills=2):
    """`command_for(run)` names an example, which prints a hash of its weights last."""
    unbroken = succeed(command_for(folder / "unbroken")).splitlines()[-1]
    assert unbroken.startswith("weights ")
    total = steps_done(folder / "unbroken")
    moments = sorted(random.SystemRandom().sample(range(2, total * 3 // 4), kills))
    print("killing after steps", moments)
    for step in moments:
        with started(command_for(folder / "killed"), stdout=subprocess.DEVNULL) as process:
            wait_for_step(process, folder / "killed", step)
    assert succeed(command_for(folder / "killed")).splitlines()[-1] == unbroken
    assert (
        trainback.open(folder / "killed").digest() == trainback.open(folder / "unbroken").digest()
    )
