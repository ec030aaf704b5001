"""How long a replay takes to bring back a misshapen TFRecord, beyond `import tensorflow`.

    python bench/record_replay_tensorflow.py [function|fit|session]...

The record is the 5,000th or the 55,000th of 60,000, in four shards that are read in turn. Processor
times are shown too, since they depend less on what else the machine does.
"""

import contextlib
import json
import os
import sys
import tempfile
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


def clocked(*command: object) -> tuple[np.ndarray, str]:
    """Its seconds by the clock and of the processor, and its output."""
    before = sum(os.times()[2:4])
    seconds, output = timed(*command)
    return np.array([seconds, sum(os.times()[2:4]) - before]), output


def measure(way: str, bad: int, start_up: np.ndarray) -> bool:
    script, planted = (sys.executable, SCRIPT, way), write_shards(bad - 1)
    timed("trainback", "record", "--out", "run", "--", *script)
    failure = trainback.open("run").failure
    replay, output = clocked("trainback", "replay", "run", "--json", "--", *script)
    result = json.loads(output)
    assert failure and (result["reproduced"], result["step"]) == ("identical", failure.step)
    assert result["failure"]["message"] == failure.message
    (named,) = result["failure"]["records"]
    assert [Path(named["file"]).name, named["index"], named["offset"]] == planted
    seconds, processor = replay - start_up
    print(
        f"{way}, record {bad}: the replay of {result['verified_steps']} steps took {seconds:.2f} s "
        f"beyond the import's {start_up[0]:.1f} s, and {processor:.2f} s more of the processor "
        f"(target: {TARGET_SECONDS} s, {'met' if seconds <= TARGET_SECONDS else 'MISSED'})",
        flush=True,
    )
    return bool(seconds <= TARGET_SECONDS)


def main() -> None:
    met = True
    for way in sys.argv[1:] or ("function", "fit", "session"):
        start_up, _ = clocked(sys.executable, "-c", "import tensorflow")
        for bad in (5_000, 55_000):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                met &= measure(way, bad, start_up)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
