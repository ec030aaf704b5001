"""Which ops a run of a v1 Session reaches, and which of them have state that is not saved."""

import re
from typing import Any, NamedTuple

from trainback._adapters.tensorflow.random_ops import Rewriter
from trainback._adapters.tensorflow.v1.variables import variables_of

Name = tuple[str, int]  # Of a tensor: its op's, and its place among the outputs.

_KEEPS_ITEMS = re.compile(
    r"QueueDequeue.*|ReaderRead.*|LookupTable(Insert|Remove).*|.*Unstage.*|.*IteratorGetNext.*Shard"
)
WRITES = re.compile(
    r"(Resource)?(Sparse)?Apply.*|Assign.*|(Resource)?Scatter.*|(Resource)?CountUp.*"
)
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


class Call(NamedTuple):
    feeds: tuple[Name, ...]
    fetches: tuple[Name, ...]
    targets: tuple[str, ...]


def call_of(options: Any) -> Call:
    """For CallableOptions."""

    def names(texts: Any) -> tuple[Name, ...]:
        parts = (it.partition(":") for it in texts)
        return tuple((name, int(index or 0)) for name, _, index in parts)

    replaced = [it.to_tensor for it in options.tensor_connection]
    wanted = [*options.fetch, *(it.from_tensor for it in options.tensor_connection)]
    return Call(names([*options.feed, *replaced]), names(wanted), tuple(options.target))


def ops_reached(graph: Any, call: Call) -> list[Any]:
    """In the order in which they were made."""
    fed = set(call.feeds)
    names = [*(it[0] for it in call.fetches if it not in fed), *call.targets]
    waiting, found = [*map(graph.get_operation_by_name, names)], set()
    while waiting:
        if (op := waiting.pop()) not in found:
            found.add(op)
            waiting += [it.op for it in op.inputs if (it.op.name, it.value_index) not in fed]
            waiting += op.control_inputs
    return [it for it in graph.get_operations() if it in found]


def lost_state_in(graph: Any, ops: list[Any]) -> list[str]:
    lost = [
        f"what the {it.type} {it.name} works on" for it in ops if _KEEPS_ITEMS.fullmatch(it.type)
    ]
    written = {it.inputs[0].op for it in ops if WRITES.fullmatch(it.type) and it.inputs}
    others = {it.name for it in written if it.type in VARIABLES} - variables_of(graph).keys()
    lost += [f"the variable {it}, which is neither global nor local" for it in sorted(others)]
    return [f"no snapshot can hold {it}" for it in lost]


def random_ops_in(graph: Any, ops: list[Any], obstacle: str) -> list[str]:
    functions = {it.signature.name: it for it in graph.as_graph_def().library.function}
    rewriter = Rewriter(functions.__getitem__)
    for op in ops:
        rewriter.node(op.node_def, obstacle=obstacle)
    return rewriter.uncovered
