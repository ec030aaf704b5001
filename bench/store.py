"""Measures the snapshot store beside its peers, and prints each figure with its target."""

import argparse
import itertools
import json
import math
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from step_time import ROOT, run


@dataclass
class Bench:
    data: Path
    folder: Path
    missed: int = 0

    def show(self, what: str, value: float, most: float | None = None) -> None:
        verdict = "" if most is None else f"  (at most {most:.3g}{', MISSED' * (value > most)})"
        self.missed += most is not None and value > most
        print(f"{what:<62}{value:10.4g}{verdict}", flush=True)

    def measure(self, *words: object) -> Any:
        out, _ = run([str(ROOT / "build/bench/bench_store"), *map(str, words), str(self.fresh())])
        return json.loads(out)

    def fresh(self) -> Path:
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        return self.folder / "run"

    def train(self, run_file: Path, *changes: str) -> tuple[Any, float]:
        """Returns the result with the run's snapshots, and the peak memory in MB."""
        options = [word for change in changes for word in ("--set", change)]
        result, peak = trainback(
            "train", run_file, "--out", self.fresh(), "--data", self.data, *options
        )
        return trainback("inspect", self.folder / "run")[0] | result, peak

    def without(self, name: str, *tables: str) -> Path:
        text = (self.data / name).read_text()
        for table in tables:
            text = re.sub(rf"(?ms)^\[{table}\].*?(?=^\[|\Z)", "", text)
        (self.folder / name).write_text(text)
        return self.folder / name


def trainback(*words: object) -> tuple[Any, float]:
    out, peak = run([str(ROOT / "build/trainback"), *map(str, words), "--json"])
    return json.loads(out), peak


def beside_peers(bench: Bench) -> None:
    rows = json.loads(run([sys.executable, str(ROOT / "bench/peer_checkpoints.py")])[0])
    ours = bench.measure("state", bench.data / "wide.toml")
    rows |= {name: ours[name] for name in ("engine", "foreign", "differences")}
    columns = ("stall_s", "durable_s", "load_s", "size")
    print(f"{'':<16}" + "".join(f"{column:>11}" for column in columns))
    for name, row in rows.items():
        print(f"{name:<16}" + "".join(f"{row[column]:11.4f}" for column in columns))

    def ratio(name: str, peer: str, column: str) -> float:
        return float(rows[name][column] / rows[peer][column])

    bench.show("the engine's stall over a memcpy", ratio("engine", "memcpy", "stall_s"), 0.25)
    bench.show("foreign tensors' stall over a memcpy", ratio("foreign", "memcpy", "stall_s"), 1.2)
    for name in ("engine", "differences"):
        bench.show(f"{name}: to disk, over torch.save", ratio(name, "torch.save", "durable_s"), 1)
        bench.show(f"{name}: to load, over async_save", ratio(name, "dcp.async_save", "load_s"), 1)
    bench.show("size of a snapshot that stands alone", rows["engine"]["size"], 0.85)


def state_bytes(bench: Bench, prefix: str = "") -> int:
    """Of the last run's float32 entries."""
    first = next((bench.folder / "run/snapshots").glob("*.tbs"))
    total = 0
    for entry in trainback("inspect", first)[0]["entries"]:
        if entry["dtype"] == "float32" and entry["path"].startswith(prefix):
            total += 4 * math.prod(entry["shape"])
    return total


def in_a_run(bench: Bench) -> None:
    wide, steps = bench.data / "wide.toml", 160
    bare, bare_peak = bench.train(wide, f"steps={steps}", "snapshot.every=1000")
    saved, peak = bench.train(wide, f"steps={steps}")
    whole = state_bytes(bench)
    sizes = [snapshot["bytes"] / whole for snapshot in saved["snapshots"]]
    bench.show("size, averaged over a run", sum(sizes) / len(sizes), 0.80)
    bench.show("the same without state 0, whose slots are zeros", sum(sizes[1:]) / len(sizes[1:]))
    bench.show("extra memory, in states", (peak - bare_peak) * 2**20 / whole, 1.03)
    added = (saved["ms_per_step"] - bare["ms_per_step"]) * steps / 1e3 / (len(sizes) - 2)
    bench.show("seconds that a snapshot adds to the run", added)
    bench.show("seconds of a step", bare["ms_per_step"] / 1e3)

    frozen = [f"model.layers.{layer}.frozen=true" for layer in (1, 2)]
    result, _ = bench.train(wide, "model.layers.0.units=917", *frozen)
    whole = state_bytes(bench)
    bench.show("frozen share of a state", 1 - 1.5 * state_bytes(bench, "optimizer/") / whole)
    bench.show("size of its later snapshots", result["snapshots"][-1]["bytes"] / whole, 0.11)


def overhead(bench: Bench) -> None:
    for name, most in (("mlp", 5), ("gpt", 1)):
        found = bench.measure(
            "overhead", bench.without(f"{name}.toml", "snapshot", "validation"), bench.data
        )
        shares = {part: 100 * found[part] for part in ("hashes", "recorder", "writer")}
        for part, share in shares.items():
            bench.show(f"{name}: percent for the {part}", share)
        bench.show(
            f"{name}: percent in all, with {found['snapshots']} snapshots",
            sum(shares.values()),
            most,
        )


def long_run(bench: Bench) -> None:
    steps = 1_000_000
    small = bench.without("mlp.toml", "snapshot", "validation")
    small.write_text(
        small.read_text().replace("size = 128", "size = 8").replace("units = 128", "units = 16")
    )
    result, _ = bench.train(small, f"steps={steps}", f"epochs={steps}")
    bench.show(
        "journal bytes a step", (bench.folder / "run/journal.mdb").stat().st_size / steps, 200
    )
    saved = [snapshot["step"] for snapshot in result["snapshots"]]
    _, farthest = max((after - before, after - 1) for before, after in itertools.pairwise(saved))
    for what, words in (
        ("open a million steps, and reach the farthest", ["replay", "--to", farthest]),
        ("verify them", ["verify"]),
    ):
        start = time.perf_counter()
        trainback(words[0], bench.folder / "run", *words[1:])
        bench.show(f"seconds to {what}", time.perf_counter() - start, 5)


def huge_state(bench: Bench) -> None:
    found = bench.measure("huge")
    if not found["equal"]:
        sys.exit("the huge state came back changed")
    bench.show(f"seconds to save {found['state_bytes'] / 1e9:.1f} GB", found["durable_s"])
    bench.show("seconds to load them", found["load_s"])


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part for part in (beside_peers, in_a_run, overhead, long_run, huge_state)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the workloads, with their data")
    parser.add_argument("--only", action="append", choices=PARTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.data.resolve(), Path(folder))
        for name in arguments.only or PARTS:
            PARTS[name](bench)
    sys.exit(1 if bench.missed else 0)


if __name__ == "__main__":
    main()
