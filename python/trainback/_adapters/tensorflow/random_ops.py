"""Rewrites the stateful random ops of a graph, so that they draw the same bits by our counters.

Most have a stateless twin, which gives those bits for Philox's key and counter. The counter then
lies in a variable that the graph finds by name, so no function gains an argument. The others are
called through a NativeKernel. Functions that a dataset calls are left alone.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from trainback._adapters.tensorflow import native_kernels, private_api
from trainback._adapters.tensorflow.nodes import MARK, Builder, op_def_of, output_types

PHILOX = 1  # As the attribute `alg`.


class Twin(NamedTuple):
    op: str
    inputs: tuple[str, ...]  # The first comes before the key, the counter and the algorithm.
    attributes: dict[str, str]  # The twin's, and the stateful op's that each is taken from.
    stride: int = 256  # Philox's blocks for each count.


_FLOATS = {"dtype": "dtype", "Tshape": "T"}
TWINS = {
    "RandomUniform": Twin("StatelessRandomUniformV2", ("shape",), _FLOATS),
    "RandomStandardNormal": Twin("StatelessRandomNormalV2", ("shape",), _FLOATS),
    "TruncatedNormal": Twin("StatelessTruncatedNormalV2", ("shape",), _FLOATS),
    "RandomUniformInt": Twin(
        "StatelessRandomUniformIntV2",
        ("shape", "minval", "maxval"),
        {"dtype": "Tout", "Tshape": "T"},
    ),
    "RandomGamma": Twin(
        "StatelessRandomGammaV3", ("shape", "alpha"), {"dtype": "T", "shape_dtype": "S"}
    ),
    "RandomShuffle": Twin("StatelessShuffle", ("value",), {"T": "T"}, stride=1),
}
_CALLS = re.compile(r"(Stateful)?PartitionedCall|(Stateless)?(If|While|Case)")
_LOOPS_OVER_DATA = ("ReduceDataset", "ScanDataset")
# They have seeds, and draw nothing or nothing anew.
_STEADY = re.compile(r"AllCandidateSampler|ComputeAccidentalHits|.*Dataset|CudnnRNN.*(Par|Back).*")


@functools.cache
def _may_draw(op: str) -> bool:
    has_seeds = op_def_of(op) and any(it.name == "seed2" for it in op_def_of(op).attr)
    return bool(has_seeds) and not _STEADY.fullmatch(op)


def is_random(node: Any) -> bool:
    if not _may_draw(node.op):
        return False
    if node.op.startswith("CudnnRNN") and not ("dropout" in node.attr and node.attr["dropout"].f):
        return False
    return not ("deterministic" in node.attr and node.attr["deterministic"].b)


def seeds_of(node: Any) -> tuple[int, int]:
    first, second = (node.attr[it].i if it in node.attr else 0 for it in ("seed", "seed2"))
    return first, second


class Site(NamedTuple):
    """A random op at one place in a graph. A function has one for each place that calls it."""

    path: str
    node: Any
    variable: str  # The name of the one that holds its State, if it has a twin.
    kernel: native_kernels.NativeKernel | None


class Rewriter:
    _numbers = itertools.count()

    def __init__(self, find_function: Callable[[str], Any]) -> None:
        """`find_function` gives the FunctionDef of a name."""
        self._find_function = find_function
        self._without_draws: set[str] = set()
        self.sites: list[Site] = []
        self.uncovered: list[str] = []
        self.functions: list[Any] = []  # The new ones, each before those that call it.

    def function(self, name: str, path: str = "", obstacle: str = "") -> str:
        """The name of the function to call in its place."""
        if name in self._without_draws:
            return name
        definition = self._find_function(name)
        sites, uncovered = len(self.sites), len(self.uncovered)
        obstacle = obstacle or _obstacle_in(definition)
        renamed: dict[str, str] = {}
        nodes = [
            it for old in definition.node_def for it in self.node(old, path, obstacle, renamed)
        ]
        if len(self.sites) == sites:
            if len(self.uncovered) == uncovered:
                self._without_draws.add(name)
            return name
        new = type(definition)()
        new.CopyFrom(definition)
        new.signature.name = f"{name}_{MARK}{next(self._numbers)}"
        del new.node_def[:]
        new.node_def.extend(nodes)
        for node in new.node_def:
            node.input[:] = [renamed.get(it, it) for it in node.input]
        new.ret.update({key: renamed.get(it, it) for key, it in new.ret.items()})
        self.functions.append(new)
        return str(new.signature.name)

    def node(
        self, node: Any, path: str = "", obstacle: str = "", renamed: dict[str, str] | None = None
    ) -> list[Any]:
        """The nodes to take its place. In a function, `renamed` gains its outputs' new names."""
        if not is_random(node):
            return [self._with_new_callees(node, f"{path}{node.name}/", obstacle)]
        if obstacle or not (node.op in TWINS or native_kernels.covers(node.op)):
            self.uncovered.append(not_covered(f"{path}{node.name}, a {node.op}", obstacle))
            return [node]
        build = Builder(node, in_function=renamed is not None)
        if node.op in TWINS:
            site = Site(path + node.name, node, f"{MARK}counter_{next(self._numbers)}", None)
            _draw_by_twin(build, node, site.variable)
        else:
            site = Site(path + node.name, node, "", native_kernels.NativeKernel(node))
            _draw_by_kernel(build, node, site.kernel)
        self.sites.append(site)
        if renamed is not None:
            renamed.update(build.renamed_outputs())
        return build.nodes

    def _with_new_callees(self, node: Any, path: str, obstacle: str) -> Any:
        is_direct = op_def_of(node.op) is None
        if node.op in _LOOPS_OVER_DATA:
            obstacle = obstacle or "tf.data runs the loop that it lies in"
        elif not is_direct and not _CALLS.fullmatch(node.op):
            return node
        new, sites = type(node)(), len(self.sites)
        new.CopyFrom(node)
        obstacle = obstacle or _obstacle_in(node)
        if is_direct:
            new.op = self.function(node.op, path, obstacle)
        for role, callee in callees_of(new):
            callee.name = self.function(callee.name, f"{path}{role}", obstacle)
        if len(self.sites) > sites and node.op.endswith("While"):
            new.attr["parallel_iterations"].i = 1  # Else two turns could read the same count.
        return new


def callees_of(node: Any) -> Iterable[tuple[str, Any]]:
    """The functions among its attributes, each with a part for a path."""
    for name, value in sorted(node.attr.items()):
        if value.HasField("func"):
            yield "" if name == "f" else f"{name}/", value.func
        if value.HasField("list"):
            yield from ((f"{at}/", it) for at, it in enumerate(value.list.func))


def not_covered(op: str, obstacle: str) -> str:
    return (
        f"no snapshot can hold the state of the random op {op}"
        + (f", since {obstacle}" if obstacle else "")
        + "; a stateless op or a tf.random.Generator has no such state"
    )


def _obstacle_in(holder: Any) -> str:
    return "XLA compiles it and ignores its seeds" if private_api.needs_xla(holder) else ""


def _draw_by_twin(build: Builder, node: Any, variable: str) -> None:
    twin, (first, *others) = TWINS[node.op], build.inputs
    long, words = tf.int64, {"T": tf.int64, "Index": tf.int64}
    handle = build.host("VarHandleOp", [], dtype=long, shape=[3], shared_name=variable)
    state = build.host("ReadVariableOp", [handle], dtype=long)
    counter = build.host("Slice", [state, build.constant([0]), build.constant([2])], **words)
    counter = build.host("Mul", [counter, build.constant([twin.stride, 1])], T=long)
    key = build.host("Slice", [state, build.constant([2]), build.constant([1])], **words)
    place = [build.host("Bitcast", [it], T=long, type=tf.uint64) for it in (key, counter)]
    if node.op == "RandomGamma":  # The twin takes the shape of the whole result.
        kind = node.attr["S"]
        parts = [first, build.add("Shape", others, T=node.attr["T"], out_type=kind)]
        first = build.add("ConcatV2", [*parts, build.constant(0, tf.int32)], T=kind, N=2)
    given = [first, *place, build.constant(PHILOX, tf.int32), *others]
    attributes = {name: node.attr[it] for name, it in twin.attributes.items()}
    drawn = build.add(twin.op, given, **attributes)
    (dtype,) = output_types(node)
    count = build.add("Size", [drawn], T=dtype, out_type=long)
    if node.op == "RandomShuffle":
        count = _blocks_of_shuffle(
            build, build.add("Shape", [drawn], T=dtype, out_type=long), count
        )
    step = build.host("Mul", [count, build.constant([1, 0, 0])], T=long)
    # A size may be known before the draw, and the count must not move before it has been read.
    moved = build.host("AssignAddVariableOp", [handle, step], after=[drawn], dtype=long)
    build.finish([drawn], after=[moved])


def _blocks_of_shuffle(build: Builder, shape: str, size: str) -> str:
    """As blocks_of_shuffle()."""
    long, one = tf.int64, build.constant([1])
    shape = build.host("ConcatV2", [shape, one, build.constant(0, tf.int32)], T=long, N=2)
    rows = build.host("Slice", [shape, build.constant([0]), one], T=long, Index=long)
    rows = build.host("AddV2", [build.host("Minimum", [rows, size], T=long), one], T=long)
    rows = build.host("AddV2", [rows, one], T=long)
    return build.host("FloorDiv", [rows, build.constant([4])], T=long)


def blocks_of_shuffle(rows: int, size: int) -> int:
    """It takes a word for each row but one, and a block has four."""
    return (min(rows, size) + 2) // 4


def _draw_by_kernel(build: Builder, node: Any, kernel: Any) -> None:
    """The op stays, for its shapes and its errors: both are then as they are without trainback."""
    shapes, types = build.original(), output_types(node)
    given = {"Tin": kernel.input_types, "Tout": types, "token": kernel.token}
    drawn = build.host("PyFunc", build.inputs, after=shapes[:1], **given)
    outputs = []
    for at, dtype in enumerate(types):
        shape = build.add("Shape", [shapes[at]], T=dtype)
        outputs.append(build.add("Reshape", [build.output(drawn, at), shape], T=dtype))
    build.finish(outputs)
