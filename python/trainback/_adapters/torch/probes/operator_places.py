"""Says where an operator was called: the script's line, and the module or the optimizer."""

import bisect
import inspect
import os
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from trainback._adapters.torch import private_api
from trainback._adapters.torch.state import modules_in
from trainback._base.script import is_library

_OWNERS_METHODS = ("forward", "step", private_api.MODULE_CALL)


class Place(NamedTuple):
    line: str = ""  # Such as "train.py:42".
    owner: str = ""  # Such as "model.head (Linear)".
    phase: str = "forward"
    node: str = ""  # In a backward pass. The line and the owner are then those that made the node.

    def name_for(self, operator: str) -> str:
        node, line = self.node and f" ({self.node})", self.line and f" at {self.line}"
        return f"{operator}{node}{line}{self.owner and ' in '}{self.owner}"


class Places:
    """For one step. It has to see each operator, since any may make a node of the graph."""

    def __init__(self, tracked: Mapping[str, Any]) -> None:
        self._names = {id(it): name for name, it in tracked.items()}
        for name, model in reversed(modules_in(tracked)):
            self._names |= {id(it): path for path, it in model.named_modules(prefix=name)}
        # Each operator, after the number of nodes that had been made when it ran.
        self._calls: list[tuple[int, Place]] = []
        self._writes: list[tuple[int, Place]] = []

    def find(self, writes: bool) -> Place:
        """Of the operator that is about to run."""
        place, nodes_line = self._from_stack()
        if (node := private_api.running_node()) is not None:
            maker, name = self._maker_of(node), node.name().rpartition("::")[2]
            # The stack has a line of the script only in a hook, a Function or a recomputation.
            name += place.line and f" at {place.line}"
            place = Place(maker.line, place.owner or maker.owner, "backward", name)
        call = private_api.count_of_nodes(), place._replace(line=nodes_line or place.line)
        if not self._calls or self._calls[-1][0] != call[0]:
            self._calls.append(call)
        if writes:
            self._writes.append(call)
        return place

    def _maker_of(self, node: Any) -> Place:
        number = private_api.number_of_node(node)()
        # A node is made just before its operator runs, but after one that writes to a view.
        follows = node.name() == private_api.NODE_OF_WRITE_TO_VIEW
        calls = self._writes if follows else self._calls
        at = bisect.bisect_right(calls, number, key=lambda it: it[0]) - follows
        is_of_this_step = 0 <= at < len(calls) and number >= self._calls[0][0] - 1
        return calls[at][1] if is_of_this_step else Place()

    def _from_stack(self) -> tuple[Place, str]:
        """With the line that a node made now stands for: within a Function, that of its call."""
        line = nodes_line = ""
        owner = None
        for frame, number in traceback.walk_stack(inspect.currentframe()):
            code = frame.f_code
            if code is private_api.start_of_backward() or (nodes_line and owner is not None):
                break
            if code is private_api.call_of_function():
                nodes_line = ""
            elif not nodes_line and not is_library(code):
                nodes_line = f"{os.path.basename(code.co_filename)}:{number}"
                line = line or nodes_line
            if owner is None and code.co_name in _OWNERS_METHODS:
                found = frame.f_locals.get("self")
                if isinstance(found, torch.nn.Module | torch.optim.Optimizer):
                    owner = found
        if owner is None:
            return Place(line), nodes_line
        kind, name = type(owner).__name__, self._names.get(id(owner))
        phase = "optimizer" if isinstance(owner, torch.optim.Optimizer) else "forward"
        return Place(line, f"{name} ({kind})" if name else kind, phase), nodes_line
