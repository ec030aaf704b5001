"""The statements that a restart has to run again, for the objects that only the script can make.

On its way to the snapshot a restart skips every other statement, so that it validates, logs and
saves nothing a second time.
"""

import ast
import functools
from collections.abc import Iterator, Sequence

from trainback._restart.repeated_code import writes_files
from trainback._script import calls, syntax
from trainback._script.sites import Function

REBUILT = "*"  # Among the attributes, before the name of a model that the script has rebuilt.


@functools.lru_cache(maxsize=256)
def on_the_way(function: Function, target: ast.stmt) -> list[ast.stmt]:
    """The statements that come before the target, and that do not hold it."""
    path = function.path_to(target)
    blocks = (getattr(*it) for outer in (function.node, *path) for it in syntax.blocks_of(outer))
    before = [
        it for block in blocks for at, on in enumerate(block) if on in path for it in block[:at]
    ]
    return sorted(before, key=syntax.position_of)


@functools.lru_cache(maxsize=256)
def to_run(
    function: Function, target: ast.stmt, variables: frozenset[str], attributes: frozenset[str]
) -> frozenset[ast.stmt]:
    """Those that set one of these, and those that go on to set up what they have made."""
    chosen: set[ast.stmt] = set()
    rebuilt = {it.removeprefix(REBUILT) for it in attributes if it.startswith(REBUILT)}
    declared = (it.names for it in function.parents if isinstance(it, ast.Global))
    variables |= attributes & set().union(*declared)
    made: dict[ast.AST, set[str]] = {}  # By the loop in whose turn it is made.
    for outer in on_the_way(function, target):
        loops = [it for it in function.path_to(outer)[:-1] if isinstance(it, syntax.Loop)]
        made_here = made.setdefault(loops[-1] if loops else function.node, set(rebuilt))
        for statement in _units_of(outer):
            parts: list[ast.AST] = (
                syntax.header_of(statement) if _is_split(statement) else [statement]
            )
            sets = syntax.bound_by(*parts) & variables
            if isinstance(statement, ast.Import | ast.ImportFrom) or (
                (sets or _sets_up(statement, parts, made_here, attributes))
                and not any(calls.training_in(it, {}) for it in parts)
            ):
                made_here |= sets | (_attributes_set_by(parts) & attributes)
                chosen |= {
                    *function.path_to(statement),
                    *(it for part in parts for it in ast.walk(part) if isinstance(it, ast.stmt)),
                }
    return frozenset(chosen)


def _is_split(statement: ast.stmt) -> bool:
    """A loop runs whole or not at all."""
    is_whole = isinstance(statement, syntax.Loop | syntax.Definition)
    return not is_whole and bool(syntax.blocks_of(statement))


def _units_of(statement: ast.stmt) -> Iterator[ast.stmt]:
    yield statement
    for inner in syntax.statements_in(statement) if _is_split(statement) else ():
        yield from _units_of(inner)


def _sets_up(
    statement: ast.stmt, parts: list[ast.AST], made: set[str], attributes: frozenset[str]
) -> bool:
    if not isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.For):
        return False
    if _attributes_set_by(parts) & attributes:
        return not isinstance(statement, ast.For) or not has_effects(statement)
    is_result = isinstance(statement, ast.Assign) and bool(syntax.bound_by(statement))
    return not is_result and bool(syntax.names_in(statement) & made) and not has_effects(statement)


def _attributes_set_by(parts: list[ast.AST]) -> set[str]:
    stores = (
        it for it in calls.reached_by(parts, {}) if isinstance(it, ast.Attribute | ast.Subscript)
    )
    return {syntax.last_name(it) for it in stores if isinstance(it.ctx, ast.Store)}


def has_effects(node: ast.AST) -> bool:
    """Whether it may write a file, or do nothing but print."""
    reached = (it for it in calls.reached_by([node], {}) if isinstance(it, ast.Call))
    is_print = syntax.last_name(getattr(getattr(node, "value", None), "func", node)) == "print"
    return is_print or any(writes_files(syntax.last_name(it.func), it) for it in reached)


@functools.cache
def writes_between_passes(outermost: ast.stmt, with_steps: ast.stmt) -> bool:
    in_steps = set(ast.walk(with_steps))
    reached = (it for it in calls.reached_by([outermost], {}) if isinstance(it, ast.Call))
    return any(writes_files(syntax.last_name(it.func), it) for it in reached if it not in in_steps)


@functools.lru_cache(maxsize=1024)
def is_set_only_on_the_way(function: Function, target: ast.stmt, name: str) -> bool:
    """Whether running those statements again gives the variable the value that it had."""
    way = {it for outer in on_the_way(function, target) for it in ast.walk(outer)}
    way |= {it for it in function.path_to(target) if isinstance(it, ast.With)}
    setters = [it for it in function.parents if name in syntax.bound_by(*syntax.header_of(it))]
    first_is_fresh = not setters or name not in syntax.read_by(*syntax.header_of(setters[0]))
    return first_is_fresh and all(it in way for it in setters)


@functools.lru_cache(maxsize=1024)
def is_read_only_by_next_loop(function: Function, target: ast.stmt, name: str) -> bool:
    """For an iterator: whether reading that loop's turns again takes it to where it was."""
    setters = [it for it in function.parents if name in syntax.bound_by(*syntax.header_of(it))]
    after = syntax.position_of(setters[-1]) if setters else (0, 0)
    loops = [it for it in function.path_to(target) if isinstance(it, syntax.Loop)]
    later = [it for it in loops if syntax.position_of(it) > after]
    return not later or (
        isinstance(later[0], ast.For) and name not in syntax.read_by(*later[0].body)
    )


def makers_of(function: Function, name: str) -> Sequence[ast.expr]:
    """The calls whose result it gives to that variable or attribute, the last first."""
    assignments = (it for it in function.parents if isinstance(it, ast.Assign))
    found = [it.value for it in assignments if name in map(syntax.last_name, it.targets)]
    are_calls = [it for it in found if isinstance(it, ast.Call | ast.Lambda | ast.GeneratorExp)]
    return [it for it in are_calls if not has_effects(it) and not calls.training_in(it, {})][::-1]
