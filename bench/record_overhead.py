"""What `trainback record` adds to an unchanged script, with the default cadence.

    python bench/record_overhead.py mlp|cnn|gpt [--data list|generator|loader] [--seconds S]
    python bench/record_overhead.py cnn --framework tensorflow [--data function|session]
    python bench/record_overhead.py cnn --framework jax [--data function|nnx]
    python bench/record_overhead.py preparation|resting

A plain and a recorded process take turns of a few steps, and the shares are worked out as in
recording_overhead.py. `preparation` compares the processor time of plain Python that prepares text,
as the median of several pairs. `resting` compares a snapshot's cost with and without 512 MB of
variables, half of which the loop has filled once. On a busy machine, `--processor-time` compares
all the processor time that one pair uses for its steps.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from recording_overhead import TURN

import trainback

SCRIPTS = Path(__file__).parent / "unchanged"
TARGETS = {"mlp": 0.15, "cnn": 0.03, "gpt": 0.03, "preparation": 0.10}
WARM_TURNS = 12
PAIRS = 5  # Two processes of one script differ by a few percent, so the median pair counts.
# How often malloc hands memory back differs from process to process, and moves the cnn's plain step
# by a third.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
RESTING_MEGABYTES = 512
RESTING_TARGET_SECONDS = 0.010  # Hashing them takes several times as long.

Process = subprocess.Popen[str]


def recorded(folder: Path, *options: str) -> list[str]:
    return ["trainback", "record", "--out", str(folder), *options, "--"]


@contextlib.contextmanager
def stepping(prefix: list[str], *arguments: object, script: str = "steps") -> Iterator[Process]:
    words = [*prefix, sys.executable, str(SCRIPTS / f"{script}.py"), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, text=True, env=os.environ | STEADY_HEAP, **pipes) as process:  # type: ignore[call-overload]
        process.stdout.readline()
        for _ in range(WARM_TURNS - 1):
            turn(process)
        yield process


def turn(process: Process) -> tuple[float, float]:
    """The seconds of its next turn, and those of the writer so far."""
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    seconds, beside = map(float, process.stdout.readline().split())
    return seconds, beside


def verdict(text: str, value: float, target: float, shown: str) -> bool:
    print(f"{text} (target: {shown}, {'met' if value <= target else 'MISSED'})")
    return value <= target


def shares_of_pair(
    workload: str, kind: str, seconds: float, folder: Path, script: str
) -> list[float]:
    """The whole that record adds, the plain step in seconds, and the three parts of the whole."""
    turns = []
    with (
        stepping([], workload, kind, 0, script=script) as plain,
        stepping(recorded(folder), workload, kind, 0, script=script) as it,
    ):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            turns.append((turn(plain)[0], *turn(it)))
    count, run = TURN[workload], trainback.open(folder)
    assert len(run.journal()) == (WARM_TURNS + len(turns)) * count
    saving = {saved // count - WARM_TURNS for saved in run.snapshots}
    without, with_recording = sum(it[0] for it in turns), sum(it[1] for it in turns)
    others = [it for number, it in enumerate(turns) if number not in saving]
    each_step = sum(it[1] for it in others) / sum(it[0] for it in others) - 1
    snapshots = (with_recording - without * (1 + each_step)) / (2 * without)
    beside = (turns[-1][2] - turns[0][2]) / (2 * without)
    return [
        each_step + snapshots + beside,
        without / len(turns) / count,
        each_step,
        snapshots,
        beside,
    ]


def measure_steps(workload: str, kind: str, seconds: float, folder: Path, script: str) -> bool:
    pairs = sorted(
        shares_of_pair(workload, kind, seconds / PAIRS, folder / str(it), script)
        for it in range(PAIRS)
    )
    total, step, each_step, snapshots, beside = pairs[PAIRS // 2]
    text = (
        f"{workload}: {1e3 * step:.3f} ms a step; record adds {each_step:.1%} at each step, "
        f"{snapshots:.1%} for snapshots and {beside:.1%} for the writer: {total:.1%}, "
        f"of pairs from {pairs[0][0]:.1%} to {pairs[-1][0]:.1%}"
    )
    return verdict(text, total, TARGETS[workload], f"{TARGETS[workload]:.0%}")


def processor_seconds(pid: int | str) -> float:
    """Of that process and those below it."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = subprocess.run(
        ["pgrep", "-P", str(pid)], capture_output=True, text=True
    ).stdout.split()
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(processor_seconds, children))


def measure_processor(workload: str, kind: str, seconds: float, folder: Path, script: str) -> bool:
    with (
        stepping([], workload, kind, 0, script=script) as a,
        stepping(recorded(folder), workload, kind, 0, script=script) as b,
    ):
        before, steps = [processor_seconds(it.pid) for it in (a, b)], 0
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            turn(a), turn(b)
            steps += TURN[workload]
        plain, used = (processor_seconds(it.pid) - before[at] for at, it in enumerate((a, b)))
    assert len(trainback.open(folder).journal()) >= steps
    added = used / plain - 1
    text = f"{workload}: {steps} steps of {1e3 * plain / steps:.1f} ms; record adds {added:.1%}"
    return verdict(text, added, TARGETS[workload], f"{TARGETS[workload]:.0%}")


def measure_preparation(folder: Path) -> bool:
    def seconds(prefix: list[str]) -> float:
        words = [*prefix, sys.executable, str(SCRIPTS / "preparation.py")]
        return float(subprocess.run(words, capture_output=True, check=True).stdout.split()[0])

    pairs = [(seconds([]), seconds(recorded(folder))) for _ in range(7)]
    added = statistics.median(it / plain for plain, it in pairs) - 1
    text = f"preparation: {statistics.median(it[0] for it in pairs):.2f} s; record adds {added:.1%}"
    return verdict(text, added, TARGETS["preparation"], f"{TARGETS['preparation']:.0%}")


def measure_resting(folder: Path) -> bool:
    few, many = (recorded(folder / it, "--every", str(TURN["mlp"])) for it in ("small", "large"))
    with (
        stepping(few, "mlp", "list", 0) as a,
        stepping(many, "mlp", "list", RESTING_MEGABYTES) as b,
    ):
        turns = [(turn(a), turn(b)) for _ in range(40)]
    # With the writer's time, which shows at the end of the next turn.
    costs = [
        (large[0] + next_large[1] - large[1]) - (small[0] + next_small[1] - small[1])
        for (small, large), (next_small, next_large) in itertools.pairwise(turns)
    ]
    added = statistics.median(costs)
    stored = sum(it.stat().st_size for it in (folder / "large").rglob("*") if it.is_file())
    text = (
        f"resting: {RESTING_MEGABYTES} MB add {1e3 * added:.1f} ms to the median snapshot and "
        f"{1e3 * statistics.mean(costs):.1f} ms to the mean; "
        f"{len(trainback.open(folder / 'large').snapshots)} snapshots take {stored / 1e6:.0f} MB"
    )
    return verdict(text, added, RESTING_TARGET_SECONDS, f"{1e3 * RESTING_TARGET_SECONDS:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[*TARGETS, "resting"])
    kinds = ["list", "generator", "loader", "function", "session", "nnx"]
    parser.add_argument("--data", choices=kinds, default="list")
    parser.add_argument("--framework", choices=["tensorflow", "jax"], help="in place of PyTorch")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--processor-time", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "run"
        if options.workload == "preparation":
            met = measure_preparation(folder)
        elif options.workload == "resting":
            met = measure_resting(folder)
        else:
            script = f"steps_{options.framework}" if options.framework else "steps"
            measure = measure_processor if options.processor_time else measure_steps
            met = measure(options.workload, options.data, options.seconds, folder, script)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
