"""How long a replay takes to bring back a misshapen sample, beyond the script's own start-up.

    python bench/recording_replay.py [SAMPLE...]

Each sample is planted in turn among the 60,000 of examples/pytorch_cnn.py, which records with the
default cadence. The start-up is the time of a replay of no steps.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).parents[1] / "examples" / "pytorch_cnn.py"
TARGET_SECONDS = 2


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def main() -> None:
    for sample in map(int, sys.argv[1:] or ["7", "31000", "59999"]):
        with tempfile.TemporaryDirectory() as run:
            script = sys.executable, EXAMPLE, run, "--samples", 60_000, "--bad-sample", sample
            training, _ = timed(*script)
            start_up, _ = timed("trainback", "replay", run, "--from", 0, "--to", 0, "--", *script)
            replay, output = timed("trainback", "replay", run, "--json", "--", *script)
        result: dict[str, Any] = json.loads(output)
        assert result["reproduced"] == "identical"
        assert result["failure"]["records"] == [{"index": sample}]
        print(
            f"sample {sample} failed step {result['step']} after {training:.1f} s; the replay took "
            f"{replay - start_up:.2f} s beyond {start_up:.1f} s of start-up "
            f"(target: {TARGET_SECONDS} s)"
        )


if __name__ == "__main__":
    main()
