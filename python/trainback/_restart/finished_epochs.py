"""What a script that counts its epochs from 0 would do again in those that the run has finished.

Their calls of steps() have no turns, but the code around those runs, on the restored weights.
"""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType

from trainback._restart.flows import OVERWRITING, name_of, names_in, read_file

_LOOPS = (ast.For, ast.While)


def harm_in_finished_epochs(
    frames: list[FrameType], files: list[str], made_at: Mapping[CodeType, int]
) -> str | None:
    """`frames` are the script's at a call of steps(), the innermost first. `made_at` has the lines
    at which they stood when the Run was made."""
    trees = [read_file(it).tree for it in {*files, *(it.f_code.co_filename for it in frames)}]
    functions = {
        it.name: it for tree in trees for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)
    }
    steps_loop: ast.AST | None = None
    for frame in frames:
        for loop in _loops_around(frame):
            if loop.lineno <= made_at.get(frame.f_code, 0) <= (loop.end_lineno or 0):
                return None  # It goes over runs, as a sweep does.
            if steps_loop is None and frame is frames[0] and _is_in_header(loop, frame.f_lineno):
                steps_loop = loop
            elif harm := next(_harms(loop, steps_loop, functions), None):
                return (
                    f"the loop at {Path(frame.f_code.co_filename).name}:{loop.lineno} counts "
                    f"from 0, so its finished epochs would run again on the restored weights, and "
                    f"{harm}. Start it at run.epoch, as in `for epoch in range(run.epoch, epochs)`"
                )
            else:
                return None
    return None


def _loops_around(frame: FrameType) -> list[ast.For | ast.While]:
    """The innermost first."""
    nodes = ast.walk(read_file(frame.f_code.co_filename).tree)
    loops = (it for it in nodes if isinstance(it, _LOOPS))
    around = [it for it in loops if it.lineno <= frame.f_lineno <= (it.end_lineno or 0)]
    return sorted(around, key=lambda it: -it.lineno)


def _is_in_header(loop: ast.For | ast.While, line: int) -> bool:
    return line < loop.body[0].lineno


def _harms(
    loop: ast.For | ast.While, steps_loop: ast.AST | None, functions: dict[str, ast.FunctionDef]
) -> Iterator[str]:
    yield from (f"line {it.lineno} could end the training early" for it in _exits(loop))
    waiting: list[ast.AST] = [*loop.body]
    entered: set[str] = set()
    while waiting:
        if (node := waiting.pop()) is steps_loop:
            continue
        waiting += ast.iter_child_nodes(node)
        if not isinstance(node, ast.Call):
            continue
        name = name_of(node.func) or ""
        if name in functions and name not in entered:
            entered.add(name)
            waiting += functions[name].body
        elif name not in functions and (OVERWRITING.fullmatch(name) or _opens_anew(node)):
            yield f"`{name}` in line {node.lineno} could write over its files"


def _opens_anew(call: ast.Call) -> bool:
    given = (*call.args, *(it.value for it in call.keywords))
    modes = {it.value for it in given if isinstance(it, ast.Constant)}
    return name_of(call.func) == "open" and bool(modes & {"w", "wb", "wt", "w+"})


def _exits(node: ast.AST) -> Iterator[ast.stmt]:
    """But for those that go by the step or the epoch alone, which fire where they always did."""
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.Break | ast.Return):
            yield part
        elif (
            isinstance(part, ast.If)
            and isinstance(part.test, ast.Compare)
            and names_in(part.test) & {"step", "epoch"}
        ):
            continue
        elif not isinstance(part, (*_LOOPS, ast.FunctionDef)):
            yield from _exits(part)
