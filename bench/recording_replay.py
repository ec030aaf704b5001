"""How long a replay takes to bring back a misshapen sample, beyond the script's own start-up.

    python bench/recording_replay.py [torch|tf.data|trainback.data]... [--places 0.01 0.5 0.99]

One sample in 60,000 is planted at each place in turn, in examples/pytorch_cnn.py or in the last
shard of examples/keras_tfrecords.py. Both record with the default cadence. The start-up is the time
of a replay of no steps.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import trainback

EXAMPLES = Path(__file__).parents[1] / "examples"
STORIES = ("torch", "tf.data", "trainback.data")
SAMPLES, SHARD = 60_000, 15_000
TARGET_SECONDS = 2


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def planted(story: str, run: Path, place: float) -> tuple[list[object], list[int]]:
    """The script, and the indices that its failure should name."""
    if story == "torch":
        index = int(place * SAMPLES)
        return [EXAMPLES / "pytorch_cnn.py", run, "--samples", SAMPLES, "--bad-sample", index], [
            index
        ]
    index = int(place * SHARD)
    words = [EXAMPLES / "keras_tfrecords.py", run, run.with_name("data"), "--records", SHARD]
    words += ["--bad-record", index]
    return (words if story == "tf.data" else [*words, "--pipeline"]), [index]


def measure(story: str, place: float, run: Path) -> bool:
    words, blamed = planted(story, run, place)
    script = sys.executable, *words
    timed(*script)
    recorded = trainback.open(run)
    start_up, _ = timed("trainback", "replay", run, "--from", 0, "--to", 0, "--", *script)
    replay, output = timed("trainback", "replay", run, "--json", "--", *script)
    result: dict[str, Any] = json.loads(output)
    assert recorded.failure
    assert (result["reproduced"], result["step"]) == ("identical", recorded.failure.step)
    assert [it["index"] for it in result["failure"].get("records", [])] == blamed
    met = replay - start_up <= TARGET_SECONDS
    print(
        f"{story}: step {result['step']} failed; the replay of {result['verified_steps'] + 1} "
        f"steps took {replay - start_up:.2f} s beyond {start_up:.1f} s of start-up "
        f"(target: {TARGET_SECONDS} s, {'met' if met else 'MISSED'})",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", nargs="*", help=", ".join(STORIES))
    parser.add_argument("--places", nargs="+", type=float, default=[0.01, 0.5, 0.99])
    options = parser.parse_args()
    if unknown := set(options.stories) - set(STORIES):
        parser.error(f"there is no story {unknown.pop()}")
    met = True
    for story in options.stories or STORIES:
        for place in options.places:
            with tempfile.TemporaryDirectory() as folder:
                met &= measure(story, place, Path(folder) / "run")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
