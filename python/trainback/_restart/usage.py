"""How the script's source uses its variables, as far as their names tell.

A variable in a step's arithmetic shows in the repeated steps. One that decides a branch, such as
the best score so far, may not show for an epoch.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType

# Calls that show a value, or that only work out what to show.
_SHOWING = re.compile(
    r"print|p?printf?|log.*|debug|info|warn(ing)?|write|flush|format|join|add_(scalars?|text)"
    r"|set_(postfix|description).*|update|append|item|float|int|str|len|round|sum|mean|exp|min|max"
    r"|time|perf_counter|monotonic|sleep|get_last_lr"
)
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@dataclass
class Usage:
    deciding: set[str] = field(default_factory=set)  # What they hold changes what the script does.
    loop_targets: set[str] = field(default_factory=set)  # A `for` sets them before each use.
    counters: set[str] = field(default_factory=set)  # Those that count an enumerate of the steps.


def usage_in(files: Iterable[str], frames: Iterable[FrameType]) -> Usage:
    found = Usage()
    for file in {*files, *(it.f_code.co_filename for it in frames)}:
        own = _usage_of("".join(linecache.getlines(file)))
        found.deciding |= own.deciding
        found.loop_targets |= own.loop_targets
        found.counters |= own.counters
    return found


@functools.lru_cache(maxsize=64)
def _usage_of(source: str) -> Usage:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Edited since it was imported.
        return Usage()
    reader = _Reader()
    reader.read(tree, in_loop=False, in_branch=False)
    deciding = reader.periodic | (reader.tested & (reader.set_in_branch | reader.extremes))
    return Usage(deciding, reader.loop_targets, reader.counters)


def _name_of(node: ast.AST) -> str | None:
    """The last part of `best`, `self.best` or `stats["best"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return None


def _names_in(*nodes: ast.AST) -> set[str]:
    return {name for node in nodes for it in ast.walk(node) if (name := _name_of(it))}


def _is_showing(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_SHOWING.fullmatch(_name_of(node.func) or ""))


def _has_effect(branch: ast.If) -> bool:
    """Whether it does more than to report, and to reset what it reports."""
    inside = [it for statement in (*branch.body, *branch.orelse) for it in ast.walk(statement)]
    return any(
        isinstance(it, ast.Break | ast.Continue | ast.Return | ast.AugAssign)
        or (isinstance(it, ast.Call) and not _is_showing(it))
        or (isinstance(it, ast.Assign) and _is_lasting(it, branch))
        for it in inside
    )


def _is_lasting(assignment: ast.Assign, branch: ast.If) -> bool:
    sets_a_part = any(isinstance(it, ast.Attribute | ast.Subscript) for it in assignment.targets)
    is_tested = _names_in(*assignment.targets) <= _names_in(branch.test)
    return sets_a_part and not is_tested and not isinstance(assignment.value, ast.Constant)


def _counted_in(expression: ast.AST) -> Iterator[str]:
    """The `i` of `i % 4` and of `(i + 1) % 4`, unless that is only shown."""
    match expression:
        case ast.BinOp(ast.BinOp(counter, ast.Add() | ast.Sub(), ast.Constant()), ast.Mod()) | (
            ast.BinOp(counter, ast.Mod())
        ) if name := _name_of(counter):
            yield name
    if not _is_showing(expression):
        for part in ast.iter_child_nodes(expression):
            yield from _counted_in(part)


class _Reader:
    def __init__(self) -> None:
        self.tested: set[str] = set()
        self.periodic: set[str] = set()
        self.set_in_branch: set[str] = set()
        self.extremes: set[str] = set()  # As in best = min(best, loss).
        self.loop_targets: set[str] = set()
        self.counters: set[str] = set()

    def read(self, node: ast.AST, in_loop: bool, in_branch: bool) -> None:
        match node:
            case ast.For() | ast.While() | ast.FunctionDef():
                in_loop, in_branch = not isinstance(node, ast.FunctionDef), False
                if isinstance(node, ast.For):
                    self._read_for(node)
            case ast.If(test):
                in_branch = True
                if _has_effect(node):
                    self.tested |= _names_in(test)
                    self.periodic.update(_counted_in(test))
            case ast.Assign(targets, value):
                self._read_assignment(targets, value, in_loop, in_branch)
            case ast.AugAssign(target, _, value):
                self._read_assignment([target], value, in_loop, in_branch)
            case ast.Expr(value):
                self.periodic.update(_counted_in(value))
        for part in ast.iter_child_nodes(node):
            self.read(part, in_loop, in_branch)

    def _read_for(self, loop: ast.For) -> None:
        self.loop_targets |= _names_in(loop.target)
        match loop:
            case ast.For(
                ast.Tuple([ast.Name(counter), _]), ast.Call(ast.Name("enumerate"), [data, *start])
            ) if "steps" in _names_in(data) or isinstance(data, ast.Name):
                if not _names_in(*start, *loop.iter.keywords):  # type: ignore[attr-defined]
                    self.counters.add(counter)

    def _read_assignment(
        self, targets: list[ast.expr], value: ast.expr, in_loop: bool, in_branch: bool
    ) -> None:
        each = [it for target in targets for it in getattr(target, "elts", [target])]
        # A function's own name does not outlast its call, unless the loop is there too.
        lasting = {_name_of(it) or "" for it in each if in_loop or not isinstance(it, ast.Name)}
        if in_branch:
            self.set_in_branch |= lasting
        self.periodic.update(_counted_in(value))
        match value:
            case ast.Call(ast.Name("min" | "max"), arguments):
                self.extremes |= lasting & _names_in(*arguments)
            case ast.Compare(_, [order]) if isinstance(order, _ORDERS):
                self.tested |= _names_in(value)
