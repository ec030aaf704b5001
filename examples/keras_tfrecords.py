"""The Keras MNIST tutorial's network on sharded, shuffled TFRecords.

It reads DATA/train-*.tfrecord, which it first writes if they are missing, through tf.data or with
--pipeline through trainback.data. With --bad-record it writes one picture a row short. Both ways
the replay fails at the same step, and the second names the record's file, index and offset.
"""

from pathlib import Path

import common
import keras
import tensorflow as tf

import trainback

SHARDS = 4
RUN_FILE = """seed = 1234

[data]
format = "tfrecord"
files = "train-*.tfrecord"
pipeline = [
  { op = "shuffle_files" },
  { op = "interleave", cycle = 4 },
  { op = "shuffle", buffer = 1000 },
  { op = "decode_raw", field = "image", dtype = "uint8" },
  { op = "reshape", field = "image", shape = [28, 28, 1] },
  { op = "rescale", field = "image", divide = 255 },
  { op = "batch", size = 64 },
]

[model]
input = "image"
target = "label"
"""


def write_data(folder: Path, records: int, bad_record: int | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard}.tfrecord")) as writer:
            for index, (image, label) in enumerate(
                zip(*common.pictures(records, shard), strict=True)
            ):
                is_bad = (shard, index) == (SHARDS - 1, bad_record)
                example = tf.train.Example()
                fields = example.features.feature
                fields["image"].bytes_list.value.append(image[: 27 if is_bad else 28].tobytes())
                fields["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString(deterministic=True))
    (folder / "data.toml").write_text(RUN_FILE)


def tf_data(folder: Path) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        kinds = {"image": tf.string, "label": tf.int64}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        fields = tf.io.parse_single_example(record, features)
        image = tf.reshape(tf.io.decode_raw(fields["image"], tf.uint8), [28, 28, 1])
        return tf.cast(image, tf.float32) / 255, fields["label"]

    files = tf.data.Dataset.list_files(str(folder / "train-*.tfrecord"))
    records = files.interleave(tf.data.TFRecordDataset, cycle_length=SHARDS)
    return records.shuffle(1000).map(parse).batch(64).prefetch(2)


def main() -> None:
    parser = common.options(__doc__, epochs=6)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pipeline", action="store_true")
    parser.add_argument("--records", type=int, default=2000, help="in each shard")
    parser.add_argument("--bad-record", type=int, help="its index in the last shard")
    options = parser.parse_args()
    run_file = options.data / "data.toml"
    if not run_file.exists():
        write_data(options.data, options.records, options.bad_record)

    trainback.seed(1234)
    dataset = trainback.data.from_run_file(run_file) if options.pipeline else tf_data(options.data)
    layers = keras.layers
    model = keras.Sequential([keras.Input((28, 28, 1)), layers.Flatten()])
    for layer in (layers.Dense(128, "relu"), layers.Dropout(0.1), layers.Dense(10)):
        model.add(layer)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer="adam", loss=loss, metrics=["accuracy"])

    run = trainback.Run(options.run, every=options.every)
    run.fit(model, dataset, epochs=options.epochs, verbose=2)
    common.print_weights_hash(model.get_weights())


if __name__ == "__main__":
    main()
