"""The names that the code of the training may write to. A name counts wherever it stands."""

import ast
import re
from collections.abc import Iterable, Iterator

from trainback._script import calls, sites, syntax

_CHANGING_METHOD = re.compile(
    r"\w*[a-z]_|append(left)?|extend(left)?|insert|pop(left|item)?|remove|discard|clear|sort|reverse"
    r"|rotate|add|push|update|setdefault|fill|put|resize|partition|partial_fit"
)
_CHANGES_ARGUMENT = re.compile(
    r"\w*[a-z]_|shuffle|copyto|at|put(mask|_along_axis)?|place|fill_diagonal|heap\w+|insort\w*"
    r"|readinto|all_reduce|all_gather|broadcast|recv|setattr|next"
)
_KEEPS_MEMORY = re.compile(r"view|reshape|ravel|detach|numpy|from_numpy|as\w+|get|values|items|zip")
_IMPLICIT = re.compile(r"forward|__(?!init|post_init|new)\w+__")


class Writes:
    def __init__(self, statements: Iterable[ast.AST]) -> None:
        self.mentioned: set[str] = set()
        self.bound: set[str] = set()  # The attributes and the shared variables that are set.
        self.changed: set[str] = set()  # Those whose value is changed in place,
        self.changed_within: set[str] = set()  # and those of which an item is.
        self.changed_past_version: set[str] = set()  # Through a view that keeps its own count.
        self._aliases: list[tuple[str, ast.AST]] = []
        for node in self._reached_by(statements):
            self._note(node)
        self._follow_aliases()

    def may_change(self, name: str) -> bool:
        return name in self.changed or name in self.changed_within

    def _reached_by(self, statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
        names = {name for it in sites.modules.values() for name in it.defines}
        implicit = [it for name in filter(_IMPLICIT.fullmatch, names) for it in _bodies(name)]
        waiting = [*statements, *implicit]
        while waiting:
            for node in ast.walk(waiting.pop()):
                yield node
                if (name := syntax.last_name(node)) and name not in self.mentioned:
                    self.mentioned.add(name)
                    waiting += _bodies(name) if name in names else []

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(owner, _, ast.Store()) | ast.Subscript(owner, _, ast.Store()):
                if isinstance(node, ast.Attribute) or isinstance(node.slice, ast.Constant):
                    self.bound.add(syntax.last_name(node))
                self._note_change(owner)
            case (
                ast.Subscript(owner, _, ast.Del())
                | ast.AugAssign(owner)
                | ast.keyword("out", owner)
            ):
                self._note_change(owner)
            case ast.Global(names) | ast.Nonlocal(names):
                self.bound.update(names)
            case ast.Assign(targets, value):
                self._aliases += [(syntax.last_name(it), value) for it in targets]
            case ast.For(target, value) | ast.comprehension(target, value):
                item = ast.Subscript(value, ast.Tuple([], ast.Load()), ast.Load())
                self._aliases += [(it, item) for it in syntax.bound_by(target)]
            case ast.Call():
                self._note_call(node)

    def _note_call(self, call: ast.Call) -> None:
        name = syntax.last_name(call.func)
        if isinstance(call.func, ast.Attribute) and _CHANGING_METHOD.fullmatch(name):
            self._note_change(call.func.value)
        is_method = (
            name.endswith("_") and syntax.last_name(getattr(call.func, "value", call)) != "init"
        )
        if call.args and _CHANGES_ARGUMENT.fullmatch(name) and not is_method:
            self._note_change(call.args[0])
        for callee in calls.functions_named(name):
            parameters = syntax.parameters_of(callee.node)[bool(callee.owner) :]
            self._aliases += zip(parameters, call.args, strict=False)
            self._aliases += [(it.arg, it.value) for it in call.keywords if it.arg]

    def _note_change(self, value: ast.AST, is_within: bool = False) -> None:
        for part in ast.walk(value):
            if isinstance(part, ast.Attribute) and part.attr in ("data", "numpy"):
                self.changed_past_version.add(syntax.last_name(part.value))
        match value:
            case ast.Attribute(owner, "data" | "T" | "flat" | "loc" | "iloc" | "at"):
                self._note_change(owner, is_within)
            case ast.Subscript(owner):
                self._note_change(owner, True)
            case ast.Call(function, given) if _KEEPS_MEMORY.fullmatch(syntax.last_name(function)):
                for part in (getattr(function, "value", function), *given):
                    self._note_change(part, True)
            case ast.Call(ast.Name("enumerate" | "reversed"), [inner, *_]):
                self._note_change(inner, is_within)
        if not isinstance(value, ast.Subscript) or isinstance(value.slice, ast.Constant):
            (self.changed_within if is_within else self.changed).add(syntax.last_name(value))

    def _follow_aliases(self) -> None:
        before = -1
        while before != (before := len(self.changed) + len(self.changed_within)):
            for name, value in self._aliases:
                if name and self.may_change(name):
                    self._note_change(value, name in self.changed_within)
                if name and name in self.changed:
                    self._note_change(value)


def _bodies(name: str) -> list[ast.stmt]:
    return [statement for it in calls.functions_named(name) for statement in it.node.body]
