"""Where the values of the script's variables go, as far as its source tells.

A running sum that is only printed may start anew after a restart. One that reaches a scheduler, or
a best score that decides when to save, may not, and no repeated step would show it.
"""

import ast
import functools
import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from trainback._restart.variables import Variable

# Calls that show a value, work out what to show, or end the process with no result.
_HARMLESS = re.compile(
    r"p?printf?|log.*|debug|info|warn(ing)?|write|flush|format|join|add_(scalars?|text)"
    r"|set_(postfix|description).*|update|append|item|float|int|str|len|round|sum|mean|exp|min|max"
    r"|time|perf_counter|monotonic|sleep|get_last_lr|kill|getpid|raise_signal|abort|_?exit"
)
_CLOCKS = ("time", "perf_counter", "monotonic", "now")
_TRAINING_CALLS = ("step", "steps", "backward", "apply_gradients")
_GROWING_CALLS = ("append", "extend", "add", "update", "pop", "popleft")
_MODULE = "<module>"


class _Place(NamedTuple):
    """Where a value is held. Attributes, keys and the results of methods go by name alone."""

    scope: str
    name: str
    resets: int = 0  # A name that is set to a constant again holds another variable from there on.


_TRAINING = _Place("", "")  # Stands for what the script does, as against what it shows.


class Usage:
    def __init__(self, files: Iterable[str], frames: Iterable[FrameType]) -> None:
        frames = list(frames)
        self._lines = {it.f_code.co_name: it.f_lineno for it in reversed(frames)}
        self._flows: dict[_Place, set[_Place]] = defaultdict(set)
        names = {*files, *(it.f_code.co_filename for it in frames)}
        self._files = [_read("".join(linecache.getlines(it))) for it in sorted(names)]
        for file in self._files:
            for target, sources in file.flows.items():
                self._flows[target] |= sources
        self.loop_targets = {name for it in self._files for name in it.loop_targets}
        self.counters = {name for it in self._files for name in it.counters}
        self.periodic = {name for it in self._files for name in it.periodic}

    def _places_of(self, variable: Variable) -> set[_Place]:
        if not variable.name.isidentifier():
            return {_Place(".", variable.last_name), _Place(_MODULE, variable.last_name)}
        scope = _MODULE if variable.scope.startswith("<") else variable.scope
        line = self._lines.get(scope, 0)
        return {it.place_at(scope, variable.name, line) for it in self._files}

    def _sources_of(self, places: set[_Place]) -> set[_Place]:
        found, waiting = set(places), list(places)
        while waiting:
            new = self._flows.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

    def decides(self, variable: Variable, tracked: Iterable[Variable]) -> bool:
        """Whether its value reaches what is tracked, a training call or a branch with an effect."""
        ends = {_TRAINING, *(place for it in tracked for place in self._places_of(it))}
        sources = self._sources_of(ends)
        if self._places_of(variable) & self._flows[_TRAINING]:
            return True
        # One class may serve for a meter that is only shown and for one that picks the best model.
        root, *steps = re.findall(r"[^\W\d]\w*", variable.name)
        owner = root == "self" or bool(self._places_of(Variable(variable.scope, root)) & sources)
        return owner and all(self._places_of(Variable("", f".{it}", it)) & sources for it in steps)

    def is_carried(self, variable: Variable) -> bool:
        """Whether its new value depends on its old one, and on no clock."""
        places = self._places_of(variable)
        is_timed = any(it.name in _CLOCKS for it in self._sources_of(places))
        return not is_timed and any(places & it.carried for it in self._files)


@functools.lru_cache(maxsize=64)
def _read(source: str) -> "_File":
    try:
        return _File(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):  # Edited since it was imported.
        return _File(ast.Module([], []))


def _name_of(node: ast.AST) -> str | None:
    """The last part of `best`, `self.best` or `stats["best"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return None


def _names_in(*nodes: ast.AST) -> set[str]:
    return {name for node in nodes for it in ast.walk(node) if (name := _name_of(it))}


def _has_effect(branch: ast.If) -> bool:
    """Whether it does more than to report, to set plain variables, and to fail."""
    statements = [it for it in (*branch.body, *branch.orelse) if not isinstance(it, ast.Raise)]
    return any(
        isinstance(it, ast.Break | ast.Continue | ast.Return)
        or (isinstance(it, ast.Call) and not _HARMLESS.fullmatch(_name_of(it.func) or ""))
        for statement in statements
        for it in ast.walk(statement)
    )


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, without those of the functions inside."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, ast.FunctionDef):
            yield from _within(node)


class _File:
    def __init__(self, tree: ast.AST) -> None:
        self.flows: dict[_Place, set[_Place]] = defaultdict(set)  # Each target's sources.
        self.carried: set[_Place] = set()
        self.loop_targets: set[str] = set()  # A `for` sets them before each use.
        self.counters: set[str] = set()  # Those that count an enumerate of the steps.
        self.periodic: set[str] = set()  # As the i of (i + 1) % 4.
        self._resets: dict[tuple[str, str], list[int]] = defaultdict(list)  # Their lines.
        self._scopes: list[tuple[str, set[str]]] = []  # With the names that are their own.
        self._functions = {it.name: it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)}
        self._read_scope(_MODULE, tree)

    def place_at(self, scope: str, name: str, line: int) -> _Place:
        return _Place(scope, name, sum(it <= line for it in self._resets.get((scope, name), ())))

    def _read_scope(self, name: str, scope: ast.AST) -> None:
        nodes = list(_within(scope))
        shared = {n for it in nodes if isinstance(it, ast.Global | ast.Nonlocal) for n in it.names}
        own = {it.id for it in nodes if isinstance(it, ast.Name) and type(it.ctx) is ast.Store}
        own |= {it.arg for it in nodes if isinstance(it, ast.arg)}
        self._scopes.append((name, own - shared))
        for part in ast.iter_child_nodes(scope):
            self._read(part, set())
        for function in (it for it in nodes if isinstance(it, ast.FunctionDef)):
            self._read_scope(function.name, function)
        self._scopes.pop()

    def _places(self, *nodes: ast.AST) -> set[_Place]:
        found = set()
        for node in nodes:
            if isinstance(node, ast.Name):
                found |= self._places_of_name(node.id, node.lineno)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                inner = *self._holder_of(node.func), *node.args, *node.keywords
                found |= {_Place("()", node.func.attr), *self._places(*inner)}
            elif name := _name_of(node):
                found |= {_Place(".", name), *self._places(*self._holder_of(node))}
            else:
                found |= self._places(*ast.iter_child_nodes(node))
        return found

    @staticmethod
    def _holder_of(node: ast.AST) -> list[ast.AST]:
        holder = node.value  # type: ignore[attr-defined]
        return [] if _name_of(holder) == "self" else [holder]  # Its attributes are not one value.

    def _places_of_name(self, name: str, line: int) -> set[_Place]:
        owner = next((scope for scope, own in reversed(self._scopes) if name in own), _MODULE)
        if owner == self._scopes[-1][0]:
            return {self.place_at(owner, name, line)}
        resets = len(self._resets.get((owner, name), ()))
        outer = {_Place(owner, name, it) for it in range(resets + 1)}
        return outer | {_Place(".", name)}  # As the closure of the function that uses it.

    def _read(self, node: ast.AST, tests: set[_Place]) -> None:
        """`tests` are what decides whether the node runs at all."""
        if isinstance(node, ast.Call):
            self._read_arguments(node)
        match node:
            case ast.FunctionDef():
                return
            case ast.For() | ast.While():
                self._read_loop(node)
                tests = set()
            case ast.If(test):
                if _has_effect(node):
                    self.flows[_TRAINING] |= self._places(test)
                tests = tests | self._places(test) if "__name__" not in _names_in(test) else tests
            case ast.Assign(targets, value):
                self._read_assignment(targets, value, tests)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._read_assignment([target], value, tests)
            case ast.AugAssign(target, _, value):
                self._note_flow(self._places(target), self._places(target, value) | tests)
            case ast.Return(ast.expr() as value):
                function = self._scopes[-1][0]
                for result in (_Place(_MODULE, function), _Place("()", function)):
                    self.flows[result] |= self._places(value) | tests
            case ast.Call(ast.Attribute(owner, name)) if name in _TRAINING_CALLS:
                self.flows[_TRAINING] |= self._places(owner, *node.args)
            case ast.Call(ast.Attribute(owner, name)) if name in _GROWING_CALLS:
                self._note_flow(self._places(owner), self._places(owner, *node.args) | tests)
            case ast.BinOp(ast.BinOp(counter, _, ast.Constant()) | counter, ast.Mod()):
                self.periodic.add(_name_of(counter) or "")
        for part in ast.iter_child_nodes(node):
            self._read(part, tests)

    def _read_arguments(self, call: ast.Call) -> None:
        """Those of a function of the same file flow into its parameters."""
        name = _name_of(call.func) or ""
        is_variable = isinstance(call.func, ast.Name) and name in self._scopes[-1][1]
        if is_variable or _HARMLESS.fullmatch(name) or not (function := self._functions.get(name)):
            return
        parameters = [it.arg for it in function.args.args if it.arg not in ("self", "cls")]
        given = [(it.arg, it.value) for it in call.keywords if it.arg]
        for at, argument in enumerate(call.args):
            end = None if isinstance(argument, ast.Starred) else at + 1
            given += [(parameter, argument) for parameter in parameters[at:end]]
        for parameter, argument in given:
            self.flows[_Place(name, parameter)] |= self._places(argument)

    def _read_loop(self, loop: ast.For | ast.While) -> None:
        if isinstance(loop, ast.While):
            self.flows[_TRAINING] |= self._places(loop.test)
            return
        self.loop_targets |= _names_in(loop.target)
        match loop.target, loop.iter:
            case (
                ast.Tuple([ast.Name(counter), _]),
                ast.Call(ast.Name("enumerate"), [data, *start], more),
            ):
                is_of_steps = "steps" in _names_in(data) or isinstance(data, ast.Name)
                if is_of_steps and not _names_in(*start, *more):
                    self.counters.add(counter)
        for target in self._places(loop.target):
            self.flows[target] |= self._places(loop.iter)

    def _read_assignment(
        self, targets: list[ast.expr], value: ast.expr, tests: set[_Place]
    ) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple) and len(target.elts) == len(
                getattr(value, "elts", ())
            ):
                for part, its_value in zip(target.elts, value.elts, strict=True):  # type: ignore[attr-defined]
                    self._read_assignment([part], its_value, tests)
                continue
            sources = self._places(value) | tests
            if isinstance(target, ast.Name) and not sources:
                self._resets[self._scopes[-1][0], target.id].append(target.lineno)
            self._note_flow(self._places(target), sources)
            if _name_of(target) == "lr" and isinstance(target, ast.Subscript):
                self.flows[_TRAINING] |= sources

    def _note_flow(self, targets: set[_Place], sources: set[_Place]) -> None:
        for target in targets:
            self.flows[target] |= sources
        self.carried |= targets & sources
