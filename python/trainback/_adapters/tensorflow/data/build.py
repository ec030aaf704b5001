"""The dataset that a pass iterates. It gives the batches of the script's own, and is that one
unless the order has to be fixed, draws have to be counted or batches are to be skipped."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import dataset_options_pb2

from trainback._adapters.tensorflow.data import draws, private_api
from trainback._adapters.tensorflow.data.cells import Cell, read_variable, write_variable
from trainback._adapters.tensorflow.data.drops import Drop
from trainback._adapters.tensorflow.data.graph import Graph, Node, captured_by
from trainback._adapters.tensorflow.data.pipeline import SEEDED, Pipeline, restarting_stages
from trainback._adapters.tensorflow.data.start import Start
from trainback._adapters.tensorflow.private_api import is_op_determinism_enabled

_AUTOTUNE = -1
_ONE_FOR_ONE = ("PrefetchDataset", "OptionsDataset")
_BATCHES = ("BatchDatasetV2", "ParallelBatchDataset", "PaddedBatchDatasetV2")


class Build:
    def __init__(
        self,
        pipeline: Pipeline,
        dropped: Sequence[Drop],
        skipped: int = 0,
        finish: Callable[[Graph], Any] | None = None,
    ) -> None:
        """`skipped` is how many batches to leave out. `finish` makes the dataset of the graph."""
        self.skipped = skipped
        self.dataset = pipeline.substitute  # None for the script's own.
        self.salt: Cell | None = None
        self.has_own_kernels = False  # Whether some random op is left as it was.
        self.skips_all_work = False  # Whether no function runs for a batch that is left out.
        self._key = _key_of(pipeline, dropped, skipped)
        self._counters: list[Cell] = []
        self._copies: list[Cell] = []  # Of the pipeline's variables, if its functions run ahead.
        is_replaced = any(it.generator.is_replaced for it in pipeline.shuffles)
        is_racy = (
            pipeline.writers or pipeline.is_unordered or any(map(draws.is_draw, pipeline.nodes))
        )
        if pipeline.can_rebuild and (is_racy or is_replaced or dropped or skipped or finish):
            graph = pipeline.graph(dropped)
            self._connect(graph, pipeline)
            self._rewrite(graph, pipeline)
            self.dataset = finish(graph) if finish else graph.dataset(pipeline.spec)
        # The handle and the type of each variable that a pass changes.
        self.variables = [(it.handle, it.dtype) for it in (*self._counters, *self._copies)]
        self.variables += [] if self._copies else [*pipeline.variables.values()]
        is_shared = pipeline.is_opaque or pipeline.reads_variables or pipeline.writers
        self._is_free = not is_shared and not self.has_own_kernels

    def fits(self, pipeline: Pipeline, dropped: Sequence[Drop], skipped: int) -> bool:
        return bool(self._key == _key_of(pipeline, dropped, skipped))

    def begin(self, start: Start) -> None:
        """Call before each iterator is made."""
        for counter in self._counters:
            counter.write(0)
        for copy, value in zip(self._copies, start.variables, strict=False):
            copy.write(value)
        if self.salt:
            self.salt.write(start.salt)

    def write_back(self, pipeline: Pipeline) -> None:
        """Call at the end of a pass."""
        for variable, copy in zip(pipeline.variables.values(), self._copies, strict=False):
            write_variable(*variable, copy.read())

    def _connect(self, graph: Graph, pipeline: Pipeline) -> None:
        """To the script's own variables and tables, in place of the graph's copies."""
        handles = dict(pipeline.resources)
        copies: dict[int, Cell] = {}
        # With op determinism, TensorFlow itself keeps such a function from running ahead.
        for name, it in () if is_op_determinism_enabled()() else pipeline.variables.items():
            if id(it.handle) not in copies:
                copies[id(it.handle)] = Cell(read_variable(*it))
            self._copies.append(copies[id(it.handle)])
            handles[name] = self._copies[-1].handle
        for stage in list(graph.stages()):
            for at, name in enumerate(stage.input):
                if name in handles:
                    stage.input[at] = graph.add_constant(handles[name], tf.resource)
        for shuffle in pipeline.shuffles:
            if shuffle.generator.is_replaced:
                set_generator(graph, graph.nodes[shuffle.stage], shuffle.generator.handle)

    def _rewrite(self, graph: Graph, pipeline: Pipeline) -> None:
        rewriter = draws.Rewriter(graph)
        keep_order(graph)
        # Whether a failing element has drawn is up to TensorFlow's executor.
        drops_errors = any(it.op == "IgnoreErrorsDataset" for it in pipeline.nodes)
        in_order, cached = set(), pipeline.cached_stages()
        if is_op_determinism_enabled()():
            _split_as_tensorflow_does(graph, pipeline)
        restarting = set(restarting_stages(graph, graph.root))
        for stage in list(graph.stages()):
            rewriter.varies_by_pass = stage.name not in cached
            has_draws, writes = draws.has_draws(graph, stage), stage.name in pipeline.writers
            is_racing = _is_racing(graph, stage)
            may_follow = has_draws and not writes and (is_racing or not drops_errors)
            if may_follow and draws.follows_place(graph, stage, is_racing):
                rewriter.follow_place(stage, stage.name in restarting)
            elif has_draws or writes:
                in_order.add(stage.name)
                if stage.op == "ParallelInterleaveDatasetV4":
                    stage.input[-5] = graph.add_constant(cycle_length(graph, stage))
                rewriter.make_sequential(stage)
                if has_draws and not drops_errors and draws.can_count(graph, stage):
                    rewriter.count_in_variables(stage)
                else:
                    self.has_own_kernels |= has_draws
        self._counters, self.salt = rewriter.counters, rewriter.salt
        if self.skipped:
            self._skip(graph, in_order, rewriter.places)

    def _skip(self, graph: Graph, in_order: set[str], places: dict[str, Node]) -> None:
        """TensorFlow's skip makes each element that it passes over. So it goes upstream, through
        the last stages that give one result for each input, or for each batch of them."""
        reader, stage, count = graph.nodes["dataset"], graph.root, self.skipped
        while stage.name in places or (stage.name not in in_order and _has_fixed_ratio(stage)):
            if stage.name in places:
                places[stage.name].input[0] = graph.add_constant(count)
            count = min(count * (graph.constant(stage, 1) if stage.op in _BATCHES else 1), 2**62)
            reader, stage = stage, graph.input(stage, 0)
        reader.input[0] = graph.add_like(stage, "SkipDataset", graph.add_constant(count)).name
        self.skips_all_work = not any(
            it.op in draws.MAPS or "Filter" in it.op for it in graph.all_nodes(stage)
        )

    @contextlib.contextmanager
    def optimizing(self) -> Iterator[None]:
        """For making an iterator. With op determinism, TensorFlow would take the counters for
        shared state, and remove all prefetching."""
        is_lifted = self._is_free and self._counters and is_op_determinism_enabled()()
        if is_lifted:
            private_api.disable_op_determinism()()
        try:
            yield
        finally:
            if is_lifted:
                tf.config.experimental.enable_op_determinism()


def _split_as_tensorflow_does(graph: Graph, pipeline: Pipeline) -> None:
    """With op determinism, it moves a parallel map's draws into a map of their own. That changes
    how the rest of the function is optimized, and so how it rounds."""
    assert pipeline.outline
    if not any(it.op in draws.MAPS[1:] and draws.has_draws(graph, it) for it in graph.stages()):
        return
    halves, library = private_api.split_maps(pipeline.outline.proto, "dataset")
    functions = {it.signature.name: it for it in library.function}
    for name, (first, second) in halves.items():
        stage = graph.nodes[name]
        own = graph.add("MapDataset", [stage.input[0], *captured_by(stage)], **first.attr)
        stage.input[0] = own.name
        for node, half in ((own, first), (stage, second)):
            function = functions[half.attr["f"].func.name]
            node.attr["f"].func.name = graph.add_function(
                function.signature.name, function
            ).signature.name


def _key_of(pipeline: Pipeline, dropped: Sequence[Drop], skipped: int) -> Any:
    seeds = [it.generator.seeds for it in pipeline.shuffles]
    return skipped, tuple(dropped), is_op_determinism_enabled()(), seeds


def _is_racing(graph: Graph, stage: Node) -> bool:
    is_parallel = stage.op in draws.MAPS[1:] and graph.constant(stage, -1) != 1
    return is_parallel and not is_op_determinism_enabled()()


def _has_fixed_ratio(stage: Node) -> bool:
    if stage.op in draws.MAPS:
        return bool(stage.attr["preserve_cardinality"].b)
    return stage.op in (*_ONE_FOR_ONE, *_BATCHES)


def set_generator(graph: Graph, shuffle: Node, handle: Any) -> None:
    shuffle.input[SEEDED[shuffle.op][1]] = graph.add_constant(handle, tf.resource)


def keep_order(graph: Graph) -> None:
    """Of the orders that `deterministic=False` allows, this is the one that can be repeated."""
    for node in graph.all_nodes():
        if "deterministic" in node.attr and node.attr["deterministic"].s:
            node.attr["deterministic"].s = b"true"
        if node.op == "OptionsDataset":
            options = dataset_options_pb2.Options.FromString(node.attr["serialized_options"].s)
            options.deterministic = True
            node.attr["serialized_options"].s = options.SerializeToString()


def counting_in(tally: Cell, dataset: Any) -> Any:
    """The same elements. The tally goes up as each is taken, and no earlier."""

    def count(*element: Any) -> Any:
        tf.raw_ops.AssignAddVariableOp(resource=tally.handle, value=tf.constant(1, tf.int64))
        return element if type(dataset.element_spec) is tuple else element[0]

    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_fusion = False
    return dataset.map(tf.autograph.experimental.do_not_convert(count)).with_options(options)


def fill_caches(pipeline: Pipeline, start: Start) -> None:
    """With the order that they had in the run."""

    def up_to(cache: str, graph: Graph) -> Any:
        graph.set_root(graph.nodes[cache])
        return graph.dataset()

    for cache in {pipeline.shuffles[at].cache or "" for at in start.cached}:
        pipeline.set_turns(start.turns)
        build = Build(pipeline, start.dropped, finish=functools.partial(up_to, cache))
        next(private_api.new_iterator()(build.dataset.skip(2**31 - 1)), None)


def cycle_length(graph: Graph, interleave: Node) -> int:
    at = 1 + len(interleave.attr["Targuments"].list.type)
    if (length := int(graph.constant(interleave, at))) != _AUTOTUNE:
        return length
    is_parallel = interleave.op == "ParallelInterleaveDatasetV4"
    return _automatic_cycle_length(graph.constant(interleave, -1) if is_parallel else None)


@functools.cache
def _automatic_cycle_length(parallel_calls: int | None) -> int:
    """TensorFlow derives it from the number of processors, and shows it only in the order."""
    twice = tf.autograph.experimental.do_not_convert(
        lambda it: tf.data.Dataset.from_tensor_slices([it, it])
    )
    probe = tf.data.Dataset.range(2**20).interleave(twice, num_parallel_calls=parallel_calls)
    later = itertools.islice(private_api.new_iterator()(probe), 1, None)
    return next(at for at, it in enumerate(later, 1) if it == 0)
