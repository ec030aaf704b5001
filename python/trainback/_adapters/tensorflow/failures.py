"""Finds the script's line and the cause in an error of TensorFlow's.

A graph's error is raised far from the line that made its op, and has that line only in its text.
"""

import gc
import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._base.errors import Blame, blame_of
from trainback._base.script import is_library_file

Frame = tuple[str, Any, str]  # The file, the line and the function.

_FRAME = re.compile(r'^( *)File "(.+)", line (\d+), in (\S+).*(?:\n\1 +\S.*)*', re.MULTILINE)
_NODE = re.compile(r"\{\{node ([^}]+)\}\}")
_WRAPPERS = ("in user code:", "Exception encountered when calling")
_NOISE = re.compile(
    r"Graph execution error:|Detected at node .*|<stack traces unavailable>|^Node: '.*"
    r"|in user code:|Exception encountered when calling .*|Traceback \(most recent call last\):"
    r"|\d+ root error\(s\) found\.|\(\d+\) [A-Z_]+: |\{\{function_node [^}]*\}\}|\x1b\[\d+m"
    r"|Error in user-defined function passed to .*? with iterator: \S+: "
    r"|\s*\[\[(\{\{node |node )(?s:.*)|\[Op:.*",
    re.MULTILINE,
)
_GENERATED = "autograph_generated_file"  # AutoGraph's copy of the script's function.


def explain(error: BaseException) -> Blame | None:
    if isinstance(error, tf.errors.OpError):
        text = error.message
    elif not any(it in (text := str(error)) for it in _WRAPPERS):
        return None
    blame = blame_of(error)
    if blame == Blame() and isinstance(error.__context__, tf.errors.OpError):
        blame = blame_of(error.__context__)  # A Session raises a copy.
    raised = traceback.walk_tb(error.__traceback__)
    where = (
        _line_in_data_function(text)
        or _own_line(it.groups()[1:] for it in _FRAME.finditer(text))  # type: ignore[misc]
        or _own_line((it.f_code.co_filename, line, it.f_code.co_name) for it, line in raised)
    )
    kind = f"{type(error).__name__}: "
    return blame._replace(where=where, message=kind + _cause_in(text).removeprefix(kind))


def _cause_in(text: str) -> str:
    paragraph = re.split(r"\n\s*\n", _NOISE.sub("", _FRAME.sub("", text)).strip())[0]
    return " ".join(paragraph.split())


def _own_line(frames: Iterable[Frame]) -> str | None:
    own = [it for it in frames if not is_library_file(it[0]) and _GENERATED not in it[0]]
    return f"{Path(own[-1][0]).name}:{own[-1][1]} in {own[-1][2]}" if own else None


def _line_in_data_function(text: str) -> str | None:
    """tf.data names only the op. That is enough, unless two lines have made ops of that name."""
    node = _NODE.search(text)
    if node is None or _own_line(it.groups()[1:] for it in _FRAME.finditer(text)):  # type: ignore[misc]
        return None
    kind = private_api.data_function_type()
    graphs = [it.function.graph for it in gc.get_objects() if issubclass(type(it), kind)]
    graphs += [it for graph in graphs for it in private_api.graphs_within(graph).values()]
    ops = [it for graph in graphs for it in graph.get_operations() if it.name == node[1]]
    lines = {_own_line((it.filename, it.lineno, it.name) for it in op.traceback) for op in ops}
    lines.discard(None)
    return lines.pop() if len(lines) == 1 else None
