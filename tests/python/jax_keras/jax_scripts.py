"""Starts scripts in forks of a process that has imported JAX and Keras, and has no TensorFlow."""

import re
import signal
import textwrap

import warm

import trainback

PRELUDE = """\
import hashlib, os, signal, sys, time
import numpy as np
def tick():
    os.environ["TICKS"] = str(int(os.environ.get("TICKS", 0)) + 1)  # No snapshot holds this count.
    print("tick", flush=True)
    if os.environ["TICKS"] == os.environ.get("KILL_AT"):
        time.sleep(0.2)  # For the snapshot that is being written.
        os.kill(os.getpid(), signal.SIGKILL)
def show(arrays, *more):
    bits = b"".join(np.asarray(it).tobytes() for it in arrays)
    print("result", hashlib.md5(bits).hexdigest(), *more)
"""


def script(python, folder, text):
    folder.mkdir(exist_ok=True)
    return warm.Warm(python, folder, PRELUDE + textwrap.dedent(text))


def result_of(done):
    assert done.returncode == 0, done.stderr.decode()
    return re.findall(r"^result .*", done.stdout.decode(), re.MULTILINE)[-1]


def hashes_in(folder):
    run = trainback.open(folder / "run")
    return [(it.step, it.loss, it.data, it.rng, it.update) for it in run.journal()]


def expect_exact(python, folder, text, under_record, kills=(11,)):
    """The script ends as its plain run does, or as its unbroken Run, although it is killed."""
    whole, killed = script(python, folder / "whole", text), script(python, folder / "killed", text)
    expected = whole.execute(*whole.words) if under_record else whole.train(False)
    for kill in kills:
        assert killed.train(under_record, KILL_AT=kill).returncode == 128 + signal.SIGKILL
        assert "will stop" not in killed.err
    last = killed.train(under_record)
    assert result_of(last) == result_of(expected)
    assert re.search("goes on from step [1-9]", killed.err)
    assert last.stdout.count(b"tick") < expected.stdout.count(b"tick")
    assert under_record or hashes_in(folder / "whole") == hashes_in(folder / "killed")
    return killed
