"""A dataset as the graph that TensorFlow serializes it to: a tree of stages, and their functions.

The graph is always made from the script's own dataset, and never comes from a snapshot.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

Node = Any  # A NodeDef.
Function = Any  # A FunctionDef.

IGNORE_EXTERNAL_STATE = 1


def is_stage(node: Node) -> bool:
    return "Dataset" in node.op


def data_inputs(node: Node) -> list[str]:
    return [it for it in node.input if not it.startswith("^")]


def called_by(node: Node) -> list[Any]:
    """The attributes that name its functions. Their names can be set."""
    attributes = (node.attr[key] for key in sorted(node.attr))
    return [it for each in attributes for it in (each.func, *each.list.func) if it.name]


def captured_by(stage: Node) -> list[str]:
    """The inputs that a map, a filter or an interleave passes on to its function."""
    has_one = len(called_by(stage)) == 1 and "Targuments" in stage.attr
    count = len(stage.attr["Targuments"].list.type) if has_one else 0
    first = 1 + (len(stage.attr["Tstate"].list.type) if "Tstate" in stage.attr else 0)
    return list(stage.input[first : first + count])


def set_types(node: Node, key: str, types: Any) -> None:
    node.attr[key].list.SetInParent()
    node.attr[key].list.type[:] = types


def set_elements(stage: Node, types: list[int]) -> None:
    set_types(stage, "output_types", types)
    for _ in types:
        stage.attr["output_shapes"].list.shape.add(unknown_rank=True)


def add_node(nodes: Any, name: str, op: str, inputs: Any = (), **attributes: Any) -> Node:
    """An attribute is a type, a string, an integer or an AttrValue."""
    node = nodes.add(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        if isinstance(value, tf.DType):
            node.attr[key].type = value.as_datatype_enum
        elif isinstance(value, bool):
            node.attr[key].b = value
        elif isinstance(value, int):
            node.attr[key].i = value
        elif isinstance(value, str):
            node.attr[key].s = value.encode()
        else:
            node.attr[key].CopyFrom(value)
    return node


def add_constant(nodes: Any, name: str, value: Any, dtype: Any = tf.int64) -> Node:
    node = add_node(nodes, name, "Const", dtype=dtype)
    tensor = node.attr["value"].tensor
    if dtype == tf.resource:
        tensor.ParseFromString(tf.io.serialize_tensor(value).numpy())
    else:
        tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return node


def tensor_of(constant: Node) -> Any:
    value = constant.attr["value"].tensor
    with tf.device("CPU:0"):
        return tf.io.parse_tensor(value.SerializeToString(), tf.as_dtype(value.dtype))


class Graph:
    def __init__(self, serialized: bytes) -> None:
        self.proto = tf.compat.v1.GraphDef.FromString(serialized)
        self.nodes = {it.name: it for it in self.proto.node}
        self.functions = {it.signature.name: it for it in self.proto.library.function}

    @classmethod
    def of(cls, variant: Any) -> "Graph":
        """It holds copies of the variables and tables, and the shuffles' own seed generators."""
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=variant, external_state_policy=IGNORE_EXTERNAL_STATE
        )
        return cls(serialized.numpy())

    def copy(self) -> "Graph":
        return Graph(self.proto.SerializeToString())

    @property
    def root(self) -> Node:
        return self.input(self.nodes["dataset"], 0)

    def set_root(self, stage: Node) -> None:
        self.nodes["dataset"].input[0] = stage.name

    def input(self, node: Node, at: int) -> Node:
        return self.node(node.input[at])

    def node(self, output: str) -> Node:
        return self.nodes[output.partition(":")[0]]

    def constant(self, node: Node, at: int) -> Any:
        value = tensor_of(self.input(node, at)).numpy()
        return value.item() if isinstance(value, np.generic) else value

    def inputs_of(self, stage: Node) -> list[Node]:
        return list(filter(is_stage, map(self.node, data_inputs(stage))))

    def stages(self, last: Node = None) -> Iterator[Node]:
        """That one first, and then all that it reads from."""
        waiting = [last or self.root]
        while waiting:
            yield (stage := waiting.pop())
            waiting += reversed(self.inputs_of(stage))

    def nodes_within(self, node: Node) -> Iterator[Node]:
        """Those of its functions and of theirs, once for each call."""
        for called in called_by(node):
            for inner in self.functions[called.name].node_def:
                yield inner
                yield from self.nodes_within(inner)

    def all_nodes(self, last: Node = None) -> Iterator[Node]:
        for stage in self.stages(last):
            yield stage
            yield from self.nodes_within(stage)

    def add(self, op: str, inputs: Any = (), **attributes: Any) -> Node:
        node = add_node(self.proto.node, f"added/{len(self.nodes)}", op, inputs, **attributes)
        self.nodes[node.name] = node
        return node

    def add_like(self, stage: Node, op: str, *inputs: str, **attributes: Any) -> Node:
        """A stage that reads from that one, and has elements of the same kind."""
        node = self.add(op, [stage.name, *inputs], **attributes)
        set_elements(node, output_types(stage))
        if "output_shapes" in stage.attr:
            node.attr["output_shapes"].CopyFrom(stage.attr["output_shapes"])
        return node

    def add_constant(self, value: Any, dtype: Any = tf.int64) -> str:
        node = add_constant(self.proto.node, f"added/{len(self.nodes)}", value, dtype)
        self.nodes[node.name] = node
        return str(node.name)

    def add_function(self, name: str, like: Function = None) -> Function:
        function = self.proto.library.function.add()
        if like:
            function.CopyFrom(like)
        function.signature.name = name = f"{name}_{len(self.functions)}"
        self.functions[name] = function
        return function

    def dataset(self, spec: Any = None) -> Any:
        """Without a spec, its elements are flat tuples."""
        spec = flat_spec(self.root) if spec is None else spec
        with tf.device("CPU:0"):
            variant = tf.raw_ops.DatasetFromGraph(graph_def=self.proto.SerializeToString())
            return tf.data.experimental.from_variant(variant, spec)


def output_types(stage: Node) -> list[int]:
    """The readers of files have no attribute for them."""
    key = "Toutput_types" if "Toutput_types" in stage.attr else "output_types"
    return list(stage.attr[key].list.type) if key in stage.attr else [tf.string.as_datatype_enum]


def flat_spec(stage: Node) -> tuple[Any, ...]:
    return tuple(tf.TensorSpec(None, it) for it in output_types(stage))
