"""Reads from a source file which of its values flow into which."""

import ast
import functools
import linecache
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

# Calls that show a value, work out what to show, or end the process with no result.
_HARMLESS = re.compile(
    r"p?printf?|log.*|debug|info|warn(ing)?|write|flush|format|join|add_(scalars?|text)"
    r"|set_(postfix|description).*|update|append|item|float|int|str|len|round|sum|mean|exp|min|max"
    r"|time|perf_counter|monotonic|sleep|get_last_lr|kill|getpid|raise_signal|abort|_?exit"
)
# Calls that replace or remove a file.
OVERWRITING = re.compile(
    r"save.*|dump|export|to_(csv|json|parquet|pickle)|tofile|write_(text|bytes)|imwrite|imsave"
    r"|copy(file|2|tree)|move|rename|rmtree|unlink"
)
_TRAINING_CALLS = ("step", "steps", "backward", "apply_gradients", "load_state_dict", "set_weights")
GROWING_CALLS = ("append", "extend", "add", "update", "pop", "popleft")
MODULE = "<module>"


class Location(NamedTuple):
    """Where a value is held. Attributes, keys and the results of methods go by name alone."""

    scope: str
    name: str
    resets: int = 0  # A name that is set to a constant again holds another variable from there on.


TRAINING = Location("", "")  # Stands for what the script does, as against what it shows.
SAVED = Location("", "saved")  # And this for what it writes to files,
REWRITTEN = Location("", "rewritten")  # and this for what it writes in a loop.


def read_file(path: str) -> "File":
    return _read("".join(linecache.getlines(path)))


@functools.lru_cache(maxsize=64)
def _read(source: str) -> "File":
    try:
        return File(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):  # Edited since it was imported.
        return File(ast.Module([], []))


def name_of(node: ast.AST) -> str | None:
    """The last part of `best`, `self.best` or `stats["best"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return None


def names_in(*nodes: ast.AST) -> set[str]:
    return {name for node in nodes for it in ast.walk(node) if (name := name_of(it))}


def _has_effect(branch: ast.If) -> bool:
    """Whether it does more than to report, to set plain variables, and to fail."""
    statements = [it for it in (*branch.body, *branch.orelse) if not isinstance(it, ast.Raise)]
    return any(
        isinstance(it, ast.Break | ast.Continue | ast.Return)
        or (isinstance(it, ast.Call) and not _HARMLESS.fullmatch(name_of(it.func) or ""))
        for statement in statements
        for it in ast.walk(statement)
    )


def _is_first_use(test: ast.expr) -> bool:
    """As in `if mask is None` and `if key not in cache`, which a restart just runs again."""
    match test:
        case ast.Compare(_, [ast.NotIn()]) | ast.Compare(_, [ast.Is()], [ast.Constant(None)]):
            return True
    return False


def _set_in(statements: list[ast.stmt]) -> set[str]:
    nodes = (it for statement in statements for it in ast.walk(statement))
    return {it.id for it in nodes if isinstance(it, ast.Name) and type(it.ctx) is ast.Store}


def within(scope: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, without those of the functions inside."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, ast.FunctionDef):
            yield from within(node)


class File:
    def __init__(self, tree: ast.AST) -> None:
        self.tree = tree
        self.flows: dict[Location, set[Location]] = defaultdict(set)  # Each target's sources.
        self.carried: set[Location] = set()
        self.loop_targets: set[str] = set()  # A `for` sets them before each use.
        self.counters: set[str] = set()  # Those that count an enumerate of the steps.
        self.periodic: set[str] = set()  # As the i of (i + 1) % 4.
        self._resets: dict[tuple[str, str], list[int]] = defaultdict(list)  # Their lines.
        self._scopes: list[tuple[str, set[str]]] = []  # With the names that are their own.
        self._branches: dict[ast.If, ast.AST] = {}  # Those in loops, with their scopes.
        self._in_loops: set[ast.AST] = set()
        self._read_scope(MODULE, tree)

    def location_at(self, scope: str, name: str, line: int) -> Location:
        return Location(scope, name, sum(it <= line for it in self._resets.get((scope, name), ())))

    def _read_scope(self, name: str, scope: ast.AST) -> None:
        nodes = list(within(scope))
        shared = {n for it in nodes if isinstance(it, ast.Global | ast.Nonlocal) for n in it.names}
        own = {it.id for it in nodes if isinstance(it, ast.Name) and type(it.ctx) is ast.Store}
        own |= {it.arg for it in nodes if isinstance(it, ast.arg)}
        self._scopes.append((name, own - shared))
        for loop in (it for it in nodes if isinstance(it, ast.For | ast.While)):
            self._in_loops.update(within(loop))
            self._branches |= {it: scope for it in within(loop) if isinstance(it, ast.If)}
        for part in ast.iter_child_nodes(scope):
            self._read(part, set())
        for function in (it for it in nodes if isinstance(it, ast.FunctionDef)):
            self._read_parameters(function)
            self._read_scope(function.name, function)
        self._scopes.pop()

    def _locations(self, *nodes: ast.AST) -> set[Location]:
        found = set()
        for node in nodes:
            if isinstance(node, ast.Name):
                found |= self._locations_of_name(node.id, node.lineno)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                inner = *self._holder_of(node.func), *node.args, *node.keywords
                found |= {Location("()", node.func.attr), *self._locations(*inner)}
            elif isinstance(node, ast.Call):  # It may be an object that is called.
                found |= {Location("()", "__call__"), *self._locations(*ast.iter_child_nodes(node))}
            elif name := name_of(node):
                found |= {Location(".", name), *self._locations(*self._holder_of(node))}
            else:
                found |= self._locations(*ast.iter_child_nodes(node))
        return found

    @staticmethod
    def _holder_of(node: ast.AST) -> list[ast.AST]:
        holder = node.value  # type: ignore[attr-defined]
        return [] if name_of(holder) == "self" else [holder]  # Its attributes are not one value.

    def _locations_of_name(self, name: str, line: int) -> set[Location]:
        owner = next((scope for scope, own in reversed(self._scopes) if name in own), MODULE)
        if owner == self._scopes[-1][0]:
            return {self.location_at(owner, name, line)}
        resets = len(self._resets.get((owner, name), ()))
        outer = {Location(owner, name, it) for it in range(resets + 1)}
        return outer | {Location(".", name)}  # As the closure of the function that uses it.

    def _read(self, node: ast.AST, tests: set[Location]) -> None:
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
                if _has_effect(node) and not _is_first_use(test):
                    self.flows[TRAINING] |= self._locations(test)
                if not _is_first_use(test) and "__name__" not in names_in(test):
                    tests = tests | self._locations(test)
                    if node in self._branches:
                        self._read_branch(node, self._branches[node])
            case ast.Assign(targets, value):
                self._read_assignment(targets, value, tests)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._read_assignment([target], value, tests)
            case ast.AugAssign(target, _, value):
                self._note_flow(self._written(target), self._locations(target, value) | tests)
            case ast.Return(ast.expr() as value):
                function = self._scopes[-1][0]
                for result in (Location(MODULE, function), Location("()", function)):
                    self.flows[result] |= self._locations(value) | tests
            case ast.Call(ast.Attribute(owner, name)) if name in _TRAINING_CALLS:
                self.flows[TRAINING] |= self._locations(owner, *node.args)
            case ast.Call(ast.Attribute(owner, name)) if name in GROWING_CALLS:
                self._note_flow(self._locations(owner), self._locations(owner, *node.args) | tests)
            case ast.BinOp(ast.BinOp(counter, _, ast.Constant()) | counter, ast.Mod()):
                self.periodic.add(name_of(counter) or "")
        for part in ast.iter_child_nodes(node):
            self._read(part, tests)

    def _read_arguments(self, call: ast.Call) -> None:
        """They flow into the parameters of any function of that name."""
        name = name_of(call.func) or ""
        if OVERWRITING.fullmatch(name):
            self.flows[SAVED] |= self._locations(*call.args)
            if call in self._in_loops:
                self.flows[REWRITTEN] |= self._locations(call)
        if isinstance(call.func, ast.Name) and name in self._scopes[-1][1]:
            name = "__call__"
        if _HARMLESS.fullmatch(name):
            return
        given: list[tuple[object, ast.expr]] = [(it.arg, it.value) for it in call.keywords]
        given += [
            ("*" if isinstance(it, ast.Starred) else at, it) for at, it in enumerate(call.args)
        ]
        for key, argument in given:
            self.flows[Location(f"{name}(", str(key))] |= self._locations(argument)

    def _read_parameters(self, function: ast.FunctionDef) -> None:
        names = [it.arg for it in function.args.args if it.arg not in ("self", "cls")]
        for at, name in enumerate(names):
            keys = (name, str(at), "*")
            self.flows[Location(function.name, name)] |= {
                Location(f"{function.name}(", it) for it in keys
            }

    def _read_branch(self, branch: ast.If, scope: ast.AST) -> None:
        """A name that only one arm sets, and that is read elsewhere, may keep an earlier value."""
        arms = [_set_in(it) for it in (branch.body, branch.orelse)]
        inside = {id(it) for it in ast.walk(branch)}
        read = {
            it.id
            for it in within(scope)
            if isinstance(it, ast.Name) and type(it.ctx) is ast.Load and id(it) not in inside
        }
        for name in (arms[0] ^ arms[1]) & read:
            self.carried |= self._locations_of_name(name, branch.lineno)

    def _read_loop(self, loop: ast.For | ast.While) -> None:
        if isinstance(loop, ast.While):
            self.flows[TRAINING] |= self._locations(loop.test)
            return
        self.loop_targets |= names_in(loop.target)
        match loop.target, loop.iter:
            case (
                ast.Tuple([ast.Name(counter), _]),
                ast.Call(ast.Name("enumerate"), [data, *start], more),
            ):
                is_of_steps = "steps" in names_in(data) or isinstance(data, ast.Name)
                if is_of_steps and not names_in(*start, *more):
                    self.counters.add(counter)
        for target in self._locations(loop.target):
            self.flows[target] |= self._locations(loop.iter)

    def _read_assignment(
        self, targets: list[ast.expr], value: ast.expr, tests: set[Location]
    ) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple) and len(target.elts) == len(
                getattr(value, "elts", ())
            ):
                for part, its_value in zip(target.elts, value.elts, strict=True):  # type: ignore[attr-defined]
                    self._read_assignment([part], its_value, tests)
                continue
            sources = self._locations(value) | tests
            match target:
                case ast.Name(name) | ast.Subscript(ast.Name(name), ast.Slice(None, None)) if (
                    not sources
                ):
                    self._resets[self._scopes[-1][0], name].append(target.lineno)
            self._note_flow(self._written(target), sources)
            if name_of(target) == "lr" and isinstance(target, ast.Subscript):
                self.flows[TRAINING] |= sources

    def _written(self, target: ast.expr) -> set[Location]:
        """Without the index of `table[key] = ...`, which is only read."""
        is_indexed = isinstance(target, ast.Subscript) and not name_of(target)
        return self._written(target.value) if is_indexed else self._locations(target)  # type: ignore[attr-defined]

    def _note_flow(self, targets: set[Location], sources: set[Location]) -> None:
        for target in targets:
            self.flows[target] |= sources
        self.carried |= targets & sources
