"""What a dataset's graph says about the state that its passes keep."""

import functools
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import dataset_options_pb2

from trainback._adapters.tensorflow.data import draws, drops, private_api
from trainback._adapters.tensorflow.data.cells import read_variable
from trainback._adapters.tensorflow.data.graph import (
    Function,
    Graph,
    Node,
    called_by,
    captured_by,
    data_inputs,
    is_stage,
    tensor_of,
)
from trainback._adapters.tensorflow.data.shuffles import SeedGenerator, automatic_seeds
from trainback._interface.private_names import VersionMismatch

# By op: the input that is its first seed, and the one that is its generator.
SEEDED = {
    "ShuffleDatasetV3": (2, 4),
    "ShuffleAndRepeatDatasetV2": (2, 5),
    "RandomDatasetV2": (0, 2),
}
_OLD_SHUFFLES = {
    "ShuffleDataset": "ShuffleDatasetV3",
    "ShuffleAndRepeatDataset": "ShuffleAndRepeatDatasetV2",
}
_LATE = ("Concatenate", "Directed")  # These may begin an input in the middle of a pass.
_RESTARTING = ("Repeat", *_LATE)
_STORING = ("Cache", "Snapshot", "DataService")  # Their checkpoints are too large, or not whole.
_CALLS = ("If", "While", "Case", "StatefulPartitionedCall")
# Ops that are marked as stateful, and yet give the same results in every pass.
_STEADY = (
    "Assert",
    "CheckNumerics",
    "PrintV2",
    "ReadFile",
    "LookupTableFindV2",
    "LookupTableSizeV2",
)
_DUMMIES = ("DummySeedGenerator", "DummyMemoryCache")
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "RngReadAndSkip")
_LARGE_CONSTANT = 1 << 20
_LARGEST_GRAPH = 3 << 29  # A serialized message ends at 2 GiB.
_LARGEST_VARIABLE = 8  # Numbers. That is enough for a generator's state.


class Shuffle(NamedTuple):
    stage: str
    generator: SeedGenerator
    restarts: bool  # Within a pass.
    cache: str | None  # The stage that keeps its order, if one does.


class Variable(NamedTuple):
    """One of the script's that a function assigns, such as a Keras layer's seed generator."""

    handle: Any
    dtype: Any


class Pipeline:
    _known: ClassVar["weakref.WeakKeyDictionary[Any, Pipeline]"] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, dataset: Any) -> "Pipeline":
        if dataset not in cls._known:
            cls._known[dataset] = cls(dataset)
        return cls._known[dataset]

    def __init__(self, dataset: Any) -> None:
        self.variant, self.spec = tf.data.experimental.to_variant(dataset), dataset.element_spec
        self.outline: Graph | None = None  # Without the large constants. None if there is no graph.
        self.shuffles: list[Shuffle] = []
        self.resources: dict[str, Any] = {}  # The script's own, by the node that is a copy.
        self.variables: dict[str, Variable] = {}  # Likewise.
        self.writers: set[str] = set()  # The stages that assign them.
        self.is_opaque = True  # Whether a function keeps state that cannot be read.
        self.can_rebuild = False
        self.spare: Any = None  # A build that no pass is using.
        self.substitute: Any = None  # The same dataset, with shuffles whose state can be read.
        self.reads_variables = False
        self._is_large = False
        try:
            if _bytes_in(dataset) < _LARGEST_GRAPH:
                self._inspect(dataset)
        except (tf.errors.OpError, VersionMismatch):  # Such as a stage that has no graph.
            self.outline, self.shuffles, self.variables = None, [], {}
            self.is_opaque, self.can_rebuild = True, False

    def _inspect(self, dataset: Any) -> None:
        graph = Graph.of(self.variant)
        if old := [it for it in graph.stages() if it.op in _OLD_SHUFFLES]:
            for stage in old:  # Nothing can reach the generator of one of these.
                stage.op = _OLD_SHUFFLES[stage.op]
                stage.input.append(graph.add("DummySeedGenerator").name)
            self.substitute = graph.dataset(self.spec)
            self.variant = tf.data.experimental.to_variant(self.substitute)
            graph = Graph.of(self.variant)
        self.shuffles = list(_shuffles_in(graph))
        captures = dict(_captures_in(dataset))
        for stage in graph.stages():
            if names := captured_by(stage):
                given = captures.get(called_by(stage)[0].name, ())
                pairs = zip(names, given, strict=False)
                self.resources |= {name: it for name, it in pairs if it.dtype == tf.resource}
        inputs = {it for stage in graph.stages() for it in stage.input}
        self.can_rebuild = not any(_dtype_of(graph, it) for it in inputs - self.resources.keys())
        nodes = list(graph.all_nodes())
        self.reads_variables = any(it.op in _READS for it in nodes)
        self.is_opaque = not self.can_rebuild or any(map(_hides_state, nodes))
        for stage in graph.stages():
            self._find_variables(graph, stage)
        for tensor in (it.attr["value"].tensor for it in graph.proto.node if it.op == "Const"):
            if len(content := tensor.tensor_content) > _LARGE_CONSTANT:
                self._is_large = True
                tensor.Clear()
                tensor.CopyFrom(tf.make_tensor_proto(zlib.crc32(content), tf.int64))
        self.outline = graph.copy()
        for generator in (it.generator for it in self.shuffles if self.can_rebuild):
            if not any(generator.seeds) and generator.reshuffles:
                generator.replace(automatic_seeds())
        self.is_opaque |= not all(any(it.generator.seeds) for it in self.shuffles)
        # Nothing shows when a cache has been filled from these.
        is_late = any(word in it.op for it in nodes for word in _LATE)
        self.is_opaque |= not self.writers.isdisjoint(self.cached_stages())
        self.is_opaque |= is_late and any(it.cache for it in self.shuffles)

    def set_turns(self, counts: Sequence[int]) -> None:
        for shuffle, count in zip(self.shuffles, counts, strict=True):
            shuffle.generator.write(count)

    def cached_stages(self) -> set[str]:
        graph, caches = self.outline, [it for it in self.stages() if "Cache" in it.op]
        return {it.name for cache in caches if graph for it in graph.stages(cache)}

    def _find_variables(self, graph: Graph, stage: Node) -> None:
        if not any(it.op in _WRITES for it in graph.nodes_within(stage)):
            return
        self.writers.add(stage.name)
        function = graph.functions[called_by(stage)[0].name]
        arguments = [it.name for it in function.signature.input_arg]
        captured = dict(zip(arguments[::-1], captured_by(stage)[::-1], strict=False))
        for name in (captured.get(it, "") for it in _assigned_in(graph, function)):
            dtype = name in self.resources and _dtype_of(graph, name)
            is_count = dtype and dtype.is_integer
            if is_count and read_variable(self.resources[name], dtype).size <= _LARGEST_VARIABLE:
                self.variables[name] = Variable(self.resources[name], dtype)
            else:
                self.is_opaque = True

    def graph(self, dropped: Sequence[drops.Drop]) -> Graph:
        """A whole one, which the caller may change."""
        assert self.outline
        graph = Graph.of(self.variant) if self._is_large else self.outline.copy()
        drops.leave_out(graph, dropped)
        return graph

    def stages(self) -> list[Node]:
        return list(self.outline.stages()) if self.outline else []

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return list(self.outline.all_nodes()) if self.outline else []

    @functools.cached_property
    def is_unordered(self) -> bool:
        """Whether a stage may give its elements in the order in which they get ready."""
        options = (
            dataset_options_pb2.Options.FromString(it.attr["serialized_options"].s)
            for it in self.nodes
            if it.op == "OptionsDataset"
        )
        return any(it.HasField("deterministic") and not it.deterministic for it in options) or any(
            "deterministic" in it.attr and it.attr["deterministic"].s == b"false"
            for it in self.nodes
        )

    @property
    def has_cache(self) -> bool:
        return any(word in it.op for it in self.nodes if is_stage(it) for word in _STORING)


def restarting_stages(graph: Graph, stage: Node, restarts: bool = False) -> Iterator[str]:
    """Those that may begin in the middle of a pass, and so on the pipeline's own threads."""
    if restarts := restarts or any(it in stage.op for it in _RESTARTING):
        yield stage.name
    for at, inner in enumerate(graph.inputs_of(stage)):
        is_captured = at > 0 and bool(called_by(stage))
        yield from restarting_stages(graph, inner, restarts or is_captured)


def _shuffles_in(graph: Graph) -> Iterator[Shuffle]:
    restarting = set(restarting_stages(graph, graph.root))
    caches = [it for it in graph.stages() if "Cache" in it.op]
    cache_of = {it.name: cache.name for cache in caches for it in graph.stages(cache)}
    for stage in (it for it in graph.stages() if it.op in SEEDED):
        first, at = SEEDED[stage.op]
        seeds = graph.constant(stage, first), graph.constant(stage, first + 1)
        handle = graph.input(stage, at)
        name = handle.attr["value"].tensor.resource_handle_val[0].name
        flag = "rerandomize_each_iteration" if first == 0 else "reshuffle_each_iteration"
        generator = SeedGenerator.of(name, seeds, stage.attr[flag].b, tensor_of(handle))
        yield Shuffle(stage.name, generator, stage.name in restarting, cache_of.get(stage.name))


def _dtype_of(graph: Graph, name: str) -> Any:
    """None unless that node is the copy of a variable."""
    node = graph.node(name)
    node = graph.input(node, 0) if node.op == "Identity" else node
    return tf.as_dtype(node.attr["dtype"].type) if node.op == "VarHandleOp" else None


def _hides_state(node: Node) -> bool:
    if is_stage(node):
        return bool(node.op == "GeneratorDataset")
    is_known = draws.is_draw(node) or node.op in (*_CALLS, *_STEADY, *_DUMMIES, *_READS, *_WRITES)
    return not is_known and _is_stateful(node.op)


@functools.cache
def _is_stateful(op: str) -> bool:
    return bool(tf.Graph().op_def_for_type(op).is_stateful)


def _assigned_in(graph: Graph, function: Function) -> Iterator[str]:
    """The names that it has for the variables that it assigns."""
    for node in function.node_def:
        if node.op in _WRITES:
            yield node.input[0]
        for called in called_by(node):
            inner = graph.functions[called.name]
            given = captured_by(node) if is_stage(node) else data_inputs(node)
            arguments = [it.name for it in inner.signature.input_arg]
            outer = dict(zip(arguments[::-1], given[::-1], strict=False))
            yield from (outer.get(it, "") for it in _assigned_in(graph, inner))


def objects_in(dataset: Any) -> Iterator[Any]:
    """Python's objects for its stages."""
    waiting = [dataset]
    while waiting:
        yield (stage := waiting.pop())
        waiting += private_api.stage_inputs(stage)()


def _bytes_in(dataset: Any) -> int:
    tensors = (it for stage in objects_in(dataset) for it in private_api.tensors_in(stage))
    return sum(
        (it.shape.num_elements() or 0) * it.dtype.size for it in tensors if it.dtype.is_numeric
    )


def _captures_in(dataset: Any) -> Iterator[tuple[str, list[Any]]]:
    for stage in objects_in(dataset):
        for wrapped in private_api.stage_functions(stage)():
            yield tf.compat.as_str(wrapped.function.name), wrapped.function.captured_inputs
