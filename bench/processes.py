"""Runs the workloads on several processes: their digests, and the speed of two over one."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from step_time import ROOT, run

TARGET = 1.7
# Past the short batch that ends the first epoch, where the model is quick enough for that.
STEPS = {"mlp": 480, "cnn": 480, "gpt": 12}
WITH_BATCH_NORM = ('{ type = "flatten" },', '{ type = "batch_norm" }, { type = "flatten" },')


def train(processes: int, run_file: Path, data: Path, steps: int) -> Any:
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(processes)]
    with tempfile.TemporaryDirectory() as folder:
        words = ["train", run_file, "--data", data, "--out", Path(folder) / "run", "--until", steps]
        options = ["--set", "shards=8", "--threads", "1", "--json"]
        out, _ = run([*launcher, str(ROOT / "build/trainback"), *map(str, words), *options])
    return json.loads(out)


def digests_agree(data: Path) -> bool:
    agree = True
    with tempfile.TemporaryDirectory() as folder:
        for name, steps in STEPS.items():
            text = (data / f"{name}.toml").read_text()
            run_file = Path(folder) / f"{name}.toml"
            run_file.write_text(text.replace(*WITH_BATCH_NORM) if name == "cnn" else text)
            digests = {train(count, run_file, data, steps)["digest"] for count in (1, 2, 3, 4, 8)}
            print(
                f"{name} at state {steps} on 1, 2, 3, 4 and 8 processes: {', '.join(digests)}",
                flush=True,
            )
            agree &= len(digests) == 1
    return agree


def is_fast_enough(data: Path, rounds: int) -> bool:
    times = [
        [train(count, data / "gpt.toml", data, 50)["ms_per_step"] for count in (1, 2)]
        for _ in range(rounds)
    ]
    one, two = (min(column) for column in zip(*times, strict=True))
    met = bool(one / two >= TARGET)
    print(f"gpt: {one:.1f} ms a step on one process, {two:.1f} on two: {one / two:.2f} times")
    print(f"target {TARGET}: {'met' if met else 'MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the workloads, with their data")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["digests", "speed"])
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    agree = arguments.only == "speed" or digests_agree(data)
    fast = arguments.only == "digests" or is_fast_enough(data, arguments.rounds)
    sys.exit(0 if agree and fast else 1)


if __name__ == "__main__":
    main()
