"""What trainback costs at ten times the usual size, through `Run` and under `trainback record`.

    python bench/growth.py [tensors|siblings|samples|journal|memory]...

Each figure comes from a new process. Times leave out the imports and the building of the model.
"""

import contextlib
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import trainback

JOB = Path(__file__).absolute().parent / "unchanged" / "growing.py"
WAYS = ("run", "record")
MB = 10**6
SAMPLES, STEPS, STATE_MB = 10**7, 10**6, 2048

# Prints a command's time and peak memory. A child inherits its parent's peak, so this one is small.
MEASURE = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print([time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024])
"""
LONG_RUN = """
import sys, trainback
run = trainback.Run("run", every=100_000)
counts = {"steps": 0}
run.track(counts=counts)
for number in run.steps(range(int(sys.argv[1]))):
    counts["steps"] += 1
    run.log(loss=1 / (number + 1), rate=1e-3, accuracy=number % 100 / 100)
"""
READ = f"""
import trainback
journal = trainback.open("run").journal()
assert len(journal.losses) == len(journal.metric("accuracy")) == {STEPS}
assert sum(it.metrics["rate"] == 1e-3 for it in journal) == {STEPS}
"""


class Mark(NamedTuple):
    name: str
    seconds: float  # Since the model was built.
    cpu_seconds: float
    peak: int


def job(way: str, *arguments: object, every: int = 10**9, **variables: object) -> list[Mark]:
    """Without LAST, the job ends at its first batch. With it, SIGTERM comes in that step."""
    words = [sys.executable, str(JOB), *map(str, arguments)]
    if way == "record":
        words = ["trainback", "record", "--out", "run", "--every", str(every), "--", *words]
    variables |= {"WAY": "plain" if way == "record" else way, "EVERY": every}
    environment = os.environ | {name: str(it) for name, it in variables.items()}
    done = subprocess.run(
        words, env=environment, capture_output=True, text=True, start_new_session=True
    )
    marks = [it.split()[1:] for it in done.stdout.splitlines() if it.startswith("mark ")]
    assert len(marks) > 1 and done.returncode in (-9, -15, 143), done.stderr
    start, used = map(float, marks[0][1:3])
    return [Mark(it[0], float(it[1]) - start, float(it[2]) - used, int(it[3])) for it in marks]


def start_anew() -> None:
    shutil.rmtree("run", ignore_errors=True)


def judged(text: str, met: bool) -> bool:
    print(f"{text} ({'met' if met else 'MISSED'})", flush=True)
    return met


def tensors(shape: str = "in blocks", flat: str = "") -> Iterator[bool]:
    """The times are the processor's, which other work disturbs less. No side waits for a disk.
    Each is the best of three, and the sides take turns."""

    def run(way: str, count: int, **variables: object) -> list[Mark]:
        os.makedirs(
            folder := f"{'peer' if way in ('save', 'load') else way}-{count}", exist_ok=True
        )
        with contextlib.chdir(folder):
            return job(way, "tensors", count, FLAT=flat, **variables)

    ours = list(itertools.product(WAYS, (2_500, 10_000)))
    for side in (("save", 10_000), *ours):
        run(*side, LAST=0)
    best: dict[tuple[str, int], float] = {}
    for side in 3 * (("load", 10_000), *ours):
        best[side] = min(run(*side)[1].cpu_seconds, best.get(side, math.inf))
    peer = best["load", 10_000]
    for way in WAYS:
        resumes = best[way, 2_500], best[way, 10_000]
        growth = resumes[1] / resumes[0]
        yield judged(
            f"{way}, 10,000 tensors {shape}: a resume takes {resumes[1]:.2f} s, and torch.load "
            f"with load_state_dict {peer:.2f} s. That is {growth:.1f} times that of 2,500 tensors",
            resumes[1] <= peer and growth <= 5,
        )


def siblings() -> Iterator[bool]:
    return tensors("in one list", flat="1")


def samples() -> Iterator[bool]:
    for shuffles, workers in ((0, 0), (1, 0), (1, 2)):
        arguments = "samples", SAMPLES, shuffles, workers
        alone = job("plain", *arguments)[1]
        for way in WAYS:
            start_anew()
            first = job(way, *arguments, LAST=0, JUMP=SAMPLES * 9 // 10)[1]
            resumed = job(way, *arguments)[1]
            costs = [(it.seconds - alone.seconds, it.peak - alone.peak) for it in (first, resumed)]
            texts = [f"{seconds:+.2f} s and {size / MB:+.0f} MB" for seconds, size in costs]
            yield judged(
                f"{way}, {'shuffled' if shuffles else 'in order'}, {workers} workers: beyond the "
                f"loader's {alone.seconds:.2f} s and {alone.peak / MB:.0f} MB, the first batch "
                f"takes {texts[0]}, and after a resume at 90% {texts[1]}",
                all(seconds <= 1 and size <= 200 * MB for seconds, size in costs),
            )


def measured(*words: object) -> tuple[float, int]:
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, words)])
    return tuple(json.loads(output))


def journal() -> Iterator[bool]:
    Path("train.py").write_text(LONG_RUN)
    script = sys.executable, "train.py"
    measured(*script, STEPS)
    uses = {
        "journal(), its arrays and each entry": (sys.executable, "-c", READ),
        "inspect": ("trainback", "inspect", "run"),
        "report": ("trainback", "report", "run", "-o", "report.html"),
        "replay": ("trainback", "replay", "run", "--from", STEPS - 10, "--", *script, STEPS),
        "a restart": (*script, STEPS + 10),
    }
    for name, words in uses.items():
        seconds, peak = measured(*words)
        text = f"a million steps, {name}: {seconds:.2f} s, {peak / MB:.0f} MB"
        yield judged(text, peak < 200 * MB)
    assert len(trainback.open("run").journal(STEPS)) == 10


def memory() -> Iterator[bool]:
    """The limit leaves room for the gradients, Adam's slots and a third of a state more."""
    alone = job("plain", "weights", STATE_MB, LAST=2)[-1].peak
    for way in WAYS:
        for limit in ({}, {"SPARE": STATE_MB * MB * 13 // 12}):
            start_anew()
            saving = job(way, "weights", STATE_MB, every=2, LAST=1, **limit)[-1].peak
            assert trainback.open("run").snapshots[-1] == 2
            restoring = job(way, "weights", STATE_MB, **limit)[1]
            most = alone + (0.1 if limit else 1.1) * STATE_MB * MB
            yield judged(
                f"{way}, a 2 GB state, {'short of memory' if limit else 'with memory to spare'}: "
                f"the peak is {saving / MB:.0f} MB with snapshots and {alone / MB:.0f} MB without. "
                f"A resume takes {restoring.seconds:.1f} s and {restoring.peak / MB:.0f} MB",
                saving <= most and restoring.peak <= alone + 0.1 * STATE_MB * MB,
            )


def main() -> None:
    parts: dict[str, Callable[[], Iterator[bool]]] = {
        it.__name__: it for it in (tensors, siblings, samples, journal, memory)
    }
    results: list[bool] = []
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            results += parts[name]()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
