"""The generators that give a shuffle its seeds. They are the state that it keeps between passes."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import tensorflow as tf
from tensorflow.core.framework import dataset_pb2, tensor_pb2

from trainback._adapters.tensorflow.counters import COUNTERS
from trainback._adapters.tensorflow.data import private_api
from trainback._interface.private_names import VersionMismatch

Seeds = tuple[int, int]
_SAMPLES = b"epoch_num_random_samples"
_MOST_SAMPLES = 1 << 32  # TensorFlow sets a generator by drawing them.
# The seeds that the script has left to TensorFlow. They depend on what has drawn before, so a
# dataset that a restart makes again gets others.
_automatic: set[Seeds] = set()


def watch_seeds() -> None:
    # Without this, a restart stops at a dataset that gets other seeds.
    with contextlib.suppress(VersionMismatch):
        private_api.wrap_dataset_seeds(_seeds_for)


def _seeds_for(given: Any, chosen: tuple[Any, Any]) -> tuple[Any, Any]:
    """`chosen` are TensorFlow's. With zeros it would ask the system, in a graph at each call."""
    if given is not None or not tf.executing_eagerly():
        return chosen
    seeds = int(chosen[0]), int(chosen[1])
    _automatic.add(seeds := seeds if any(seeds) else COUNTERS.new_seeds())
    return tf.constant(seeds[0], tf.int64), tf.constant(seeds[1], tf.int64)


def automatic_seeds() -> Seeds:
    _automatic.add(seeds := COUNTERS.new_seeds())
    return seeds


def sample_count(saved: Any) -> int:
    if not 0 <= int(saved) <= _MOST_SAMPLES:
        raise ValueError
    return int(saved)


def saved_iterator(resource: Any) -> bytes:
    state = tf.raw_ops.SerializeIterator(resource_handle=resource, external_state_policy=1)
    return bytes(tf.io.serialize_tensor(state).numpy())


def restore_iterator(resource: Any, saved: bytes) -> None:
    with tf.device("CPU:0"):
        state = tf.io.parse_tensor(saved, tf.variant)
        tf.raw_ops.DeserializeIterator(resource_handle=resource, serialized=state)


class SeedGenerator:
    """Gives a shuffle two numbers of a Philox stream each time that it begins. All datasets that
    are made from the shuffle share it.

    Only a shuffle's checkpoint shows or sets how many it has given. So this keeps an iterator of
    a one-element shuffle that has the same generator.
    """

    _known: ClassVar["weakref.WeakValueDictionary[str, SeedGenerator]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, seeds: Seeds, reshuffles: bool, handle: Any = None) -> None:
        """Without a handle, it is a new one."""
        self.seeds, self.reshuffles = seeds, reshuffles
        self.handle, self.is_replaced = handle, False
        self._open()

    @classmethod
    def of(cls, name: str, seeds: Seeds, reshuffles: bool, handle: Any) -> "SeedGenerator":
        if (known := cls._known.get(name)) is None:
            known = cls._known[name] = cls(seeds, reshuffles, handle)
        return known

    def replace(self, seeds: Seeds) -> None:
        """Pipelines that are built from now on get a generator with these seeds."""
        self.seeds, self.handle, self.is_replaced = seeds, None, True
        self._open()

    def adopt(self, saved: Sequence[Any]) -> None:
        """Takes a snapshot's seeds, unless the script has chosen its own."""
        first, second = ((int(it) + 2**63) % 2**64 - 2**63 for it in saved)
        if self.seeds != (first, second) and self.seeds in _automatic:
            _automatic.add((first, second))
            self.replace((first, second))

    def _open(self) -> None:
        seeds = {"seed": self.seeds[0], "seed2": self.seeds[1]}
        spec = {"output_types": [tf.int64], "output_shapes": [[]]}
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device("CPU:0"):
            if self.handle is None:
                self.handle, self._deleter = tf.raw_ops.AnonymousSeedGenerator(
                    **seeds, reshuffle=self.reshuffles
                )
            probe = tf.raw_ops.ShuffleDatasetV3(
                input_dataset=tf.raw_ops.RangeDataset(start=0, stop=1, step=1, **spec),
                buffer_size=1,
                seed_generator=self.handle,
                **seeds,
                **spec,
            )
            probe = tf.data.experimental.from_variant(probe, tf.TensorSpec([], tf.int64))
            iterator = private_api.new_iterator()(probe.with_options(options))
        self._probe = private_api.iterator_resource(iterator)
        self.write(self.read() - 2 * self.reshuffles)  # What the probe itself has taken.

    def _state(self) -> tuple[list[Any], Any, int]:
        """The probe's entries, the shuffle's among them, and the count's place in that."""
        entries = _entries_of(saved_iterator(self._probe))
        for entry in entries:
            if _SAMPLES in (keys := entry.metadata.split(b"@@")[1:]):
                return entries, entry, keys.index(_SAMPLES)
        raise private_api.mismatch(_SAMPLES.decode())

    def read(self) -> int:
        _, entry, at = self._state()
        return int(_tensors_of(entry)[at])

    def write(self, count: int) -> None:
        entries, entry, at = self._state()
        if (tensors := _tensors_of(entry))[at] == count:
            return
        tensors[at] = tf.constant(count, tf.int64)
        del entry.tensors[:]
        entry.tensors.extend(map(tf.make_tensor_proto, tensors))
        state = tensor_pb2.TensorProto(dtype=tf.variant.as_datatype_enum, variant_val=entries)
        state.tensor_shape.dim.add(size=len(entries))
        restore_iterator(self._probe, state.SerializeToString())


def _entries_of(saved: bytes) -> list[Any]:
    """The content is the size of each entry as a varint, and then the entries."""
    state = tensor_pb2.TensorProto.FromString(saved)
    if state.variant_val:
        return list(state.variant_val)
    content, sizes, at = state.tensor_content, [], 0
    for _ in range(state.tensor_shape.dim[0].size):
        end = next(it for it in itertools.count(at) if content[it] < 128) + 1
        sizes.append(functools.reduce(lambda n, it: n << 7 | it & 127, content[at:end][::-1], 0))
        at = end
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=at))
    return [tensor_pb2.VariantTensorDataProto.FromString(content[a:b]) for a, b in bounds]


def _tensors_of(entry: Any) -> list[Any]:
    (packed,) = entry.tensors
    element = dataset_pb2.CompressedElement.FromString(packed.variant_val[0].metadata)
    types = [it.dtype for it in element.component_metadata]
    with tf.device("CPU:0"):
        return list(
            tf.raw_ops.UncompressElement(
                compressed=tf.io.parse_tensor(packed.SerializeToString(), tf.variant),
                output_types=types,
                output_shapes=[None] * len(types),
            )
        )
