"""Which variables a function may still read before it sets them. Only those are state."""

import ast
import functools
from typing import NamedTuple

from trainback._script import syntax
from trainback._script.sites import Function

Names = frozenset[str]

EVERY = "*"  # Stands for all variables, as `locals()` reads them.
_READS_EVERY = frozenset({"locals", "globals", "eval", "exec"})
_NONE: Names = frozenset()


class _Jumps(NamedTuple):
    """What is live where each kind of jump leads."""

    by_break: Names = _NONE
    by_continue: Names = _NONE
    by_error: Names = _NONE


@functools.cache
def live_at(function: Function, statement: ast.stmt) -> Names:
    """For a frame that is within the statement, which for a loop is between two of its turns.

    A restart evaluates the headers on the way there once more, so what those read counts too.
    """
    flow = _flow_of(function)
    path = function.path_to(statement)
    is_yield = isinstance(getattr(statement, "value", None), ast.Yield)
    evaluated = [it for it in path[: -1 if is_yield else None] if not isinstance(it, ast.If)]
    headers = (_reads(*syntax.header_of(it)) for it in evaluated)
    return flow.within[statement].union(flow.captured, *headers)


@functools.cache
def set_in_loops(function: Function, statement: ast.stmt) -> Names:
    """The variables that the loops around the statement may set."""
    loops = [it for it in function.path_to(statement) if isinstance(it, syntax.Loop)]
    shared = (it.names for it in ast.walk(function.node) if isinstance(it, ast.Global))
    return frozenset(syntax.bound_by(*loops[:1])).union(*shared)


@functools.cache
def _flow_of(function: Function) -> "_Flow":
    return _Flow(function)


def _reads(*nodes: ast.AST) -> Names:
    names = syntax.read_by(*nodes)
    return frozenset(names | {EVERY} if names & _READS_EVERY else names)


class _Flow:
    """A backward pass over the statements. Where it is unsure, a variable is live."""

    def __init__(self, function: Function) -> None:
        self.within: dict[ast.stmt, Names] = {}
        inner = syntax.Definition | ast.Lambda | ast.GeneratorExp
        scopes = [it for it in syntax.in_scope(*function.node.body) if isinstance(it, inner)]
        # These can be called at any time, and so can whatever shares a variable with this one.
        lasting = [it for it in scopes if not isinstance(it, ast.GeneratorExp)]
        shared = (it.names for it in function.parents if isinstance(it, ast.Nonlocal))
        self.captured = frozenset(syntax.read_by(*lasting)).union(*shared)
        self._block(function.node.body, _NONE, _Jumps())

    def _block(self, statements: list[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(statements):
            live = self._statement(statement, live | jumps.by_error, jumps)
        return live

    def _statement(self, node: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        header = syntax.header_of(node)
        reads = _reads(*header)
        self.within[node] = after
        match node:
            case ast.For() | ast.While():
                return self._loop(node, after, jumps)
            case ast.If():
                return reads.union(
                    *(self._block(it, after, jumps) for it in (node.body, node.orelse))
                )
            case ast.With():
                return reads | (self._block(node.body, after, jumps) - syntax.bound_by(*header))
            case ast.Break():
                return jumps.by_break
            case ast.Continue():
                return jumps.by_continue
            case ast.Return() | ast.Raise():
                return reads | jumps.by_error
            case ast.Assign() | ast.Import() | ast.ImportFrom() | ast.AnnAssign(_, _, ast.expr()):
                is_certain = not any(type(it) is ast.NamedExpr for it in ast.walk(node))
                return reads | (after - syntax.bound_by(node) if is_certain else after)
        if hasattr(node, "handlers"):
            return self._try(node, after, jumps)
        cases = getattr(node, "cases", ())
        tests = _reads(*(part for it in cases for part in (it.pattern, it.guard) if part))
        return after.union(reads, tests, *(self._block(it.body, after, jumps) for it in cases))

    def _loop(self, node: ast.For | ast.While, after: Names, jumps: _Jumps) -> Names:
        target = [node.target] if isinstance(node, ast.For) else []
        each_turn = _reads(node.test) if isinstance(node, ast.While) else _reads(*target)
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) is True
        head = each_turn | (_NONE if is_endless else self._block(node.orelse, after, jumps))
        while True:
            body = self._block(node.body, head, jumps._replace(by_break=after, by_continue=head))
            if (more := body - syntax.bound_by(*target)) <= head:
                break
            head |= more
        self.within[node] = head | jumps.by_error
        return head | _reads(*syntax.header_of(node))

    def _try(self, node: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        parts = vars(node)
        final = self._block(parts["finalbody"], after, jumps)
        always = self._block(parts["finalbody"], _NONE, _Jumps())
        self._block(parts["finalbody"], after, jumps)  # So that `within` is right again.
        jumps = jumps._replace(by_error=jumps.by_error | always)
        handled = [
            (self._block(it.body, final, jumps) - {it.name}) | _reads(*filter(None, [it.type]))
            for it in parts["handlers"]
        ]
        inside = jumps._replace(by_error=jumps.by_error.union(*handled))
        return self._block(parts["body"], self._block(parts["orelse"], final, jumps), inside)
