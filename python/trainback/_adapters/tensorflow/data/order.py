"""Repeats the order of a pass with stand-ins for its elements, so that next to nothing is read.

TensorFlow itself runs only what decides the order by the values, such as a filter's test.
"""

import collections
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow.data import elements
from trainback._adapters.tensorflow.data.build import cycle_length
from trainback._adapters.tensorflow.data.elements import Called, Element, Unknown, Values
from trainback._adapters.tensorflow.data.files import READERS, RecordFile
from trainback._adapters.tensorflow.data.graph import Graph, Node, called_by, captured_by
from trainback._adapters.tensorflow.data.pipeline import Pipeline
from trainback._adapters.tensorflow.data.start import Start
from trainback._adapters.tensorflow.data.verdicts import verdicts_of

Elements = Iterator[Element]
_WORDS = 1 << 14  # Of a Philox stream, at a time.
_STRIDE = 1 << 12  # Elements that are passed over between two looks at the clock.
_PASSING = ("Prefetch", "Options", "AssertCardinality", "Model", "AssertNext", "AssertPrev")
# By kind of stage: the method of Order that follows it.
_FOLLOWERS = {
    "Range": "range",
    "Tensor": "tensors",
    "TensorSlice": "tensors",
    "Map": "map",
    "Batch": "batch",
    "PaddedBatch": "batch",
    "Unbatch": "unbatch",
    "Take": "slice",
    "Skip": "slice",
    "Shard": "slice",
    "Repeat": "repeat",
    "Concatenate": "concatenate",
    "Zip": "zip",
    "Cache": "cache",
    "Shuffle": "shuffle",
    "ShuffleAndRepeat": "repeat",
    "Filter": "filter",
    "FlatMap": "flat_map",
    "Interleave": "interleave",
}


_SKIPPING = ("Map", "Batch", "PaddedBatch", "Repeat", "ShuffleAndRepeat")  # Faster than one by one.
# With any of these before it, the turns of a repeat may differ in length.
_UNEVEN = ("Filter", "Unbatch", "Take", "Skip", "Shard")


class TooSlow(Unknown):
    pass


class Made(list[Element]):
    """The elements that the stages have made, in that order."""

    deadline = 0.0

    def forget(self) -> None:
        self.clear()
        if time.monotonic() > self.deadline:
            raise TooSlow


def _kind_of(stage: Node) -> str:
    return str(stage.op.partition("Dataset")[0].removeprefix("Legacy").removeprefix("Parallel"))


class Order:
    def __init__(self, graph: Graph, made: Made, outer: tuple[Pipeline, Start] | None) -> None:
        """`outer` is None for the graph of a dataset that a function has made."""
        self._graph, self._made, self._outer = graph, made, outer
        self._pipeline = outer[0] if outer else None
        pairs = list(zip(outer[0].shuffles, outer[1].turns, strict=True)) if outer else []
        self._generators = {it.stage: it.generator for it, _ in pairs}
        self._turns: dict[Any, int] = collections.Counter({it.generator: at for it, at in pairs})
        self._caches: dict[str, list[Element]] = {}
        self._verdicts: dict[str, Iterator[Any] | None] = {}

    def of(self, stage: Node, skipped: int = 0) -> Elements:
        """Its elements, without the first `skipped`."""
        if (kind := _kind_of(stage)) in _PASSING:
            return self._input(stage, skipped)
        if kind not in _FOLLOWERS and stage.op not in READERS:
            raise Unknown
        follow: Callable[..., Elements] = getattr(self, f"_{_FOLLOWERS.get(kind, 'records')}")
        if kind in _SKIPPING:
            return follow(stage, skipped)
        found = follow(stage)
        self._pass_over(found, skipped)
        return found

    def _pass_over(self, given: Elements, count: int) -> int:
        """Returns how many there were."""
        passed = 0
        while more := len([*itertools.islice(given, min(count - passed, _STRIDE))]):
            passed += more
            self._made.forget()
        return passed

    def _input(self, stage: Node, skipped: int = 0) -> Elements:
        return self.of(self._graph.input(stage, 0), skipped)

    def _noted(self, maker: elements.Maker, given: Any) -> Elements:
        note = self._made.append
        for it in given:
            note(element := (maker, it))
            yield element

    def _records(self, stage: Node) -> Elements:
        for path in np.ravel(np.array(self._graph.constant(stage, 0), object)):
            file = RecordFile(self._graph, stage, path)
            yield from self._noted(elements.InFile(file), enumerate(file.spans()))

    def _range(self, stage: Node) -> Elements:
        numbers = range(*(self._graph.constant(stage, at) for at in range(3)))
        return zip(itertools.repeat(elements.Number()), numbers)

    def _tensors(self, stage: Node) -> Elements:
        constants = list(map(self._graph.node, stage.input))
        if any(it.op != "Const" for it in constants):
            raise Unknown
        shape = constants[0].attr["value"].tensor.tensor_shape
        rows: Any = [None] if stage.op == "TensorDataset" else range(shape.dim[0].size)
        return zip(itertools.repeat(elements.Slice(constants)), rows)

    def _map(self, stage: Node, skipped: int) -> Elements:
        return self._noted(Called(self._graph, stage, self._pipeline), self._input(stage, skipped))

    def _batch(self, stage: Node, skipped: int) -> Elements:
        size, drops = self._graph.constant(stage, 1), self._graph.constant(stage, -1)
        given = self._input(stage, skipped * size)
        batches = iter(lambda: list(itertools.islice(given, size)), [])
        whole = (it for it in batches if len(it) == size or not drops)
        return self._noted(elements.Stacked(stage, bool(self._outer)), whole)

    def _slice(self, stage: Node) -> Elements:
        given, count = self._input(stage), self._graph.constant(stage, 1)
        if stage.op == "ShardDataset":
            return itertools.islice(given, self._graph.constant(stage, 2), None, count)
        if stage.op == "TakeDataset":
            return given if count < 0 else itertools.islice(given, count)
        return iter(()) if count < 0 else itertools.islice(given, count, None)

    def _repeat(self, stage: Node, skipped: int) -> Elements:
        is_fused = "Shuffle" in stage.op
        count = self._graph.constant(stage, 4 if is_fused else 1)
        is_even = not any(_kind_of(it) in _UNEVEN for it in self._graph.all_nodes(stage))
        turn = 0
        while count < 0 or turn < count:
            before, turn = dict(self._turns), turn + 1
            given = self._shuffle(stage) if is_fused else self._input(stage)
            length = self._pass_over(given, skipped)
            skipped -= length
            for element in given:
                length += 1
                yield element
            if not length:
                return
            if is_even and turn > 1:  # A cache makes the first turn differ from the others.
                jumped, skipped = divmod(skipped, length)
                turn += jumped
                for key, used in self._turns.items():
                    self._turns[key] += jumped * (used - before.get(key, 0))

    def _concatenate(self, stage: Node) -> Elements:
        return itertools.chain.from_iterable(map(self.of, self._graph.inputs_of(stage)))

    def _zip(self, stage: Node) -> Elements:
        parts = zip(*map(self.of, self._graph.inputs_of(stage)), strict=False)
        return zip(itertools.repeat(elements.Zipped()), parts)

    def _cache(self, stage: Node) -> Elements:
        if stage.name in self._caches:
            yield from self._caches[stage.name]
            return
        kept = []
        for element in self._input(stage):
            kept.append(element)
            yield element
        self._caches[stage.name] = kept

    def _shuffle(self, stage: Node) -> Elements:
        size, words = self._graph.constant(stage, 1), _philox(*self._next_seeds(stage))
        return _shuffled(self._input(stage), size if size > 0 else 2**62, words)

    def _next_seeds(self, stage: Node) -> tuple[int, int]:
        generator = self._generators.get(stage.name)
        own = self._graph.constant(stage, 2), self._graph.constant(stage, 3)
        if not any(seeds := generator.seeds if generator else own):
            raise Unknown
        if not stage.attr["reshuffle_each_iteration"].b:
            return seeds
        used = self._turns[generator or stage.name]
        self._turns[generator or stage.name] += 2
        words = _philox(seeds[0], seeds[1], used // 4)
        first, second = itertools.islice(words, used % 4, used % 4 + 2)
        return first, second

    def _inner(self, maker: Called, outer: Element) -> Elements:
        self._made.append(call := (maker, outer))
        try:
            graph = Graph.of(Values().of(call)[0])
        except tf.errors.OpError:
            raise Unknown from None  # The caller looks at what has been made.
        pairs = zip(itertools.repeat(outer), Order(graph, self._made, None).of(graph.root))
        return zip(itertools.repeat(elements.Inner()), pairs)

    def _flat_map(self, stage: Node) -> Elements:
        maker = Called(self._graph, stage, self._pipeline)
        return itertools.chain.from_iterable(self._inner(maker, it) for it in self._input(stage))

    def _interleave(self, stage: Node) -> Elements:
        maker, given = Called(self._graph, stage, self._pipeline), self._input(stage)
        block = self._graph.constant(stage, 2 + len(captured_by(stage)))
        slots: list[Elements | None] = [None] * cycle_length(self._graph, stage)
        has_more = True
        while has_more or any(slots):
            for at, inner in enumerate(slots):
                if inner is None and has_more and (has_more := bool(outer := next(given, None))):
                    assert outer
                    slots[at] = inner = self._inner(maker, outer)
                for _ in range(block if inner else 0):
                    if (element := next(inner, None)) is None:  # type: ignore[arg-type]
                        slots[at] = None
                        break
                    yield element

    def _filter(self, stage: Node) -> Elements:
        return (element for element, is_kept in self._judged(stage) if is_kept)

    def _unbatch(self, stage: Node) -> Elements:
        maker = elements.Row()
        return ((maker, (it, at, rows)) for it, rows in self._judged(stage) for at in range(rows))

    def _judged(self, stage: Node) -> Iterator[tuple[Element, Any]]:
        """The elements of its input, each with the filter's verdict or its number of rows."""
        if stage.name not in self._verdicts:
            if self._pipeline and self._pipeline.is_opaque:
                raise Unknown  # The script's own code would run again for every element.
            self._verdicts[stage.name] = verdicts_of(self._graph, stage.name, self._outer)
        verdicts, self._verdicts[stage.name] = self._verdicts[stage.name], None
        if verdicts is None:  # The last turn was cut short, so they are out of step.
            raise Unknown
        for element in self._input(stage):
            try:
                yield element, next(verdicts)
            except tf.errors.OpError:
                if called_by(stage):
                    self._made.append((Called(self._graph, stage, self._pipeline), element))
                raise Unknown from None
        self._verdicts[stage.name] = verdicts


def _shuffled(given: Elements, size: int, words: Iterator[int]) -> Elements:
    """It tops up its buffer, takes the element at a random place, and moves the first there."""
    ring, first = list(itertools.islice(given, size)), 0
    for left in itertools.chain(_refills(ring, given), range(len(ring) - 1, 0, -1)):
        at = (first + next(words) % left) % len(ring)
        element, ring[at] = ring[at], ring[first]
        first = (first + 1) % len(ring)
        yield element


def _refills(ring: list[Element], given: Elements) -> Iterator[int]:
    if size := len(ring):
        yield size
        for at, element in enumerate(given):
            ring[at % size] = element
            yield size


def _philox(seed: int, seed2: int, first_block: int = 0) -> Iterator[int]:
    for block in itertools.count(first_block, _WORDS // 4):
        yield from (
            tf.raw_ops.StatelessRandomUniformFullIntV2(
                shape=[_WORDS],
                key=np.array([seed % 2**64], np.uint64),
                counter=np.array([block, seed2 % 2**64], np.uint64),
                alg=1,
                dtype=tf.uint32,
            )
            .numpy()
            .tolist()
        )
