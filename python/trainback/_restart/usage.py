"""Where the values of the script's variables go, as far as its source tells.

A running sum that is only printed may start anew after a restart. One that reaches a scheduler, or
a best score that decides when to save, may not, and no repeated step would show it.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from types import FrameType

from trainback._restart.flows import (
    MODULE,
    REWRITTEN,
    SAVED,
    TRAINING,
    Location,
    name_of,
    names_in,
    read_file,
)
from trainback._restart.variables import Variable

_CLOCKS = ("time", "perf_counter", "monotonic", "now")


class Usage:
    def __init__(self, files: Iterable[str], frames: Iterable[FrameType]) -> None:
        frames = list(frames)
        self._lines = {it.f_code.co_name: it.f_lineno for it in reversed(frames)}
        self._flows: dict[Location, set[Location]] = defaultdict(set)
        names = {*files, *(it.f_code.co_filename for it in frames)}
        self._files = [read_file(it) for it in sorted(names)]
        for file in self._files:
            for target, sources in file.flows.items():
                self._flows[target] |= sources
        self.loop_targets = {name for it in self._files for name in it.loop_targets}
        self.counters = {name for it in self._files for name in it.counters}
        self.periodic = {name for it in self._files for name in it.periodic}

    def _locations_of(self, variable: Variable) -> set[Location]:
        if not variable.name.isidentifier():
            return {Location(".", variable.last_name), Location(MODULE, variable.last_name)}
        scope = MODULE if variable.scope.startswith("<") else variable.scope
        line = self._lines.get(scope, 0)
        return {it.location_at(scope, variable.name, line) for it in self._files}

    def _sources_of(self, locations: set[Location]) -> set[Location]:
        found, waiting = set(locations), list(locations)
        while waiting:
            new = self._flows.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

    def origins(self, node: ast.AST) -> set[Location]:
        """All that may flow into the names in a piece of source, whatever their scopes."""
        names = names_in(node)
        own = {
            Location("." if type(it) is ast.Attribute else "", name_of(it) or "")
            for it in ast.walk(node)
        }
        named = {it for it in self._flows if it.name in names}
        return self._sources_of(named | {it for it in own if it.name})

    def is_saved(self, variable: Variable) -> bool:
        return bool(self._locations_of(variable) & self._sources_of({SAVED}))

    def is_rewritten(self, variable: Variable) -> bool:
        """Whether a loop saves the variable itself, over what it has saved before."""
        return bool(self._locations_of(variable) & self._flows[REWRITTEN])

    def decides(self, variable: Variable, tracked: Iterable[Variable]) -> bool:
        """Whether its value reaches what is tracked, a training call or a branch with an effect."""
        ends = {TRAINING, *(location for it in tracked for location in self._locations_of(it))}
        sources = self._sources_of(ends)
        if self._locations_of(variable) & self._flows[TRAINING]:
            return True
        # One class may serve for a meter that is only shown and for one that picks the best model.
        root, *steps = re.findall(r"[^\W\d]\w*", variable.name)
        owner = root == "self" or bool(self._locations_of(Variable(variable.scope, root)) & sources)
        return owner and all(
            self._locations_of(Variable("", f".{it}", it)) & sources for it in steps
        )

    def is_carried(self, variable: Variable) -> bool:
        """Whether a turn of the loop can use its value from an earlier one, which is no time."""
        locations = self._locations_of(variable)
        is_timed = any(it.name in _CLOCKS for it in self._sources_of(locations))
        return not is_timed and any(locations & it.carried for it in self._files)
