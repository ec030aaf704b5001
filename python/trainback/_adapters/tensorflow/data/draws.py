"""Gives the stateful random ops in a pipeline's functions counters that can be read and set.

Such an op starts at 0 with each iterator, and moves on by 256 blocks for each value. Its stateless
twin at that counter has the same bits. If a map draws as many values for each element, the counter
follows from the element's place, and the map stays parallel. Else each op counts in a variable, and
the map takes one element after the other.
"""

import math
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.data.cells import Cell
from trainback._adapters.tensorflow.data.graph import (
    Function,
    Graph,
    Node,
    add_constant,
    add_node,
    called_by,
    captured_by,
    data_inputs,
    is_stage,
    set_elements,
    set_types,
)

_TWINS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
}
# These have TensorFlow's bits only in their own kernels. Their twins take a seed, at this input.
_SEEDED_TWINS = {
    "SampleDistortedBoundingBoxV2": ("StatelessSampleDistortedBoundingBox", 3),
    "Multinomial": ("StatelessMultinomial", 2),
}
_PLAIN_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "Case")
_BLOCKS_A_VALUE = 256
_PHILOX = 1
MAPS = ("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")


def is_draw(node: Node) -> bool:
    return "seed" in node.attr and "seed2" in node.attr


def is_unseeded(node: Node) -> bool:
    return is_draw(node) and not (node.attr["seed"].i or node.attr["seed2"].i)


def has_draws(graph: Graph, node: Node) -> bool:
    return any(map(is_draw, graph.nodes_within(node)))


def follows_place(graph: Graph, stage: Node, is_racing: bool) -> bool:
    """Whether it is a map whose draws depend only on the element's place. One that `is_racing`
    has no bits of its own to keep, and nor has an op without a seed."""

    def fits(node: Node, function: Function, is_certain: bool) -> bool:
        if not is_draw(node):
            is_call = node.op in _PLAIN_CALLS
            return (is_call or node.op in _BRANCHES) and all_fit(node, is_certain and is_call)
        if is_racing or is_unseeded(node):
            return node.op in (*_TWINS, *_SEEDED_TWINS)
        return is_certain and node.op in _TWINS and _size_of(node, function) is not None

    def all_fit(caller: Node, is_certain: bool) -> bool:
        return all(
            fits(node, function, is_certain)
            for function in (graph.functions[it.name] for it in called_by(caller))
            for node in function.node_def
            if is_draw(node) or has_draws(graph, node)
        )

    return stage.op in MAPS and all_fit(stage, is_certain=True)


def can_count(graph: Graph, stage: Node) -> bool:
    """Two calls of one function have an op each only where TensorFlow inlines them."""
    calls = [it for it in graph.nodes_within(stage) if has_draws(graph, it)]
    names = [called.name for it in calls for called in called_by(it)]
    is_clear = len(set(names)) == len(names) or all(it.op in _PLAIN_CALLS for it in calls)
    return is_clear and all(it.op in _TWINS for it in graph.nodes_within(stage) if is_draw(it))


def _size_of(draw: Node, function: Function) -> int | None:
    name = draw.input[0].partition(":")[0]
    shape = next((it for it in function.node_def if it.name == name and it.op == "Const"), None)
    return shape and math.prod(tf.make_ndarray(shape.attr["value"].tensor).tolist())


class Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.counters: list[Cell] = []
        self.places: dict[str, Node] = {}  # The ranges that count elements, by the zip of each.
        self.salt: Cell | None = None  # The seed of the ops that have none.
        self.varies_by_pass = True  # Not for ops whose results a cache keeps.
        self._unseeded = 0

    def _new_counter(self) -> Cell:
        self.counters.append(Cell(0))
        return self.counters[-1]

    def follow_place(self, stage: Node, restarts: bool) -> None:
        """A stage before the map adds each element's place to it. If the map `restarts` within a
        pass, its ops go on counting, which takes a variable."""
        graph = self._graph
        function = self._copy_called(stage.attr["f"].func)
        count = len(function.signature.input_arg) - len(captured_by(stage))
        types = [it.type for it in function.signature.input_arg[:count]]
        if restarts:
            numbering = graph.add("MapDataset", stage.input[:1], preserve_cardinality=True)
            numbering.attr["f"].func.name = self._numbering(types, self._new_counter())
            set_types(numbering, "Targuments", [])
        else:
            places = graph.add("RangeDataset", [graph.add_constant(it) for it in (0, 2**62, 1)])
            set_elements(places, [tf.int64.as_datatype_enum])
            numbering = graph.add("ZipDataset", [stage.input[0], places.name], N=2)
            self.places[numbering.name] = places
        set_elements(numbering, [*types, tf.int64.as_datatype_enum])
        stage.input[0] = numbering.name
        self._pass_place(function, count)

    def _numbering(self, types: list[int], place: Cell) -> str:
        function = self._graph.add_function("trainback_place")
        signature, nodes = function.signature, function.node_def
        signature.is_stateful = True
        for at, kind in enumerate(types):
            signature.input_arg.add(name=f"given_{at}", type=kind)
            signature.output_arg.add(name=f"passed_{at}", type=kind)
            function.ret[f"passed_{at}"] = f"given_{at}"
        handle = _handle_of(place, nodes, "handle")
        add_node(nodes, "count", "ResourceCountUpTo", [handle], limit=2**63 - 1, T=tf.int64)
        signature.output_arg.add(name="place", type=tf.int64.as_datatype_enum)
        function.ret["place"] = "count:output:0"
        return str(signature.name)

    def _pass_place(self, function: Function, at: int) -> None:
        place = "trainback_place"
        _insert_argument(function, at, place)
        for node in list(function.node_def):
            if is_draw(node):
                self._place_draw(function, node, place)
            elif has_draws(self._graph, node):
                node.input.insert(len(data_inputs(node)), place)
                node.attr["Tin"].list.type.append(tf.int64.as_datatype_enum)
                for inner in map(self._copy_called, called_by(node)):
                    self._pass_place(inner, len(inner.signature.input_arg))

    def _place_draw(self, function: Function, draw: Node, place: str) -> None:
        add = _Helpers(function, draw)
        size = _size_of(draw, function) if draw.op in _TWINS else None
        stride = 2**32 if size is None else size * _BLOCKS_A_VALUE
        blocks = add("blocks", "Mul", "z", [place, add.constant("stride", stride)], T=tf.int64)
        self._make_stateless(function, draw, blocks)

    def count_in_variables(self, caller: Node) -> None:
        for called in called_by(caller):
            function = self._copy_called(called)
            for node in list(function.node_def):
                if is_draw(node):
                    self._count_draw(function, node)
                elif has_draws(self._graph, node):
                    self.count_in_variables(node)

    def _count_draw(self, function: Function, draw: Node) -> None:
        add, long = _Helpers(function, draw), tf.int64
        handle = _handle_of(
            self._new_counter(), function.node_def, f"{draw.name}/trainback_counter"
        )
        shape = add("shape64", "Cast", "y", draw.input[:1], SrcT=draw.attr["T"], DstT=long)
        size = add("size", "Prod", "output", [shape, add.constant("axis", 0)], T=long, Tidx=long)
        count = add("count", "ReadVariableOp", "value", [handle], dtype=long)
        add(
            "move",
            "AssignVariableOp",
            "",
            [handle, add("sum", "AddV2", "z", [count, size], T=long)],
            dtype=long,
        )
        inputs = [count, add.constant("stride", _BLOCKS_A_VALUE), f"^{draw.name}/trainback_move"]
        self._make_stateless(function, draw, add("blocks", "Mul", "z", inputs, T=long))

    def _make_stateless(self, function: Function, draw: Node, blocks: str) -> None:
        add, long = _Helpers(function, draw), tf.int64
        self._unseeded += is_unseeded(draw)
        if is_unseeded(draw) and self.varies_by_pass:
            self.salt = self.salt or Cell(0)
            handle = _handle_of(self.salt, function.node_def, f"{draw.name}/trainback_salt")
            seed, seed2 = (
                self._unseeded,
                add("seed2", "ReadVariableOp", "value", [handle], dtype=long),
            )
        else:
            seed = self._unseeded if is_unseeded(draw) else draw.attr["seed"].i
            seed2 = add.constant("seed2", draw.attr["seed2"].i)
        inputs, op = list(draw.input), draw.op
        del draw.attr["seed"], draw.attr["seed2"]
        if op in _SEEDED_TWINS:
            draw.op, at = _SEEDED_TWINS[op]
            first = add("first", "AddV2", "z", [blocks, add.constant("seed", seed)], T=long)
            inputs.insert(at, add("seeds", "Pack", "output", [first, seed2], T=long, N=2))
            draw.attr["Tseed"].type = long.as_datatype_enum
        else:
            words = add("words", "Pack", "output", [blocks, seed2], T=long, N=2)
            inputs[1:1] = (
                add.constant("key", [seed % 2**64], tf.uint64),
                add("position", "Bitcast", "output", [words], T=long, type=tf.uint64),
                add.constant("algorithm", _PHILOX, tf.int32),
            )
            draw.op = _TWINS[op]
            for old, new in (("T", "Tshape"), ("Tout", "dtype")):
                if old in draw.attr:
                    draw.attr[new].CopyFrom(draw.attr.pop(old))
        draw.input[:] = inputs

    def _copy_called(self, called: Any) -> Function:
        function = self._graph.add_function(called.name, self._graph.functions[called.name])
        called.name = function.signature.name
        return function

    def make_sequential(self, node: Node) -> None:
        """Also the datasets that its functions make, which would draw side by side."""
        if is_stage(node):
            _as_sequential(node)
        for called in called_by(node):
            for inner in self._copy_called(called).node_def:
                if inner.op == "PrefetchDataset":
                    inner.op = "SkipDataset"
                    inner.input[1] = f"{inner.name}/none:output:0"
                    _keep_attributes(inner)
                    add_constant(
                        self._graph.functions[called.name].node_def, f"{inner.name}/none", 0
                    )
                else:
                    self.make_sequential(inner)


# By parallel stage: the sequential one, and how many of the last inputs that lacks.
SEQUENTIAL = {
    "ParallelMapDataset": ("MapDataset", 1),
    "ParallelMapDatasetV2": ("MapDataset", 1),
    "ParallelFilterDataset": ("FilterDataset", 1),
    "ParallelInterleaveDatasetV4": ("InterleaveDataset", 3),
    "LegacyParallelInterleaveDatasetV2": ("InterleaveDataset", 2),
}


def _as_sequential(stage: Node) -> None:
    if stage.op in SEQUENTIAL:
        stage.op, dropped = SEQUENTIAL[stage.op]
        end = len(data_inputs(stage))
        del stage.input[end - dropped : end]
        _keep_attributes(stage)


def _keep_attributes(node: Node) -> None:
    known = {it.name for it in tf.Graph().op_def_for_type(node.op).attr}
    for key in set(node.attr) - known:
        del node.attr[key]


def _handle_of(cell: Cell, nodes: Any, name: str) -> str:
    node = add_node(nodes, name, "VarHandleOp", shared_name=cell.name, dtype=cell.dtype)
    node.attr["shape"].shape.SetInParent()
    return f"{name}:resource:0"


def _insert_argument(function: Function, at: int, name: str) -> None:
    arguments = function.signature.input_arg
    for attribute in function.attr.values():
        if arguments and len(attribute.list.shape) == len(arguments):
            attribute.list.shape.insert(at, tf.TensorShape([]).as_proto())
    for later in sorted((it for it in function.arg_attr if it >= at), reverse=True):
        function.arg_attr[later + 1].CopyFrom(function.arg_attr.pop(later))
    function.resource_arg_unique_id.clear()
    arguments.add(name=name, type=tf.int64.as_datatype_enum)
    arguments.insert(at, arguments.pop())


class _Helpers:
    """Adds the nodes that serve one draw. Each call gives the name of the new node's output."""

    def __init__(self, function: Function, draw: Node) -> None:
        self._nodes, self._stem = function.node_def, f"{draw.name}/trainback_"

    def __call__(self, name: str, op: str, output: str, inputs: Any, **attributes: Any) -> str:
        add_node(self._nodes, self._stem + name, op, inputs, **attributes)
        return f"{self._stem}{name}:{output}:0"

    def constant(self, name: str, value: Any, dtype: Any = tf.int64) -> str:
        add_constant(self._nodes, self._stem + name, value, dtype)
        return f"{self._stem}{name}:output:0"
