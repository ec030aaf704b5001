"""Scripts that know nothing of trainback, and how they are put to the test."""

import signal
import textwrap

from warm import Warm

import trainback

# `tick()` marks a step, and kills the process at the chosen one.
PRELUDE = """\
import hashlib, os, signal, time
import numpy as np
import tensorflow as tf
X = np.random.default_rng(0).normal(size=(40, 6)).astype("float32")
Y = X.sum(1, keepdims=True)
def tick(_=None):
    print("tick", flush=True)
    os.environ["TICKS"] = ticks = str(int(os.environ.get("TICKS", 0)) + 1)
    if ticks == os.environ.get("KILL_AT"):
        time.sleep(0.3)  # For the last snapshot.
        os.kill(os.getpid(), signal.SIGKILL)
def show(*arrays):
    print(hashlib.md5(b"".join(np.asarray(it).tobytes() for it in arrays)).hexdigest())
"""


def whole_text(text):
    return PRELUDE + textwrap.dedent(text)


def line_of(text, part):
    return next(at for at, it in enumerate(whole_text(text).splitlines(), 1) if part in it)


def expect_exact(tf_python, folder, text, expected, kills=(5, 7), under_record=True):
    """It is killed at these ticks of one start each, and then ends on the last line of `expected`.
    Gives the script and the run."""
    script = Warm(tf_python, folder, whole_text(text))
    for kill in kills:
        code = script.train(under_record, KILL_AT=kill).returncode
        assert code == 128 + signal.SIGKILL and "will stop" not in script.err, script.err
    done = script.train(under_record)
    assert done.returncode == 0 and "goes on from step" in script.err, script.err
    printed = done.stdout.decode()
    assert printed.splitlines()[-1] == expected.splitlines()[-1]
    assert printed.count("tick") < expected.count("tick")
    return script, trainback.open(folder / "run")
