"""The graph that a v1 Session really runs: a copy of the script's, with other random ops.

The script's own graph stays as it is, so it can be finalized and exported. A Session takes the
tensors that it is given by their names, which are the same in both.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.nodes import MARK, Builder, new_node, output_types
from trainback._adapters.tensorflow.random_ops import Rewriter, Site

GETS_NEXT = ("IteratorGetNext", "IteratorGetNextSync")


class ShadowGraph:
    def __init__(self) -> None:
        self.graph = tf.Graph()  # Only its native part is filled.
        self._operations: dict[str, Any] = {}
        self.has_other_names = False  # A name that is also an older scope's cannot be imported.
        self.uncovered: dict[str, list[str]] = {}  # By the script's node.
        self.inlets: dict[str, str] = {}  # For the same: the node to feed in place of its iterator.
        self._copied = 0
        self._functions: dict[str, Any] = {}
        self._rewriter = Rewriter(self._functions.__getitem__)
        self._ordered_loops: set[bytes] = set()

    def follow(self, graph: Any) -> list[Site]:
        """Copies what the script's graph has gained, and gives the random ops in that."""
        definition, rewriter = graph.as_graph_def(), self._rewriter
        self._functions.update({it.signature.name: it for it in definition.library.function})
        rewriter.sites, rewriter.functions, nodes = [], [], []
        for node in definition.node[self._copied :]:
            rewriter.uncovered, sites = [], len(rewriter.sites)
            nodes += self._with_inlet(node) if node.op in GETS_NEXT else rewriter.node(node)
            if rewriter.uncovered:
                self.uncovered[node.name] = rewriter.uncovered
            if len(rewriter.sites) > sites:
                self._ordered_loops |= private_api.loops_around(
                    graph.get_operation_by_name(node.name)
                )
        for node in nodes:
            if node.op.endswith("Enter") and node.attr["frame_name"].s in self._ordered_loops:
                node.attr["parallel_iterations"].i = 1  # Else two turns could read the same count.
        new = type(definition)(node=nodes, versions=definition.versions, library=definition.library)
        new.library.function.extend(rewriter.functions)
        self._import(new)
        self._copied = len(definition.node)
        return rewriter.sites

    def _with_inlet(self, node: Any) -> list[Any]:
        """A tensor that is fed has no known shape, and other shapes may give other kernels."""
        build = Builder(node, in_function=False)
        outputs, shapes = build.original(), node.attr["output_shapes"].list.shape
        self.inlets[node.name] = outputs[0].partition(":")[0]
        parts = zip(outputs, output_types(node), shapes, strict=True)
        build.finish([build.add("EnsureShape", [it], T=t, shape=shape) for it, t, shape in parts])
        return build.nodes

    def add(self, op: str, inputs: Sequence[str] = (), **attributes: Any) -> str:
        """A node of trainback's own, on the host. Gives its name."""
        node = new_node(f"{MARK}node_{len(self._operations)}", op, inputs, **attributes)
        node.device = "/device:CPU:0"
        versions = self.graph.graph_def_versions
        self._import(tf.compat.v1.GraphDef(node=[node], versions=versions))
        return str(node.name)

    def _import(self, definition: Any) -> None:
        operations = private_api.import_nodes(self.graph, definition, self._operations)
        for node, operation in zip(definition.node, operations, strict=True):
            self._operations[node.name] = operation
            self.has_other_names |= private_api.name_of_operation()(operation) != node.name

    def operation(self, name: str) -> Any:
        return self._operations[name]

    def output(self, name: str, index: int = 0) -> Any:
        return private_api.native_output()(self._operations[name], index)
