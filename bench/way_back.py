"""How many steps a replay needs for a failure that lies 63 steps after a 300 MB snapshot.

    python bench/way_back.py [run|record]... [--faults label nan accumulation optimizer]

A failure inside the optimizer is replayed twice: first from the snapshot, and then from the cache.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from recording_replay import timed
from unchanged.large_state import FAILING_STEP

SCRIPT = Path(__file__).absolute().parent / "unchanged" / "large_state.py"
FAULTS = ("label", "nan", "accumulation", "optimizer")


def measure(way: str, fault: str) -> bool:
    script = sys.executable, SCRIPT, "run" if way == "run" else "plain", fault
    recorder = (
        () if way == "run" else ("trainback", "record", "--out", "run", "--every", 1000, "--")
    )
    recording, _ = timed(*recorder, *script)
    steps, lines = [], []
    for _ in range(2 if fault == "optimizer" else 1):
        seconds, output = timed("trainback", "replay", "run", "--json", "--", *script)
        result = json.loads(output)
        assert (result["reproduced"], result["step"]) == ("identical", FAILING_STEP), result
        steps.append(result["verified_steps"] + 1)
        lines.append(f"{steps[-1]} in {seconds:.1f} s")
    met = steps[-1] == 1
    print(
        f"{way}, {fault}: the run took {recording:.1f} s; steps replayed: {', then '.join(lines)} "
        f"(target: 1 step, {'met' if met else 'MISSED'})",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["run", "record"])
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    met = True
    for way in options.ways:
        for fault in options.faults:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
                met &= measure(way, fault)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
