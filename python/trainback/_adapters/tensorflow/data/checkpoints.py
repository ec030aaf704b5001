"""tf.data's own checkpoints of an iterator, as a shortcut to a position.

Restoring one is as good as running it. It may hold graphs, it names the files that an interleave
opens, and TensorFlow trusts its sizes and indices. So each is signed with a key of the user's own,
and no byte of one reaches TensorFlow unless the signature fits. The signature also covers the
pipeline and its files, since the checkpoint holds their records. Without a checkpoint, the pass is
read again.
"""

import functools
import hashlib
import hmac
import os
import secrets
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow.data.graph import Node, called_by, data_inputs, tensor_of
from trainback._adapters.tensorflow.data.pipeline import SEEDED, Pipeline
from trainback._adapters.tensorflow.data.shuffles import saved_iterator

_KEY_BYTES = 32
_SHARE = 0.003  # Of the time, for taking them.
_LEAST_SECONDS = 0.25  # Between two.
_LARGEST = 256 << 20
_SECONDS_AN_ELEMENT, _BYTES_A_SECOND = 1e-5, 3e8  # For the cost of the first.
_MOST_FILES, _MOST_BYTES_READ = 4096, 128 << 20  # For a fingerprint.
_PATIENCE = 2.0  # Seconds, for the pipeline's threads to come to rest.
_fingerprints: "weakref.WeakKeyDictionary[Pipeline, bytes]" = weakref.WeakKeyDictionary()


class Checkpoint(NamedTuple):
    taken: int  # Batches, when it was made.
    skipped: int  # By the dataset that its iterator was over.
    outside: str  # The state outside the iterator, as JSON.
    iterator: bytes

    def signed(self, pipeline: Pipeline) -> dict[str, Any]:
        return self._asdict() | {"signature": _signature(self, pipeline)}


def verified(saved: Any, pipeline: Pipeline) -> Checkpoint | None:
    """None if somebody else has made it, or the pipeline or its files have changed."""
    kinds = {"signature": bytes, **Checkpoint.__annotations__}
    if type(saved) is not dict or {key: type(it) for key, it in saved.items()} != kinds:
        return None
    found = Checkpoint(*(saved[it] for it in Checkpoint._fields))
    is_own = _key() and hmac.compare_digest(saved["signature"], _signature(found, pipeline))
    return found if is_own else None


def _signature(checkpoint: Checkpoint, pipeline: Pipeline) -> bytes:
    facts = [it.generator.seeds for it in pipeline.shuffles], checkpoint[:-1]
    code = hmac.new(_key(), _fingerprint(pipeline) + ascii(facts).encode(), "sha256")
    code.update(checkpoint.iterator)
    return code.digest()


def _fingerprint(pipeline: Pipeline) -> bytes:
    """The same in each process that has the same stages over the same data."""
    if (graph := pipeline.outline) is None or pipeline in _fingerprints:
        return _fingerprints.get(pipeline, b"")
    digest, names = hashlib.sha256(tf.__version__.encode()), []
    for stage in graph.stages():
        inputs = list(map(graph.node, data_inputs(stage)))
        if stage.op in SEEDED:
            first, generator = SEEDED[stage.op]
            del inputs[generator], inputs[first : first + 2]
        constants = [it for it in inputs if it.op == "Const"]
        for node in (stage, *constants, *graph.nodes_within(stage)):
            digest.update(_content_of(node))
        for texts in (tensor_of(it) for it in constants if it.attr["dtype"].type == tf.string):
            names += np.ravel(np.array(texts.numpy(), object)).tolist()
    digest.update(repr(_marks_of_files(names[:: len(names) // _MOST_FILES + 1])).encode())
    return _fingerprints.setdefault(pipeline, digest.digest())


def _content_of(node: Node) -> bytes:
    """Without the names of its functions, which hold the number of traces before them."""
    copy = tf.compat.v1.NodeDef(op=node.op, attr=node.attr)
    for called in called_by(copy):
        called.name = "function"
    if "dtype" in copy.attr and copy.attr["dtype"].type == tf.resource:
        copy.ClearField("attr")
    if "metadata" in copy.attr:
        del copy.attr["metadata"]
    return bytes(copy.SerializeToString(deterministic=True))


def _marks_of_files(names: list[Any]) -> list[Any]:
    """Their content if they are small, and else their times."""
    try:
        found = [(it, os.stat(it)) for it in names if type(it) is bytes and os.path.isfile(it)]
        if sum(it.st_size for _, it in found) > _MOST_BYTES_READ:
            return [(it.st_size, it.st_mtime_ns) for _, it in found]
        return [zlib.crc32(Path(os.fsdecode(name)).read_bytes()) for name, _ in found]
    except OSError:
        return []


def _key() -> bytes:
    """Empty if the user has none, and no place for one."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return _key_in(Path(home, "trainback", "key")) if os.path.isabs(home) else b""


@functools.cache
def _key_in(path: Path) -> bytes:
    try:
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as new:
                new.write(secrets.token_bytes(_KEY_BYTES))
                os.link(new.name, path)  # So that another process never reads half of it.
    except OSError:
        pass
    try:
        key = path.read_bytes()
    except OSError:
        return b""
    return key if len(key) == _KEY_BYTES else b""


def at_rest(resource: Any, read_outside: Callable[[], str]) -> tuple[str, bytes] | None:
    """The state outside the iterator, and the iterator's own. They belong together if the first
    has not changed meanwhile, which is so once the pipeline has filled its buffers."""
    deadline, before = time.monotonic() + _PATIENCE, read_outside()
    while time.monotonic() < deadline:
        time.sleep(0.0005)
        if (now := read_outside()) == before:
            saved = saved_iterator(resource)
            if (now := read_outside()) == before:
                return now, saved
        before = now
    return None


class Pace:
    """Says when a checkpoint is worth its cost."""

    _known: ClassVar["weakref.WeakKeyDictionary[Pipeline, Pace]"] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Pace":
        return cls._known.setdefault(pipeline, cls())

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._cost: float | None = None

    def is_due(self, pipeline: Pipeline, batch: Any) -> bool:
        waited = time.monotonic() - self._since
        if waited < _LEAST_SECONDS:
            return False
        if self._cost is None:
            is_possible = not pipeline.is_opaque and not pipeline.has_cache and _key()
            self._cost = _estimate(pipeline, batch) if is_possible else float("inf")
        # The first fingerprint is no part of a checkpoint's cost.
        return waited * _SHARE >= self._cost and bool(_fingerprint(pipeline))

    def note(self, began: float, size: int | None) -> None:
        """`size` is None if the pipeline cannot have one."""
        self._since = time.monotonic()
        is_last = size is None or size > _LARGEST
        self._cost = float("inf") if is_last else self._since - began


def _estimate(pipeline: Pipeline, batch: Any) -> float:
    """From the shuffles' buffers. An element of unknown size is taken for a row of the batch."""
    graph, elements, size = pipeline.outline, 0, 0.0
    assert graph
    parts = [it.numpy() for it in tf.nest.flatten(batch, True) if isinstance(it, tf.Tensor)]
    row = sum(_bytes_of(it) / max(len(it) if getattr(it, "ndim", 0) else 1, 1) for it in parts)
    for stage in (it for it in pipeline.stages() if it.op.startswith("Shuffle")):
        count = max(graph.constant(stage, 1), 0) or _LARGEST
        types, shapes = stage.attr["output_types"].list.type, stage.attr["output_shapes"].list.shape
        sizes = [
            tf.as_dtype(kind).is_numeric
            and (tf.TensorShape(shape).num_elements() or 0) * tf.as_dtype(kind).size
            for kind, shape in zip(types, shapes, strict=True)
        ]
        elements, size = elements + count, size + count * (sum(sizes) if all(sizes) else row)
    cost = elements * _SECONDS_AN_ELEMENT + size / _BYTES_A_SECOND
    return cost if size <= _LARGEST else float("inf")


def _bytes_of(part: Any) -> int:
    if isinstance(part, bytes):
        return len(part)
    return sum(map(len, part.flat)) if part.dtype == object else int(part.nbytes)
