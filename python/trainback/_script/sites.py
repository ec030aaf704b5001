"""The script's own modules, functions and loops, and keys for them that survive an edit.

Each is worked out from the source as it was compiled, and only when it is first asked for.
"""

import ast
import functools
import hashlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from trainback._base.script import is_library_file
from trainback._base.values import instance_dict
from trainback._script import syntax

DELEGATION = -1  # In place of a site's number, for `yield from`.

Key = list[str]  # Of a statement: its function, its whole header, and the outline of that.

modules: dict[str, "Module"] = {}  # By file.
loops: list["Site"] = []


def hashed(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=6).hexdigest()


def add_module(name: str, path: str, source: bytes) -> "Module":
    module = modules[path] = Module(name, path, source)
    return module


def add_imported_modules() -> None:
    """For a script that `record` has not started, and whose imports nobody has followed."""
    for name, imported in list(sys.modules.items()):
        path = instance_dict(imported).get("__file__")
        if type(path) is str and path.endswith(".py") and not is_library_file(path):
            if path in modules:
                continue
            try:
                module = Module(name, path, Path(path).read_bytes())
                names = ((it, each.owner) for (it, _), each in module.functions.items())
                module.defines = {it for pair in names for it in pair if it}
            except (OSError, SyntaxError, ValueError):
                continue  # Its objects count as a library's, of which every attribute is watched.
            modules[path] = module


def is_attribute(name: str) -> bool:
    """Whether the script's source sets an attribute of that name anywhere."""
    return any(name in it.attributes for it in modules.values())


def function_of(code: CodeType) -> "Function | None":
    """None for a library's code, and for a lambda, a comprehension or the body of a class."""
    module = modules.get(code.co_filename)
    line = 0 if code.co_name == syntax.MODULE else code.co_firstlineno
    return module.functions.get((code.co_name, line)) if module else None


def statement_of(frame: FrameType) -> ast.stmt | None:
    function = function_of(frame.f_code)
    return function.statement_at(frame) if function else None


def own_frames(innermost: FrameType | None) -> list[FrameType]:
    """The frames of the script's own functions on that stack, the outermost first."""
    found = []
    while innermost:
        if function_of(innermost.f_code):
            found.append(innermost)
        innermost = innermost.f_back
    return found[::-1]


class Module:
    def __init__(self, name: str, path: str, source: bytes) -> None:
        self.name, self.path, self.source = name, path, source
        self.defines: set[str] = set()  # The names of its functions, methods and classes.

    def key_of(self, function: str) -> str:
        return hashed(self.name, function)

    def is_named(self, file: str) -> bool:
        whole, given = os.path.normpath(self.path), os.path.normpath(file)
        return whole == os.path.abspath(given) or whole.endswith(os.sep + given)

    def add_site(self, node: ast.stmt, is_chosen: bool) -> int:
        loops.append(Site(self, syntax.position_of(node), is_chosen))
        return len(loops) - 1

    @functools.cached_property
    def attributes(self) -> set[str]:
        nodes = ast.walk(self.functions[syntax.MODULE, 0].node)
        return {it.attr for it in nodes if type(it) is ast.Attribute and type(it.ctx) is ast.Store}

    @functools.cached_property
    def functions(self) -> dict[tuple[str, int], "Function"]:
        """By name and first line, as their code objects have them."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The script has had them once.
            tree = ast.parse(self.source)
        found = {(syntax.MODULE, 0): Function(self, tree, syntax.MODULE, None)}
        for node, name, owner in _definitions(tree, syntax.MODULE, None):
            line = min(it.lineno for it in (node, *node.decorator_list))
            found[node.name, line] = Function(self, node, name, owner)
        return found


def _definitions(node: Any, outer: str, owner: str | None) -> Iterator[tuple[Any, str, str | None]]:
    for part in syntax.statements_in(node):
        if isinstance(part, ast.ClassDef):
            yield from _definitions(part, syntax.qualified(outer, part), part.name)
        elif isinstance(part, syntax.Definition):
            yield part, (name := syntax.qualified(outer, part)), owner
            yield from _definitions(part, name, None)
        else:
            yield from _definitions(part, outer, owner)


class Function:
    """A function, or the top level of a module."""

    def __init__(self, module: Module, node: Any, name: str, owner: str | None) -> None:
        self.module, self.node, self.name = module, node, name
        self.owner = owner  # The class, if it is a method.
        self.key = module.key_of(name)
        self._at_instruction: dict[int, ast.stmt | None] = {}

    @functools.cached_property
    def parents(self) -> dict[ast.stmt, Any]:
        """Each of its statements in the order of the source, with the node that holds it."""

        def within(node: Any) -> Iterator[tuple[ast.stmt, Any]]:
            for part in syntax.statements_in(node):
                yield part, node
                if not isinstance(part, syntax.Definition):
                    yield from within(part)

        return dict(within(self.node))

    @functools.cached_property
    def reads(self) -> set[str]:
        """The names that it takes from the scopes around it."""
        return syntax.read_by(self.node)

    @functools.cached_property
    def by_position(self) -> dict[tuple[int, int], ast.stmt]:
        return {syntax.position_of(it): it for it in self.parents}

    @functools.cached_property
    def keys(self) -> dict[ast.stmt, Key]:
        counts: dict[str, Iterator[int]] = {}

        def numbered(text: str) -> str:
            return hashed(text, next(counts.setdefault(text, itertools.count())))

        return {it: [self.key, numbered(_whole(it)), numbered(_outline(it))] for it in self.parents}

    def statement_for(self, key: Sequence[str]) -> ast.stmt | None:
        """The one with the same header, or else with the same outline."""
        for part in (1, 2) if key[0] == self.key else ():
            for statement, its_key in self.keys.items():
                if its_key[part] == key[part]:
                    return statement
        return None

    def path_to(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statements that hold it, the outermost first, and then itself."""
        parent = self.parents[statement]
        return [statement] if parent is self.node else [*self.path_to(parent), statement]

    def statement_at(self, frame: FrameType) -> ast.stmt | None:
        """The innermost that the frame is in. None if that is not clear."""
        if frame.f_lasti not in self._at_instruction:
            self._at_instruction[frame.f_lasti] = self._find_statement(frame)
        return self._at_instruction[frame.f_lasti]

    def _find_statement(self, frame: FrameType) -> ast.stmt | None:
        line, column = frame.f_lineno, None
        if positions := getattr(frame.f_code, "co_positions", None):  # Since Python 3.11.
            column = next(itertools.islice(positions(), frame.f_lasti // 2, None))[2]
        found = [
            it
            for it in self.parents
            if it.lineno <= line <= (it.end_lineno or line)
            and (column is None or syntax.position_of(it) <= (line, column))
        ]
        if column is None and found and found != self.path_to(found[-1]):
            found = [it for it in found if not syntax.is_inert(it) or syntax.blocks_of(it)]
            return found[-1] if found and found == self.path_to(found[-1]) else None
        return found[-1] if found else None

    def where(self, statement: ast.stmt) -> str:
        return f"{os.path.basename(self.module.path)}:{statement.lineno}"


def _whole(statement: ast.stmt) -> str:
    if isinstance(statement, syntax.Definition):
        return statement.name
    return " ".join([type(statement).__name__, *map(ast.unparse, syntax.header_of(statement))])


def _outline(statement: ast.stmt) -> str:
    """What stays when a count or an argument is changed."""
    if isinstance(statement, ast.For):
        return f"for {ast.unparse(statement.target)}"
    if syntax.blocks_of(statement):
        return f"{type(statement).__name__}:"
    calls = (it.func for it in ast.walk(statement) if isinstance(it, ast.Call))
    return f"{syntax.last_name(next(calls, statement))}()"


class Site:
    """A loop that has been rewritten."""

    def __init__(self, module: Module, position: tuple[int, int], is_chosen: bool) -> None:
        self.module, self.position, self.is_chosen = module, position, is_chosen
        self.entries = self.outermost_entries = 0
        self.may_train = is_chosen
        self.matters = is_chosen  # Whether it may train, or reads a loader.
        self.has_steps: bool | None = None  # These two are None until they are asked for.
        self.has_gradients: bool | None = None

    @functools.cached_property
    def function(self) -> Function:
        return next(it for it in self.module.functions.values() if self.position in it.by_position)

    @functools.cached_property
    def node(self) -> Any:
        return self.function.by_position[self.position]

    @property
    def key(self) -> Key:
        return self.function.keys[self.node]

    def has_key(self, key: Sequence[str]) -> bool:
        return self.function.statement_for(key) is self.node

    def __str__(self) -> str:
        return self.function.where(self.node)
