"""Times the engine's training step beside PyTorch and JAX, taking turns, and prints the ratios.

It does so with the widest vectors, and with every side held to AVX2.
Also compares peak memory with PyTorch's, and early steps with late ones.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
THREADS = 2
LATE_SLOWDOWN = 1.10
PEERS_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Workload:
    name: str
    steps: int  # In one timing of the engine.
    late: int  # A step by which a moment that only decays would be subnormal.
    must: float
    aim: float


WORKLOADS = [
    Workload("mlp", steps=2000, late=100_000, must=1.75, aim=2.5),
    Workload("cnn", steps=200, late=1200, must=3.0, aim=4.0),
    Workload("gpt", steps=50, late=1000, must=1.45, aim=1.8),
]


@dataclass(frozen=True)
class Measured:
    ms: float
    peak_mb: float


def run(command: list[str], variables: dict[str, str] | None = None) -> tuple[str, float]:
    """Returns what the command printed, and its peak memory in MB."""
    # A pinned OpenBLAS kernel or number of threads would slow the peers.
    pins = ("OPENBLAS_", "OMP_NUM_THREADS")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(pins)}
    environment |= variables or {}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=out, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        log.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        return out.read(), usage.ru_maxrss / 1024


def trainback(*words: object) -> Measured:
    program = str(ROOT / "build/trainback")
    out, peak = run([program, *map(str, words), "--threads", str(THREADS), "--json"])
    return Measured(json.loads(out)["ms_per_step"], peak)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(workload: Workload, isa: str, options: argparse.Namespace, folder: Path) -> bool:
    run_file = options.data / f"{workload.name}.toml"
    held = isa == "avx2"
    words = [run_file, "--out", folder, "--until", workload.steps, *(["--isa", isa] * held)]
    title = f"{workload.name}, {isa}:"
    results: dict[str, list[Measured]] = {"trainback": [], **{peer: [] for peer in options.peers}}
    for _ in range(options.rounds):
        for peer in options.peers:
            shutil.rmtree(folder, ignore_errors=True)
            results["trainback"].append(trainback("train", *words))
            command = [sys.executable, str(ROOT / "bench/peer_step.py"), peer, workload.name]
            out, peak = run(command, PEERS_ON_AVX2 if held else None)
            results[peer].append(Measured(float(out), peak))

    best = {name: min(one.ms for one in all_runs) for name, all_runs in results.items()}
    peak_mb = {name: max(one.peak_mb for one in all_runs) for name, all_runs in results.items()}
    for name, all_runs in results.items():
        median = statistics.median(one.ms for one in all_runs)
        print(
            f"{title} {name:<10} best {best[name]:8.3f} ms   median {median:8.3f} ms"
            f"   peak {peak_mb[name]:5.0f} MB"
        )
    fastest = min(options.peers, key=best.__getitem__)
    ratio = best[fastest] / best["trainback"]
    lighter = "torch" not in peak_mb or peak_mb["trainback"] < peak_mb["torch"]
    print(
        f"{title} {ratio:.2f}x {fastest}: {workload.must}x"
        f" {verdict(ratio >= workload.must)}, {workload.aim}x {verdict(ratio >= workload.aim)}"
        + (f", less memory than torch {verdict(lighter)}" if "torch" in peak_mb else ""),
        flush=True,
    )
    return ratio >= workload.must and lighter


def compare_late(workload: Workload, options: argparse.Namespace, folder: Path) -> bool:
    """Replays the first and the last stretch of one long run in turn."""
    stretch = workload.steps // 2
    end = workload.late + stretch
    shutil.rmtree(folder, ignore_errors=True)
    settings = ["epochs=1000000", f"steps={end}", f"snapshot.every={workload.late}"]
    changes = [word for setting in settings for word in ("--set", setting)]
    trainback("train", options.data / f"{workload.name}.toml", "--out", folder, *changes)
    times = [
        [
            trainback("replay", folder, "--from", start, "--to", start + stretch).ms
            for start in (0, workload.late)
        ]
        for _ in range(2 * options.rounds)
    ]
    early, late = map(min, zip(*times, strict=True))
    print(
        f"{workload.name} at step {workload.late} takes {late / early:.2f} of its early time:"
        f" {verdict(late / early <= LATE_SLOWDOWN)}",
        flush=True,
    )
    return late / early <= LATE_SLOWDOWN


def main() -> int:
    isas = ["widest", "avx2"] if "avx512f" in Path("/proc/cpuinfo").read_text() else ["widest"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the run files, with their data")
    parser.add_argument("--peers", nargs="*", default=["torch", "jax"], choices=["torch", "jax"])
    parser.add_argument("--isa", nargs="+", default=isas, choices=isas)
    parser.add_argument("--only", nargs="+", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-late", action="store_true", help="skip the long runs")
    options = parser.parse_args()
    # The peers take as many threads as they have cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for workload in WORKLOADS:
            if options.only and workload.name not in options.only:
                continue
            for isa in options.isa if options.peers else []:
                met.append(compare(workload, isa, options, Path(scratch) / "run"))
            if not options.no_late:
                met.append(compare_late(workload, options, Path(scratch) / "run"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
