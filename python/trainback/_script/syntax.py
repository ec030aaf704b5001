"""Small questions about a syntax tree."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

MODULE = "<module>"

Loop = ast.For | ast.While
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# Calls that cannot train. `update` and `add` are missing, since agents have those too.
_INERT_FUNCTIONS = frozenset(
    [
        "abs",
        "all",
        "any",
        "bool",
        "bytes",
        "chr",
        "dict",
        "divmod",
        "enumerate",
        "float",
        "frozenset",
        "hash",
        "int",
        "isinstance",
        "len",
        "list",
        "max",
        "min",
        "ord",
        "pow",
        "print",
        "range",
        "repr",
        "reversed",
        "round",
        "set",
        "sorted",
        "str",
        "sum",
        "tuple",
        "zip",
    ]
)
_INERT_METHODS = frozenset(
    name
    for kind in (str, bytes, list, dict, int, float)
    for name in vars(kind)
    if name != "update" and not name.startswith("_")
)
_INERT_MODULES = frozenset({"json", "math", "np", "numpy", "os", "random", "re"})


def qualified(outer: str, node: Definition) -> str:
    return node.name if outer == MODULE else f"{outer}.{node.name}"


def blocks_of(node: ast.AST) -> list[tuple[Any, str]]:
    """Each list of statements directly within it, as its holder and the name of the field."""
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    fields = ("body", "orelse", "finalbody")
    return [(it, name) for it in holders for name in fields if getattr(it, name, None)]


def statements_in(node: ast.AST) -> list[ast.stmt]:
    """Those directly within it, in the order of the source."""
    found = [it for holder, name in blocks_of(node) for it in getattr(holder, name)]
    return sorted(found, key=position_of)


def position_of(node: ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def header_of(node: ast.stmt) -> list[ast.AST]:
    """A compound statement without its blocks, or the whole of a simple one."""
    if isinstance(node, Definition) or not blocks_of(node):
        return [node]
    inner = ast.stmt | ast.ExceptHandler | ast.match_case
    return [it for it in ast.iter_child_nodes(node) if not isinstance(it, inner)]


def in_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    """As ast.walk, but not into the functions and classes that they define."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, Definition | ast.Lambda):
            waiting += ast.iter_child_nodes(node)


def is_generator(node: Any) -> bool:
    return any(isinstance(it, ast.Yield | ast.YieldFrom) for it in in_scope(*node.body))


def jumps_out(statements: Iterable[ast.stmt], jump: Any = ast.Break | ast.Continue) -> bool:
    """Whether they hold such a jump of the loop around them."""
    return any(
        isinstance(it, jump)
        or jumps_out(it.orelse if isinstance(it, Loop) else statements_in(it), jump)
        for it in statements
    )


def last_name(node: ast.AST) -> str:
    """Of `best`, `self.best`, `stats["best"]` or `best[3]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case ast.Subscript(inner) | ast.Starred(inner):
            return last_name(inner)
    return ""


def first_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def names_in(*nodes: ast.AST) -> set[str]:
    return {last_name(it) for node in nodes for it in ast.walk(node)} - {""}


def is_inert(loop: ast.AST) -> bool:
    """Whether it calls only what cannot train."""
    return all(is_inert_call(it.func) for it in ast.walk(loop) if isinstance(it, ast.Call))


def is_inert_call(function: ast.expr) -> bool:
    if isinstance(function, ast.Attribute):
        return function.attr in _INERT_METHODS or first_name(function) in _INERT_MODULES
    return isinstance(function, ast.Name) and function.id in _INERT_FUNCTIONS


def bound_by(*nodes: ast.AST) -> set[str]:
    """The variables of their own scope that they set."""
    names: set[str] = set()
    waiting = list(nodes)
    while waiting:
        match node := waiting.pop():
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.comprehension():
                waiting += [node.iter, *node.ifs]
            case _ if not isinstance(node, ast.Lambda):
                waiting += ast.iter_child_nodes(node)
    return names


def read_by(*nodes: ast.AST) -> set[str]:
    """The variables of their own scope that they read, also from the scopes within them."""
    names: set[str] = set()
    for node in nodes:
        inner = read_by(*ast.iter_child_nodes(node))
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                inner.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                inner = (inner - _locals_of(node)) | read_by(node.args)
            case _ if isinstance(node, Comprehension):
                inner -= bound_by(*(it.target for it in node.generators))
                inner |= read_by(node.generators[0].iter)
        names |= inner
    return names


def parameters_of(function: Any) -> list[str]:
    given = function.args
    each = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
    return [it.arg for it in each if it]


def _locals_of(function: Any) -> set[str]:
    body = function.body if isinstance(function.body, list) else [function.body]
    shared = (it.names for it in in_scope(*body) if isinstance(it, ast.Global | ast.Nonlocal))
    return {*parameters_of(function), *bound_by(*body)}.difference(*shared)
