"""How long a replay takes to bring back a misshapen TFRecord, beyond `import tensorflow`.

    python bench/record_replay_tensorflow.py [function|fit|session]...

The record is the 5,000th or the 55,000th of 60,000, in four shards that are read in turn. The
import's time varies by seconds, so it is taken from the replay's own process, by `-X importtime`.
trainback's modules that load within that import count as the replay's.
"""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from recording_replay import timed

import trainback

SCRIPT = Path(__file__).absolute().parent / "unchanged" / "misshapen_tensorflow.py"
RECORDS, SHARDS, TARGET_SECONDS = 60_000, 4, 3


def example(size: int, label: int) -> bytes:
    made = tf.train.Example()
    made.features.feature["image"].bytes_list.value.append(np.random.default_rng(label).bytes(size))
    made.features.feature["label"].int64_list.value.append(label)
    return bytes(made.SerializeToString())


def write_shards(bad: int) -> list[object]:
    """Gives the file, the index and the offset of the misshapen record."""
    good, (index, bad_shard) = [example(784, it) for it in range(10)], divmod(bad, SHARDS)
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(f"{shard}.tfrecord") as writer:
            for at in range(RECORDS // SHARDS):
                writer.write(
                    example(756, 0) if (at, shard) == (index, bad_shard) else good[at % 10]
                )
    return [f"{bad_shard}.tfrecord", index, index * (len(good[0]) + 16)]


def seconds_of_import(log: str) -> float:
    """Each line has the microseconds of one module, without and with those that it imports."""
    lines = re.findall(r"(?m)^import time: +(\d+) \| +(\d+) \| ( *)(\S+)$", log)
    end = next(at for at, it in enumerate(lines) if it[3] == "tensorflow" and not it[2])
    within = itertools.takewhile(lambda it: it[2], reversed(lines[:end]))
    ours = sum(int(it[0]) for it in within if it[3].startswith("trainback"))
    return (int(lines[end][1]) - ours) / 1e6


def measure(way: str, bad: int) -> bool:
    script, planted = (sys.executable, "-X", "importtime", SCRIPT, way), write_shards(bad - 1)
    timed("trainback", "record", "--out", "run", "--", *script)
    failure, began = trainback.open("run").failure, time.perf_counter()
    words = ["trainback", "replay", "run", "--json", "--", *script]
    done = subprocess.run(words, capture_output=True, text=True)
    replay, start_up = time.perf_counter() - began, seconds_of_import(done.stderr)
    result = json.loads(done.stdout)
    assert failure and (result["reproduced"], result["step"]) == ("identical", failure.step)
    assert result["failure"]["message"] == failure.message
    (named,) = result["failure"]["records"]
    assert [Path(named["file"]).name, named["index"], named["offset"]] == planted
    seconds = replay - start_up
    print(
        f"{way}, record {bad}: the replay of {result['verified_steps'] + 1} steps took "
        f"{seconds:.2f} s beyond the import's {start_up:.1f} s "
        f"(target: {TARGET_SECONDS} s, {'met' if seconds <= TARGET_SECONDS else 'MISSED'})",
        flush=True,
    )
    return seconds <= TARGET_SECONDS


def main() -> None:
    met = True
    for way in sys.argv[1:] or ("function", "fit", "session"):
        for bad in (5_000, 55_000):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                met &= measure(way, bad)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
