"""What the script's source says about the line that one of its frames is at."""

import ast
import functools
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import NamedTuple, TypeGuard

from trainback._restart.flows import File, name_of, names_in, read_file, within

LoopNode = ast.For | ast.While
_SHOWING = frozenset({"print", "debug", "info", "warning", "write", "format"})


class EnclosingLoop(NamedTuple):
    frame: FrameType
    node: LoopNode

    @property
    def header(self) -> ast.expr:
        return self.node.iter if isinstance(self.node, ast.For) else self.node.test


def has_source(frame: FrameType) -> bool:
    """Not for `python -c`, standard input or exec()."""
    return bool(statements_at(frame))


def statements_at(frame: FrameType) -> list[ast.stmt]:
    """Those that cover the frame's line within its function, the innermost first."""
    return _statements_at(read_file(frame.f_code.co_filename), frame.f_lineno or 0)


@functools.lru_cache(maxsize=256)
def _statements_at(file: File, line: int) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for node in ast.walk(file.tree):  # It goes from the outside in.
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            found = [] if isinstance(node, ast.FunctionDef) else [node, *found]
    return found


def loop_at(frame: FrameType) -> ast.For | None:
    """The `for` whose iterable the frame is taking an item from."""
    for node in statements_at(frame):
        if isinstance(node, ast.For) and frame.f_lineno <= (node.iter.end_lineno or 0):
            is_one_line = node.body[0].lineno == frame.f_lineno
            if not is_one_line or "steps" not in names_in(*node.body):
                return node
    return None


def enclosing_loop(
    frames: list[FrameType], made_at: Mapping[CodeType, int]
) -> EnclosingLoop | None:
    """The innermost loop around a call of steps(). `made_at` has the lines at which the frames
    stood when the Run was made: a loop around that goes over runs, as a sweep does."""
    for frame in frames:
        for node in statements_at(frame):
            if not isinstance(node, LoopNode):
                continue
            if node.lineno <= made_at.get(frame.f_code, 0) <= (node.end_lineno or 0):
                return None
            calls_from_body = frame is not frames[0] and node.body[0].lineno == frame.f_lineno
            if calls_from_body or node is not loop_at(frame):
                return EnclosingLoop(frame, node)
    return None


def only_shows(frame: FrameType, attribute: str) -> bool:
    """Whether the frame's line reads the attribute only to print or to format it."""
    return _only_shows(read_file(frame.f_code.co_filename), frame.f_lineno, attribute)


@functools.lru_cache(maxsize=256)
def _only_shows(file: File, line: int, attribute: str) -> bool:
    def reads_in(node: ast.AST) -> set[ast.Attribute]:
        found = (it for it in ast.walk(node) if isinstance(it, ast.Attribute))
        return {it for it in found if it.attr == attribute and it.end_lineno == line}

    nodes = [it for statement in _statements_at(file, line) for it in ast.walk(statement)]
    shown = [
        reads_in(it)
        for it in nodes
        if isinstance(it, ast.JoinedStr) or (type(it) is ast.Call and name_of(it.func) in _SHOWING)
    ]
    reads = {it for statement in _statements_at(file, line) for it in reads_in(statement)}
    return bool(reads) and reads <= set().union(*shown)


def may_be_at_break(frame: FrameType) -> bool:
    """Whether the frame may be leaving a `for` by `break` or `return`, and not by an exception."""
    statements = statements_at(frame)
    if not any(isinstance(it, ast.For) for it in statements):
        return not statements
    # On the way out of a `with` or a `finally`, the frame is at those lines and not at the `break`.
    exits = statements[:1] if isinstance(statements[0], ast.With | ast.Break | ast.Return) else []
    exits += [it for it in statements if type(it) is ast.Try and set(it.finalbody) & {*statements}]
    return any(isinstance(it, ast.Break | ast.Return) for each in exits for it in ast.walk(each))


def waits_for(frame: FrameType, attribute: str) -> bool:
    """Whether the frame is at a test such as `while run.step < n`."""
    for node in statements_at(frame)[:1]:
        for it in ast.walk(node.test) if isinstance(node, ast.While) else ():
            match it:
                case ast.Compare(ast.Attribute(_, name), [ast.Lt() | ast.LtE() | ast.NotEq()]):
                    if name == attribute:
                        return True
    return False


def is_paired(loop: ast.For, but_for_enumerate: bool) -> bool:
    """Whether each item comes with that of another iterator, as from zip or enumerate."""
    pairings = [
        name_of(it.func)
        for it in ast.walk(loop.iter)
        if isinstance(it, ast.Call) and name_of(it.func) in ("enumerate", "zip", "zip_longest")
    ]
    is_lone_enumerate = pairings in ([], ["enumerate"]) and but_for_enumerate
    return not is_lone_enumerate and (bool(pairings) or isinstance(loop.target, ast.Tuple))


def results_used_after(loop: ast.For, frame: FrameType) -> list[str]:
    """The variables that each turn of the loop sets, and that the code after it reads."""
    targets = [loop.target, *(t for it in loop.body if type(it) is ast.Assign for t in it.targets)]
    own = {it.id for target in targets for it in ast.walk(target) if _is_store(it)}
    tree = read_file(frame.f_code.co_filename).tree
    scopes = [it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef | ast.Module)]
    nodes = next((found for it in scopes if loop in (found := list(within(it)))), [])
    later = [it for it in nodes if type(it) is ast.Name and it.lineno > (loop.end_lineno or 0)]
    first_uses = {it.id: it for it in sorted(later, key=lambda it: -it.lineno)}
    return sorted(name for name in own & first_uses.keys() if not _is_store(first_uses[name]))


def _is_store(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def steps_calls_per_turn(loop: ast.For) -> int | None:
    """None if that can differ from turn to turn. A call in another function counts as the one."""
    count = 0
    for statement in loop.body:
        if not (inside := _count_steps_calls(statement)):
            continue
        once = statement.iter if isinstance(statement, ast.For) else statement
        if isinstance(statement, ast.If | ast.While) or _count_steps_calls(once) != inside:
            return None
        count += inside
    return max(count, 1)


def _count_steps_calls(node: ast.AST) -> int:
    return sum(isinstance(it, ast.Call) and name_of(it.func) == "steps" for it in ast.walk(node))
