"""What the examples share: small labelled pictures, their options, and a hash of the weights.

The pictures are made up, so that the examples need no download.
"""

import argparse
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def options(description: str | None, epochs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("run", help="the run's folder; the script goes on from it if it exists")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--every", type=int, help="steps between snapshots (default: by time)")
    return parser


def pictures(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """28 x 28 bytes each: noise, with a bright bar whose place is the label."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=count)
    images = rng.integers(160, size=(count, 28, 28), dtype=np.uint8)
    for offset in (4, 5):
        images[np.arange(count), 2 * labels + offset] += 60
    return images, labels


def print_weights_hash(arrays: Iterable[Any]) -> None:
    digest = hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays))
    print("weights", digest.hexdigest())
