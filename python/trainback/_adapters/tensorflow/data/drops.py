"""Takes an element that a stage fails on out of that stage's input, for a fork that skips it.

The batches before the failure stay as they were, and the next element takes its place.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from trainback._adapters.tensorflow.data.graph import Graph, flat_spec, set_types


class Drop(NamedTuple):
    stage: int  # Its place in Graph.stages(), before any drop.
    mark: int  # The element's hash.

    def fits(self, graph: Graph | None) -> bool:
        stages = list(graph.stages()) if graph else []
        return bool(graph and 0 <= self.stage < len(stages) and graph.inputs_of(stages[self.stage]))


def mark_of(parts: Sequence[Any]) -> Any:
    whole = tf.strings.join([tf.io.serialize_tensor(it) for it in parts])
    return tf.strings.to_hash_bucket_fast(whole, 2**62)


def leave_out(graph: Graph, dropped: Sequence[Drop]) -> None:
    for at, stage in enumerate(list(graph.stages())):
        if marks := [it.mark for it in dropped if it.stage == at]:
            source = graph.input(stage, 0)
            test = graph.add_like(source, "FilterDataset")
            test.attr["predicate"].func.name = _add_test(graph, flat_spec(source), marks)
            set_types(test, "Targuments", [])
            stage.input[0] = test.name


def _add_test(graph: Graph, spec: tuple[Any, ...], marks: list[int]) -> str:
    def is_kept(*parts: Any) -> Any:
        return tf.reduce_all(tf.not_equal(mark_of(parts), tf.constant(marks, tf.int64)))

    traced = tf.function(is_kept, autograph=False).get_concrete_function(*spec)
    return str(
        graph.add_function(traced.function_def.signature.name, traced.function_def).signature.name
    )
