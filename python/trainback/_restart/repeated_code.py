"""The harm that a restart would do in code that the run has already been through.

The calls of steps() that the run has had yield nothing, but the code around them runs again, on
the restored weights. What it does to tracked state is undone. What it does to files is not, and it
may end the training.
"""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

from trainback._base.script import script_frames
from trainback._restart import syntax, variables
from trainback._restart.flows import GROWING_CALLS, OVERWRITING, name_of, names_in, read_file

USE_EPOCHS = "Write `for epoch in run.epochs(n)`, which enters no finished epoch"
_GUARD_IT = "Put it under `if run.step == N`, where N is the step at which that loop ends"
_MOVE_IT = "Move it after the epoch's last call of steps()"

_APPENDING = re.compile(r"write(lines|rows?)?|remove|add_(scalars?|image|histogram)|log_metrics?")
_CHECKPOINTING = re.compile(r"(?!load|read|find|get).*(save|checkpoint|ckpt).*", re.IGNORECASE)
_TERMINALS = frozenset({"stdout", "stderr", "tqdm", "bar", "pbar"})


def harm_in_loop(loop: syntax.EnclosingLoop, counters: set[str]) -> str | None:
    """For a loop over epochs that counts from the start. `counters` are its variables that do."""
    node, written = loop.node, names_written_in(loop.node) - counters
    harms = [f"line {it.lineno} could end the training early" for it in _exits(node, written)]
    if isinstance(node, ast.While) and names_in(node.test) & written:
        harms.append("its condition could end the training early")
    harms += _effects(node.body)
    if not harms:
        return None
    return (
        f"the loop at {Path(loop.frame.f_code.co_filename).name}:{node.lineno} counts from the "
        "start, so its finished epochs would run again on the restored weights, and "
        f"{harms[0]}. {USE_EPOCHS}"
    )


def harm_after(frame: FrameType, within_epoch: bool = False) -> str | None:
    """For a finished phase of training at the frame's line: in the code up to the next phase."""
    phase = syntax.statements_at(frame)
    tree = read_file(frame.f_code.co_filename).tree
    blocks = (getattr(it, name, None) for it in ast.walk(tree) for name in ("body", "orelse"))
    block = next((it for it in blocks if isinstance(it, list) and phase and phase[0] in it), [])
    between: list[ast.stmt] = []
    for statement in block[block.index(phase[0]) + 1 :] if block else ():
        if names_in(statement) & {"steps", "epochs"} and isinstance(statement, ast.For):
            if harm := next(_effects(between), None):
                return (
                    f"the code after the loop at {Path(frame.f_code.co_filename).name}:"
                    f"{phase[0].lineno} would run again on later weights, and {harm}. "
                ) + (_MOVE_IT if within_epoch else _GUARD_IT)
            break
        if not (isinstance(statement, ast.If) and _reads_progress(statement.test)):
            between.append(statement)
    return None


def names_written_in(loop: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(loop):
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in GROWING_CALLS:
                names.add(name_of(owner))
            case _ if type(getattr(node, "ctx", None)) is ast.Store:
                names.add(name_of(node))
    return set(filter(None, names))


def _reads_progress(test: ast.expr) -> bool:
    return any(type(it) is ast.Attribute and it.attr in ("step", "epoch") for it in ast.walk(test))


def _effects(statements: Iterable[ast.stmt]) -> Iterator[str]:
    """In the statements and in the script's functions that they call, but not in the steps."""
    frames = script_frames()
    files = {*variables.source_files({}), *(it.f_code.co_filename for it in frames)}
    nodes = (it for file in sorted(files) for it in ast.walk(read_file(file).tree))
    functions: dict[str, list[ast.stmt]] = {}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            functions.setdefault(node.name, []).extend(node.body)
    steps_loops = [syntax.loop_at(it) for it in frames]
    waiting: list[ast.AST] = [*statements]
    while waiting:
        if (node := waiting.pop()) in steps_loops:
            continue
        waiting += ast.iter_child_nodes(node)
        if not isinstance(node, ast.Call):
            continue
        name = name_of(node.func) or ""
        if name in functions:
            waiting += functions[name]
            functions[name] = []
        elif name in ("exit", "quit"):
            yield f"line {node.lineno} could end the training early"
        elif writes_files(name, node):
            yield f"`{name}` in line {node.lineno} could write over its files, or add to them again"
        elif isinstance(node.func, ast.Name) and not hasattr(builtins, name):
            waiting += functions.pop("__call__", ())  # It may be an object of the script's own.


def writes_files(name: str, call: ast.Call) -> bool:
    given = (*call.args, *(it.value for it in call.keywords))
    if name == "open":
        modes = (it.value for it in given if isinstance(it, ast.Constant))
        return any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", str(it)) for it in modes)
    if name == "print":
        return any(it.arg == "file" and name_of(it.value) not in _TERMINALS for it in call.keywords)
    owner = name_of(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if owner in _TERMINALS or (name == "remove" and owner != "os"):
        return False
    patterns = OVERWRITING, _APPENDING, _CHECKPOINTING
    return any(it.fullmatch(name) for it in patterns) or (owner, name) == ("wandb", "log")


def _exits(node: ast.AST, written: set[str]) -> Iterator[ast.stmt]:
    """But for those that go by the loop's counter alone, which fire where they always did."""
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.Break | ast.Return) or (
            isinstance(part, ast.Raise) and "SystemExit" in names_in(part)
        ):
            yield part
        elif isinstance(part, ast.If) and _is_fixed(part.test, written):
            continue
        elif not isinstance(part, syntax.LoopNode | ast.FunctionDef):
            yield from _exits(part, written)


def _is_fixed(test: ast.expr, written: set[str]) -> bool:
    """Whether it compares a plain variable with numbers that the loop does not change."""
    if not isinstance(test, ast.Compare) or names_in(test) & written or _reads_progress(test):
        return False
    is_plain = not any(isinstance(it, ast.Attribute | ast.Subscript) for it in ast.walk(test.left))
    return is_plain and not any(isinstance(it, ast.Call) for it in ast.walk(test))
