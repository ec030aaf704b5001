"""What only the elements' values decide: whether a filter keeps each, and into how many rows an
unbatch cuts each. TensorFlow runs the stages up to there, beside the script's own pass."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.data import draws, private_api
from trainback._adapters.tensorflow.data.build import Build, keep_order, set_generator
from trainback._adapters.tensorflow.data.elements import Unknown
from trainback._adapters.tensorflow.data.graph import Graph, called_by, captured_by, set_types
from trainback._adapters.tensorflow.data.pipeline import SEEDED, Pipeline
from trainback._adapters.tensorflow.data.shuffles import SeedGenerator
from trainback._adapters.tensorflow.data.start import Start

_AT_A_TIME = 512


def verdicts_of(graph: Graph, stage: str, outer: tuple[Pipeline, Start] | None) -> Iterator[Any]:
    """For all turns of that stage. A batch of them is lost to an error, and is read again."""
    count = 0
    try:
        for values in _Verdicts(graph, stage, outer).read(0, _AT_A_TIME):
            yield from values
            count += _AT_A_TIME
    except tf.errors.OpError:
        for values in _Verdicts(graph, stage, outer).read(count, 1):
            yield from values


class _Verdicts:
    """Has generators, counters and caches of its own."""

    def __init__(self, graph: Graph, stage: str, outer: tuple[Pipeline, Start] | None) -> None:
        self._stage = stage
        self._generators: dict[str, SeedGenerator] = {}
        if outer is None:
            if any(map(draws.is_draw, graph.all_nodes(graph.nodes[stage]))):
                raise Unknown
            keep_order(graph := graph.copy())
            self._dataset = self._cut(graph)
            return
        pipeline, start = outer
        if any(it.name in pipeline.writers for it in graph.stages(graph.nodes[stage])):
            raise Unknown
        copies: dict[SeedGenerator, SeedGenerator] = {}
        for shuffle, count in zip(pipeline.shuffles, start.turns, strict=True):
            if (known := shuffle.generator) not in copies:
                copies[known] = SeedGenerator(known.seeds, known.reshuffles)
                copies[known].write(count)
            self._generators[shuffle.stage] = copies[known]
        self._build = Build(pipeline, start.dropped, finish=self._cut)
        self._build.begin(start)
        self._dataset = self._build.dataset

    def _cut(self, graph: Graph) -> Any:
        stage = graph.nodes[self._stage]
        for each in list(graph.stages(stage)):
            if each.name in self._generators:
                set_generator(graph, each, self._generators[each.name].handle)
            elif each.op in SEEDED:
                each.input[SEEDED[each.op][1]] = graph.add("DummySeedGenerator").name
            elif each.op.startswith("Cache"):
                each.op = "CacheDataset"
                each.input[1:] = [graph.add_constant(b"", tf.string)]
        if not called_by(stage):
            graph.set_root(graph.input(stage, 0))
            rows = tf.autograph.experimental.do_not_convert(lambda *it: tf.shape(it[0])[0])
            return graph.dataset().map(rows)
        tests = graph.add("MapDataset", stage.input[: 1 + len(captured_by(stage))])
        tests.attr["f"].func.CopyFrom(called_by(stage)[0])
        tests.attr["Targuments"].CopyFrom(stage.attr["Targuments"])
        set_types(tests, "output_types", [tf.bool.as_datatype_enum])
        tests.attr["output_shapes"].list.shape.add()
        graph.set_root(tests)
        return graph.dataset(tf.TensorSpec([], tf.bool))

    def read(self, skipped: int, at_a_time: int) -> Iterator[list[Any]]:
        for values in private_api.new_iterator()(
            self._dataset.repeat().skip(skipped).batch(at_a_time)
        ):
            yield values.numpy().tolist()
