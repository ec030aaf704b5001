"""Stand-ins for a pipeline's elements. Each knows its records, and can make its value on demand.

An element is a pair of a Maker and what that made it of, since a pass has millions of them.
"""

import collections
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.data import private_api
from trainback._adapters.tensorflow.data.cells import Cell, read_variable
from trainback._adapters.tensorflow.data.files import RecordFile
from trainback._adapters.tensorflow.data.graph import Graph, Node, called_by, captured_by, tensor_of
from trainback._adapters.tensorflow.data.pipeline import Pipeline

Element = tuple["Maker", Any]
Origin = tuple[bytes, int, int]  # The file, the index and the offset.


class Unknown(Exception):
    """The pipeline does something that cannot be followed."""


class AtFault(Exception):
    def __init__(self, element: Element, maker: "Maker") -> None:
        """`maker` has failed on that element."""
        self.element, self.maker = element, maker


class Maker:
    stage: Node = None  # If it is one of the pipeline's own graph, and has an input.

    def parts(self, made_of: Any) -> list[Element]:
        return []

    def rows(self, made_of: Any) -> list[list[Origin]]:
        """The records of each row. An element that is no batch has one row."""
        return [row for part in self.parts(made_of) for row in rows_of(part)]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        """Its flat tensors, from those of its parts."""
        raise Unknown


def rows_of(element: Element) -> list[list[Origin]]:
    return element[0].rows(element[1])


class Values:
    """Makes each element once. Raises AtFault for one whose stage fails as the pipeline did."""

    def __init__(self, error: type[Exception] | None = None) -> None:
        self._error = error or ()
        self._made: dict[int, tuple[Element, list[Any]]] = {}

    def read_ahead(self, elements: list[Element]) -> None:
        """Reads their records with one pass through each file."""
        found: dict[InFile, dict[int, Element]] = collections.defaultdict(dict)
        for element in (it for each in elements for it in _within(each)):
            if type(element[0]) is InFile:
                found[element[0]][element[1][0]] = element
        for maker, by_index in found.items():
            ordered = [by_index[it] for it in sorted(by_index)]
            values = maker.file.values([it[1][1] for it in ordered])
            self._made |= {id(it): (it, value) for it, value in zip(ordered, values, strict=True)}

    def of(self, element: Element) -> list[Any]:
        if id(element) not in self._made:
            maker, made_of = element
            parts = list(map(self.of, maker.parts(made_of)))
            try:
                self._made[id(element)] = element, maker.value(made_of, parts)
            except self._error:
                culprit = made_of if type(maker) is Called else element
                raise AtFault(culprit, maker) from None
        return self._made[id(element)][1]


def _within(element: Element) -> Iterator[Element]:
    yield element
    for part in element[0].parts(element[1]):
        yield from _within(part)


class InFile(Maker):
    """Made of its index and its span."""

    def __init__(self, file: RecordFile) -> None:
        self.file = file

    def rows(self, made_of: Any) -> list[list[Origin]]:
        return [[(self.file.path, made_of[0], made_of[1][0])]]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        return next(self.file.values([made_of[1]]))


class Number(Maker):
    def rows(self, made_of: Any) -> list[list[Origin]]:
        return [[(b"", made_of, -1)]]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        return [tf.constant(made_of, tf.int64)]


class Slice(Number):
    """Made of its row, or of None for the whole tensors."""

    def __init__(self, constants: list[Node]) -> None:
        self._constants = constants
        self._tensors: list[Any] = []

    def rows(self, made_of: Any) -> list[list[Origin]]:
        return [[]] if made_of is None else super().rows(made_of)

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        self._tensors = self._tensors or list(map(tensor_of, self._constants))
        return [it if made_of is None else tf.gather(it, made_of) for it in self._tensors]


class Called(Maker):
    """What a stage's function makes of an element."""

    def __init__(self, graph: Graph, stage: Node, pipeline: Pipeline | None) -> None:
        """`pipeline` is the graph's, unless a function has made the graph."""
        self._graph, self._stage, self._pipeline = graph, stage, pipeline
        self._captured: list[Any] | None = None
        self.stage = stage if pipeline else None

    def parts(self, made_of: Any) -> list[Element]:
        return [made_of]

    def _capture(self, name: str) -> Any:
        node, pipeline = self._graph.node(name), self._pipeline
        if pipeline and name in pipeline.variables:  # The script's must not change.
            return Cell(read_variable(*pipeline.variables[name])).handle
        if pipeline and name in pipeline.resources:
            return pipeline.resources[name]
        if node.op == "Const":
            return tensor_of(node)
        graph = self._graph.copy()  # A copy of a variable or a table, or a dataset.
        graph.set_root(graph.add("TensorDataset", [name]))
        kind = self._stage.attr["Targuments"].list.type[captured_by(self._stage).index(name)]
        graph.root.attr["Toutput_types"].list.type.append(kind)
        graph.root.attr["output_shapes"].list.shape.add()
        return private_api.new_iterator()(graph.dataset()).get_next()[0]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        if self._captured is None:
            private_api.register_functions(self._graph.functions.values())
            self._captured = list(map(self._capture, captured_by(self._stage)))
        name = called_by(self._stage)[0].name
        types = [it.type for it in self._graph.functions[name].signature.output_arg]
        arguments = [*parts[0], *self._captured]
        return list(tf.raw_ops.StatefulPartitionedCall(args=arguments, Tout=types, f=name))


class Inner(Maker):
    """Made of an element, and one of the dataset that a function has made of that."""

    def parts(self, made_of: Any) -> list[Element]:
        return [made_of[1]]

    def rows(self, made_of: Any) -> list[list[Origin]]:
        inner = rows_of(made_of[1])
        outer = [it for row in rows_of(made_of[0]) for it in row]
        return [row if any(it[0] for it in row) else outer for row in inner]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        return parts[0]


class Zipped(Maker):
    def parts(self, made_of: Any) -> list[Element]:
        return list(made_of)

    def rows(self, made_of: Any) -> list[list[Origin]]:
        """A count that is zipped with data, as by enumerate(), is no record."""
        each = [rows_of(it) for it in made_of if type(it[0]) is not Number] or [rows_of(made_of[0])]
        if len(set(map(len, each))) > 1:
            return [row for rows in each for row in rows]
        return [
            list(dict.fromkeys(it for row in rows for it in row))
            for rows in zip(*each, strict=True)
        ]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        return [it for part in parts for it in part]


class Stacked(Maker):
    def __init__(self, stage: Node, is_outer: bool) -> None:
        self._is_padded, self.stage = "Padded" in stage.op, stage if is_outer else None

    def parts(self, made_of: Any) -> list[Element]:
        return list(made_of)

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        if self._is_padded:
            raise Unknown
        shapes = [tuple(tuple(it.shape) for it in part) for part in parts]
        usual = collections.Counter(shapes).most_common(1)[0][0]
        if odd := [it for it, shape in zip(made_of, shapes, strict=True) if shape != usual]:
            raise AtFault(odd[0], self)
        if any(it.dtype == tf.variant for it in parts[0]):
            raise Unknown
        return [tf.stack(it) for it in zip(*parts, strict=True)]


class Row(Maker):
    """Made of a batch, a row of it, and how many it has."""

    def parts(self, made_of: Any) -> list[Element]:
        return [made_of[0]]

    def rows(self, made_of: Any) -> list[list[Origin]]:
        rows = rows_of(made_of[0])
        return [rows[made_of[1]] if len(rows) == made_of[2] else [it for row in rows for it in row]]

    def value(self, made_of: Any, parts: list[list[Any]]) -> list[Any]:
        return [it[made_of[1]] for it in parts[0]]
