"""What recording adds to a PyTorch step, with the default cadence.

    python bench/recording_overhead.py mlp|cnn|gpt [--data list|generator|loader] [--seconds S]

One model takes turns of a few steps with and without recording, so that a machine's changes of
speed fall on both alike. Snapshots are paced by the clock, which runs through both kinds of turn,
so their cost is taken as a share of the whole time. The writer's processor time is added on top,
as if it stopped the training for as long as it ran.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from thread_time import seconds_beside
from torch.utils.data import DataLoader, TensorDataset
from torch_workloads import make_optimizer, make_step, make_workload

import trainback

TARGETS = {"mlp": 0.10, "cnn": 0.02, "gpt": 0.02}
TURN = {"mlp": 50, "cnn": 2, "gpt": 1}


def make_data(kind: str, x: torch.Tensor, y: torch.Tensor) -> Iterable[Any]:
    if kind == "list":
        return [(x, y)] * 500
    if kind == "generator":
        return ((x, y) for _ in itertools.count())
    return DataLoader(TensorDataset(torch.cat([x] * 100), torch.cat([y] * 100)), len(x), True)


def timed(batches: Iterator[Any], count: int, step: Callable[[Any], object]) -> float:
    start = time.perf_counter()
    for batch in itertools.islice(batches, count):
        step(batch)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=TARGETS)
    parser.add_argument("--data", choices=["list", "generator", "loader"], default="list")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()

    torch.manual_seed(0)
    model, x, y = make_workload(options.workload)
    optimizer = make_optimizer(options.workload, model)
    step = make_step(options.workload, model, optimizer)

    count, turns = TURN[options.workload], []
    plain = itertools.chain.from_iterable(itertools.repeat(make_data(options.data, x, y)))
    timed(plain, 5 * count, step)
    frameworks_threads = list(Path("/proc/self/task").iterdir())
    with tempfile.TemporaryDirectory() as folder, trainback.Run(folder) as run:
        run.track(model=model, optimizer=optimizer)
        recorded = run.steps(make_data(options.data, x, y), epochs=None)

        def recorded_step(batch: Any) -> None:
            run.log(loss=step(batch))

        timed(recorded, 6 * count, recorded_step)
        before = seconds_beside(frameworks_threads)
        end = time.monotonic() + options.seconds
        while time.monotonic() < end:
            turns.append((timed(plain, count, step), timed(recorded, count, recorded_step)))
        writing = seconds_beside(frameworks_threads) - before
        assert len(trainback.open(folder).journal()) == run.step == (6 + len(turns)) * count - 1
        saving = {saved // count - 6 for saved in trainback.open(folder).snapshots}

    without, with_recording = map(sum, zip(*turns, strict=True))
    others = [turn for number, turn in enumerate(turns) if number not in saving]
    each_step = sum(turn[1] for turn in others) / sum(turn[0] for turn in others) - 1
    snapshots = (with_recording - without * (1 + each_step)) / (2 * without)
    beside = writing / (2 * without)
    total = each_step + snapshots + beside
    met = total <= TARGETS[options.workload]
    print(
        f"{options.workload}: {1e3 * without / len(turns) / count:.3f} ms a step; recording adds "
        f"{each_step:.1%} at each step, {snapshots:.1%} for {len(turns) - len(others)} snapshots "
        f"and {beside:.1%} for the writer: {total:.1%} "
        f"(target: {TARGETS[options.workload]:.0%}, {'met' if met else 'MISSED'})"
    )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
