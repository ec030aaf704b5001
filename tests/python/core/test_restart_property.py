"""Generated loops, killed at random steps: a restart is exact, or stops on hidden state."""

import os
import random
import runpy
import signal
import sys
import textwrap
import time
import traceback

import pytest

import trainback

STOPPED = 3
EPOCHS, BATCHES = 4, 6

# Each kind: what comes before the loop, in a step, and after an epoch. A step reads `gain` and `x`.
HARMLESS = {
    "a running sum": ("total = 0.0", "total += loss", "print(total); total = 0.0"),
    "a timer": ("start = time.time()", "print(time.time() - start); start = time.time()", ""),
    "a history": ("history = []", "history.append(loss)", ""),
    "a progress count": ("done = 0", "done += 1\nif done % 4 == 0: print(done)", ""),
    "the lowest loss": ("low = 1e9", "if loss < low: low = loss", "print(low)"),
    "a tracked rate": ("", "gain *= state['rate']", "state['rate'] *= 0.5"),
    "a tracked generator": (
        "rng = np.random.default_rng(2); run.track(rng=rng)",
        "gain *= rng.random()",
        "",
    ),
    "global draws": ("", "gain *= random.random() + np.random.random()", "np.random.random()"),
    "the step": ("", "gain /= 1 + run.step % 5", ""),
    "the count of enumerate": ("", "gain *= i % 4 == 3", ""),
}
HIDDEN = {
    "a decay": ("decay = 1.0", "gain *= decay; decay *= 0.9", ""),
    "a decay by the epoch": ("drop = 1.0", "gain *= drop", "drop *= 0.5"),
    "a momentum": ("speed = np.zeros(1)", "speed += x; gain *= speed[0]", ""),
    "a generator": ("own = np.random.default_rng(3)", "gain *= own.random()", ""),
    "a slow counter": ("n = 0", "n += 1\nif n % 7 == 0: state['w'] *= 0.5", ""),
    "an attribute": ("box = Box(); box.n = 1", "box.n += 1; gain /= box.n", ""),
    "a closure": ("tick = ticker()", "gain /= tick()", ""),
    "a schedule": ("rates = (0.9**k for k in range(999))", "gain *= next(rates)", ""),
    "an iterator": ("extra = itertools.cycle([1, 2, 3, 4, 5, 6, 7])", "gain *= next(extra)", ""),
    "a best score": (
        "best = -1.0",
        "",
        "score = float(state['w'][0] % 1)\nif score > best: best = score; state['w'] += np.ones(2)",
    ),
}
DATA = {
    "a list": "[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]",
    "an array": "np.arange(1.0, 7.0)",
    "a shuffling iterable": "Shuffled()",
}
TEMPLATE = """\
import itertools, random, time
import numpy as np
import trainback

class Box: pass
class Shuffled:
    def __iter__(self):
        return iter(np.random.permutation(6) + 1.0)
def ticker():
    count = 0
    def tick():
        nonlocal count
        count += 1
        return count
    return tick

{opening}
{body}
{closing}
"""
BODY = """\
trainback.seed(1)
state, data = {{"w": np.ones(2), "plain": 1.0, "rate": 1.0}}, {data}
run = trainback.Run(FOLDER, every={every})
run.track(state=state)
{before}
for epoch in {epochs}:
    for i, x in enumerate(run.steps(data)):
        AT_STEP(run.step)
        gain, loss = 0.01, float(state["w"].sum() + state["plain"])
        run.log(loss=loss)
{step}
        state[{target!r}] += gain * x
{after}
RESULT.append(state["w"].tobytes().hex() + state["plain"].hex())
run.close()
"""


def generate(choose, hidden):
    parts = [HARMLESS[it] for it in choose.sample(sorted(HARMLESS), 3)]
    parts += [HIDDEN[hidden]] if hidden else []
    before, step, after = ("\n".join(lines) for lines in zip(*parts, strict=True))
    body = BODY.format(
        data=DATA[choose.choice(sorted(DATA))],
        every=choose.choice([1, 2, 3, 5, 50]),
        epochs=choose.choice([f"range(run.epoch, {EPOCHS})", f"run.epochs({EPOCHS})"]),
        target=choose.choice(["w", "plain"]),  # The journal has no hash of a plain number.
        before=before,
        step=textwrap.indent(step, " " * 8),
        after=textwrap.indent(after, " " * 4),
    )
    if choose.random() < 0.5:
        return TEMPLATE.format(opening="", body=body, closing="")
    return TEMPLATE.format(
        opening="def main():", body=textwrap.indent(body, "    "), closing="main()"
    )


def run_in_child(path, folder, at=None, number=None):
    """Its exit code, and its result."""

    def at_step(step):
        if step == at:
            time.sleep(0.02)
            os.kill(os.getpid(), number)

    result = folder.with_suffix(".result")
    if (child := os.fork()) == 0:
        code, found = 1, []
        try:
            runpy.run_path(
                path, {"FOLDER": folder, "AT_STEP": at_step, "RESULT": found}, "__main__"
            )
            code = result.write_text(found[0]) * 0
        except SystemExit as ending:
            code = ending.code
        except BaseException as error:
            code = STOPPED if isinstance(error, trainback.Error) else 1
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code, result.read_text() if code == 0 else None


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAINBACK_PROPERTY_SEEDS", 60))))
def test_a_restart_is_exact_or_stops(tmp_path, seed):
    choose = random.Random(seed)
    hidden = sorted(HIDDEN)[seed // 2 % len(HIDDEN)] if seed % 2 else None
    (path := tmp_path / "train.py").write_text(generate(choose, hidden))
    print(path.read_text())
    unbroken = run_in_child(path, tmp_path / "unbroken")
    assert unbroken[0] == 0 or (hidden and unbroken[0] == STOPPED)

    for at in sorted(choose.sample(range(EPOCHS * BATCHES), 2)):
        number = choose.choice([signal.SIGKILL, signal.SIGTERM])
        print("signal", number, "at step", at)
        code, _ = run_in_child(path, tmp_path / "killed", at, number)
        assert code in (0, -signal.SIGKILL, 128 + signal.SIGTERM) or (hidden and code == STOPPED)
    restarted = run_in_child(path, tmp_path / "killed")
    assert restarted == unbroken or (hidden and restarted[0] == STOPPED)
