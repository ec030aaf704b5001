"""Fills a folder with the workloads' run files and their data. Data that is there already stays.

The images are Fashion-MNIST (Zalando Research), from the Debian package that scripts/setup
installs. The text is that of the licences that Debian keeps.
"""

import argparse
import gzip
import shutil
import sys
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
LICENCES = Path("/usr/share/common-licenses")


def fashion_mnist(split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images, as rows of bytes, and the labels of "train" or "t10k"."""
    if not FASHION_MNIST.is_dir():
        sys.exit(f"{FASHION_MNIST} is missing; install the package dataset-fashion-mnist")

    def after_header(name: str, header: int) -> np.ndarray:
        packed = (FASHION_MNIST / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed)[header:], np.uint8)

    labels = after_header("labels-idx1", 8)
    return after_header("images-idx3", 16).reshape(len(labels), -1), labels


def write_records(stem: Path, images: np.ndarray, labels: np.ndarray, files: int) -> None:
    import tensorflow as tf

    for number, rows in enumerate(np.array_split(np.arange(len(labels)), files)):
        with tf.io.TFRecordWriter(f"{stem}-{number:05}-of-{files:05}.tfrecord") as writer:
            for row in rows:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(images[row].tobytes())
                example.features.feature["label"].int64_list.value.append(int(labels[row]))
                writer.write(example.SerializeToString(deterministic=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    shutil.copytree(Path(__file__).with_name("workloads"), folder, dirs_exist_ok=True)
    text = folder / "text.bin"  # Written last, so it stands for the rest.
    if text.exists():
        return
    write_records(folder / "train", *fashion_mnist("train"), files=8)
    write_records(folder / "test", *fashion_mnist("t10k"), files=1)
    licences = [path for path in sorted(LICENCES.iterdir()) if not path.is_symlink()]
    text.write_bytes(b"".join(map(Path.read_bytes, licences)))


if __name__ == "__main__":
    main()
