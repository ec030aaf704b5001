"""Writes the nodes that take the place of one node, in a GraphDef or in a FunctionDef."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api

MARK = "trainback_"  # In the name of each node and function that is not the script's.
_MARKED = re.compile(rf"[/_]{MARK}\d+")
_HOST = "/device:CPU:0"


@functools.cache
def op_def_of(op: str) -> Any:
    """None for the name of a function."""
    return private_api.find_op_def()(op)


def types_of(node: Any, arguments: Any) -> list[Any]:
    defaults = {it.name: it.default_value for it in op_def_of(node.op).attr}

    def value(name: str) -> Any:
        return node.attr[name] if name in node.attr else defaults[name]

    types = []
    for it in arguments:
        if it.type_list_attr:
            types += value(it.type_list_attr).list.type
        else:
            types.append(it.type or value(it.type_attr).type)
    return [tf.as_dtype(it) for it in types]


def output_types(node: Any) -> list[Any]:
    return types_of(node, op_def_of(node.op).output_arg)


def without_marks(message: str) -> str:
    """An error then names the script's own nodes and functions."""
    return _MARKED.sub("", message)


def new_node(name: str, op: str, inputs: Sequence[str], **attributes: Any) -> Any:
    node = tf.compat.v1.NodeDef(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        node.attr[key].CopyFrom(_attribute(key, value))
    return node


def _attribute(name: str, value: Any) -> Any:
    kind = tf.compat.v1.AttrValue
    if isinstance(value, kind):
        return value
    if name == "shape":
        return kind(shape=tf.TensorShape(value).as_proto())
    if isinstance(value, tf.DType):
        return kind(type=value.as_datatype_enum)
    if isinstance(value, list):
        return kind(list=kind.ListValue(type=[it.as_datatype_enum for it in value]))
    return kind(s=value.encode()) if isinstance(value, str) else kind(i=value)


class Builder:
    """Its calls take and give tensors by their names."""

    def __init__(self, node: Any, in_function: bool) -> None:
        self._node, self._in_function = node, in_function
        self.nodes: list[Any] = []
        self._ops: dict[str, str] = {}
        self.inputs = [it for it in node.input if not it.startswith("^")]
        # Whatever has no input waits for this, and so lies in the node's loop and branch.
        kind = types_of(node, op_def_of(node.op).input_arg)[0]
        self._anchor = self.add(
            "Identity", [self.inputs[0], *node.input[len(self.inputs) :]], T=kind
        )
        self.inputs[0] = self._anchor

    def add(self, op: str, inputs: list[str], after: Sequence[str] = (), **attributes: Any) -> str:
        """On the node's own device. Gives the first output."""
        awaited = [f"^{it.partition(':')[0]}" for it in (after if inputs else [self._anchor])]
        name = f"{self._node.name}/{MARK}{len(self.nodes)}"
        self.nodes.append(new_node(name, op, [*inputs, *awaited], **attributes))
        self.nodes[-1].device, self._ops[name] = self._node.device, op
        return self.output(name, 0)

    def host(self, op: str, inputs: list[str], after: Sequence[str] = (), **attributes: Any) -> str:
        output = self.add(op, inputs, after, **attributes)
        self.nodes[-1].device = _HOST
        return output

    def constant(self, value: Any, dtype: Any = tf.int64) -> str:
        tensor = tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(value, dtype))
        return self.host("Const", [], value=tensor, dtype=dtype)

    def original(self) -> list[str]:
        """Adds the node itself under another name, and gives its outputs."""
        first = self.add(self._node.op, self.inputs)
        for key, value in self._node.attr.items():
            self.nodes[-1].attr[key].CopyFrom(value)
        return [self.output(first, at) for at in range(len(output_types(self._node)))]

    def output(self, tensor: str, index: int) -> str:
        """Another of the same node."""
        name = tensor.partition(":")[0]
        arguments = op_def_of(self._ops[name]).output_arg
        if not self._in_function or not arguments:
            return f"{name}:{index}"
        if arguments[0].type_list_attr:
            return f"{name}:{arguments[0].name}:{index}"
        return f"{name}:{arguments[index].name}:0"

    def finish(self, outputs: list[str], after: Sequence[str] = ()) -> None:
        """Gives these the name of the node."""
        types = output_types(self._node)
        if len(outputs) == 1:
            self.add("Identity", outputs, after, T=types[0])
        else:
            self.add("IdentityN", outputs, after, T=types)
        self.nodes[-1].name = self._node.name

    def renamed_outputs(self) -> dict[str, str]:
        name, arguments = self._node.name, op_def_of(self._node.op).output_arg
        return {f"{name}:{it.name}:0": f"{name}:output:{at}" for at, it in enumerate(arguments)}
