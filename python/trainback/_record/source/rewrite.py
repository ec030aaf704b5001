"""Rewrites a module so that its loops can be watched, and on a restart be moved.

    for x in xs: ...          for x in enter(SITE, xs): ...
    while test: ...           if watches(SITE):
                                  for _ in enter(SITE, forever):
                                      if not test: end_while(SITE); break
                                      ...
                              else:
                                  while test: ...

Only in a restart, and only in the functions in which a snapshot may lie, each statement also gets
a guard that can skip it. Every new node has the position of the one that it serves, so tracebacks
and debuggers show the script's own lines.
"""

import ast
import copy
import re
from collections.abc import Container
from types import CodeType
from typing import Any, TypeVar

from trainback._record.source import runtime
from trainback._script import sites, syntax

N = TypeVar("N", bound=ast.AST)

# A compiler reads these functions' bytecode, or traces them. No training loop lies in them.
_COMPILED = re.compile(r"jit|compile|script|vectorize|kernel|^function$")
_TRACED_METHODS = ("forward",)
_UNGUARDED = (
    ast.Global,
    ast.Nonlocal,
    ast.Pass,
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
)


def compile_module(
    name: str, path: str, source: bytes, guarded: Container[str], chosen: tuple[str, int] | None
) -> CodeType:
    """`guarded` has the keys of the functions to guard, and `chosen` is the loop of --loop."""
    tree: Any = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    module = sites.add_module(name, path, source)
    chosen_line = chosen[1] if chosen and module.is_named(chosen[0]) else None
    rewriter = _Rewriter(module, guarded, chosen_line)
    rewriter.scope(tree, syntax.MODULE, is_watched=True)
    if rewriter.has_changed:
        at = len(_preamble(tree.body))
        statement = ast.ImportFrom(__package__, [ast.alias("runtime", runtime.NAME)], 0)
        tree.body.insert(at, _placed(statement, tree.body[at]))
    code: CodeType = compile(tree, path, "exec", dont_inherit=True)
    return code


def _preamble(body: list[ast.stmt]) -> list[ast.stmt]:
    """The docstring and the future imports, which have to stay first."""
    first = [it for it in body[:1] if type(it) is ast.Expr and type(it.value) is ast.Constant]
    return first + [it for it in body if type(it) is ast.ImportFrom and it.module == "__future__"]


def _placed(node: N, like: Any) -> N:
    """Gives the new nodes the position of the first line of `like`."""
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            ast.copy_location(part, like)
            if isinstance(like, ast.stmt):
                vars(part).update(end_lineno=like.lineno, end_col_offset=like.col_offset)
    return node


def _own(name: str, context: ast.expr_context | None = None) -> ast.Attribute:
    return ast.Attribute(ast.Name(runtime.NAME, ast.Load()), name, context or ast.Load())


def _call(name: str, *arguments: int | ast.expr) -> ast.Call:
    given = [ast.Constant(it) if isinstance(it, int) else it for it in arguments]
    return ast.Call(_own(name), given, [])


def _if_at(statement: ast.stmt, then: ast.expr, otherwise: ast.expr) -> ast.expr:
    is_at = _call("is_at", statement.lineno, statement.col_offset)
    test = ast.BoolOp(ast.And(), [_own("guide"), is_at])
    return _placed(ast.IfExp(test, then, otherwise), statement)


class _Rewriter:
    def __init__(self, module: sites.Module, guarded: Container[str], chosen: int | None) -> None:
        self._module, self._guarded, self._chosen = module, guarded, chosen
        self._name = ""
        self._is_watched = self._is_guarded = self._is_generator = False
        self.has_changed = False

    def scope(self, node: Any, name: str, is_watched: bool) -> None:
        inner = copy.copy(self)
        inner._name, inner._is_watched = name, is_watched
        inner._is_generator = is_watched and syntax.is_generator(node)
        inner._is_guarded = is_watched and self._module.key_of(name) in self._guarded
        preamble = _preamble(node.body)
        node.body = preamble + inner._block([it for it in node.body if it not in preamble])
        self.has_changed |= inner.has_changed

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [self._statement(it) for it in statements]

    def _statement(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, syntax.Definition):
            self._module.defines.add(node.name)
            self.scope(node, syntax.qualified(self._name, node), self._may_watch(node))
            return node
        site = self._site_of(node) if isinstance(node, syntax.Loop) else None
        for holder, field in syntax.blocks_of(node):
            setattr(holder, field, self._block(getattr(holder, field)))
        new = node if site is None else self._loop(node, site)
        self.has_changed |= site is not None or self._is_guarded
        is_guarded = self._is_guarded and not isinstance(node, _UNGUARDED)
        return self._guard(node, new) if is_guarded else new

    def _may_watch(self, node: syntax.Definition) -> bool:
        decorators = syntax.names_in(*node.decorator_list)
        is_compiled = node.name in _TRACED_METHODS or any(map(_COMPILED.search, decorators))
        return isinstance(node, ast.FunctionDef) and not is_compiled

    def _site_of(self, node: syntax.Loop) -> int | None:
        if not self._is_watched or (type(node) is ast.While and syntax.jumps_out(node.orelse)):
            return None
        if self._is_generator:
            is_wanted = syntax.is_generator(node)
        else:
            holds_chosen = node.lineno <= (self._chosen or 0) <= (node.end_lineno or 0)
            is_wanted = holds_chosen or self._is_guarded or not syntax.is_inert(node)
        return self._module.add_site(node, node.lineno == self._chosen) if is_wanted else None

    def _loop(self, node: Any, site: int) -> ast.stmt:
        enter = "enter_generator" if self._is_generator else "enter"
        if type(node) is ast.For:
            node.iter = _placed(_call(enter, site, node.iter), node.iter)
            return node
        plain, body = copy.deepcopy(node), node.body
        if not (type(node.test) is ast.Constant and node.test.value):
            test = _if_at(node, ast.Constant(True), node.test) if self._is_guarded else node.test
            ending: list[ast.stmt] = [*node.orelse, ast.Break()]
            if not self._is_generator:
                ending.insert(0, ast.Expr(_call("end_while", site)))
            body = [ast.If(ast.UnaryOp(ast.Not(), test), ending, []), *body]
        loop = ast.For(_own("turn", ast.Store()), _call(enter, site, _own("forever")), body, [])
        if any(isinstance(it, ast.Global | ast.Nonlocal) for it in syntax.in_scope(plain)):
            return _placed(loop, node)  # A declaration cannot come after a use of its name.
        return _placed(ast.If(_call("watches", site), [loop], [plain]), node)

    def _guard(self, node: ast.stmt, new: ast.stmt) -> ast.stmt:
        position = node.lineno, node.col_offset
        match node:
            case ast.If():
                node.test = _if_at(node, _call("branch", *position), node.test)
            case ast.Expr(ast.Yield() as it) | ast.Assign(_, ast.Yield() as it) if it.value:
                it.value = _if_at(node, ast.Constant(None), it.value)
            case ast.Expr(ast.YieldFrom() as it):
                it.value = _placed(_call("enter_generator", sites.DELEGATION, it.value), node)
        if isinstance(node, syntax.Loop) or not syntax.blocks_of(node):
            unless_landed = ast.If(ast.UnaryOp(ast.Not(), _call("lands")), [ast.Raise()], [])
            new = ast.Try([new], [ast.ExceptHandler(_own("Leave"), None, [unless_landed])], [], [])
        is_unguided = ast.UnaryOp(ast.Not(), _own("guide"))
        test = ast.BoolOp(ast.Or(), [is_unguided, _call("runs", *position)])
        return _placed(ast.If(test, [new], []), node)
