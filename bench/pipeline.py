"""Measures the MLP's input pipeline beside tf.data: speed, cursor size, restore time and memory.

DATA holds Fashion-MNIST as train-*.tfrecord: Examples with raw `image` bytes and a `label`.
Needs TensorFlow, and `scripts/build release trainback bench_pipeline`.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
ROUNDS = 3
SPEED_RATIO = 5
CURSOR_BYTES = 100_000
RESTORE_SECONDS = {"plain": 0.2, "gzip": 1.0}

# The model has two weights, so that a snapshot is the cursor and little else.
RUN_FILE = """
epochs = 1
optimizer = { type = "sgd", lr = 1e-3 }
[model]
input = "label"
target = "label"
loss = "mean_squared_error"
layers = [{ type = "dense", units = 1 }]
[data]
format = "tfrecord"
files = "train-*"
pipeline = [
  { op = "shuffle_files" },
  { op = "interleave", cycle = 4 },
  { op = "shuffle", buffer = 10000 },
  { op = "decode_raw", field = "image", dtype = "uint8" },
  { op = "reshape", field = "image", shape = [28, 28, 1] },
  { op = "rescale", field = "image", divide = 255 },
  { op = "batch", size = 128 },
]
"""


def run(*command: object) -> Any:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def write_dataset(folder: Path, shards: list[bytes], times: int) -> Path:
    folder.mkdir()
    for number, shard in enumerate(shards):
        (folder / f"train-{number}").write_bytes(shard * times)
    (folder / "run.toml").write_text(RUN_FILE)
    return folder / "run.toml"


def ours(run_file: Path) -> Any:
    return run(BUILD / "bench/bench_pipeline", run_file, run_file.parent / "index")


def cursor_bytes(run_file: Path, step: int) -> int:
    folder = run_file.parent / "run"
    run(BUILD / "trainback", "train", run_file, "--out", folder, "--until", step, "--json")
    return int(run(BUILD / "trainback", "inspect", folder, "--json")["snapshots"][-1]["bytes"])


def tf_data_seconds(files: list[Path]) -> float:
    """One epoch, parsed a batch at a time and consumed inside TensorFlow: its fastest form."""
    import tensorflow as tf

    def parse(records: Any) -> Any:
        spec = {
            "image": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        }
        example = tf.io.parse_example(records, spec)
        image = tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [-1, 28, 28, 1])
        return tf.cast(image, tf.float32) / 255, example["label"]

    names = tf.data.Dataset.from_tensor_slices(list(map(str, files))).shuffle(len(files))
    records = names.interleave(tf.data.TFRecordDataset, cycle_length=4).shuffle(10000)
    batches = records.batch(128).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    count = tf.function(lambda: batches.reduce(0, lambda total, _: total + 1))
    count.get_concrete_function()
    start = time.perf_counter()
    count().numpy()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    files = sorted(parser.parse_args().data.glob("train-*.tfrecord"))
    plain = [file.read_bytes() for file in files]
    met = True
    print("files  size  records/s  start s  restore early s  late s  cursor KB  peak MB")
    for kind, shards in {
        "plain": plain,
        "gzip": [gzip.compress(shard, 1) for shard in plain],
    }.items():
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                run_file = write_dataset(Path(scratch, "data"), shards, times)
                got = ours(run_file)
                size = cursor_bytes(run_file, got["late_step"])
            early, late = got["restore_early_seconds"], got["restore_late_seconds"]
            met &= max(early, late) < RESTORE_SECONDS[kind] and size < CURSOR_BYTES
            print(
                f"{kind:5} {times:4}x {got['records'] / got['epoch_seconds']:10,.0f}"
                f" {got['start_seconds']:8.3f} {early:16.3f} {late:7.3f}"
                f" {size / 1000:10.1f} {got['peak_mb']:8}"
            )
    with tempfile.TemporaryDirectory() as scratch:
        run_file = write_dataset(Path(scratch, "data"), plain, 1)
        rounds = [(ours(run_file), tf_data_seconds(files)) for _ in range(ROUNDS)]
    we = statistics.median(got["records"] / got["epoch_seconds"] for got, _ in rounds)
    they = statistics.median(got["records"] / seconds for got, seconds in rounds)
    print(f"records/s: {we:,.0f}, tf.data {they:,.0f}, ratio {we / they:.1f}")
    met &= we / they >= SPEED_RATIO
    print("every target is met" if met else "a target is missed")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
