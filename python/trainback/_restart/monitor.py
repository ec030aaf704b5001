"""Watches the script's variables for state that its snapshots lack."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from trainback._base.script import script_frames
from trainback._base.shadowing import shadowed
from trainback._base.values import a_type, type_name
from trainback._interface.source import Source
from trainback._restart import variables
from trainback._restart.usage import Usage
from trainback._restart.variables import Variable
from trainback._state import generators, objects
from trainback._state.clocks import is_clock_reading
from trainback._state.tracked import Tracked

_PARTS_OF_DATA = ("dataset", "sampler", "batch_sampler", "generator")


class VariableMonitor:
    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self.reads_step = False  # Whether the script sets things up by `run.step`.
        self.saved_whole: list[Any] = []  # Objects of which snapshots hold every attribute.
        self.saves_variables = False  # Whether they hold the script's variables too.
        self._holders: dict[Variable, tuple[str, Any]] = {}  # With the tracked name and its object.
        self._first: dict[str, str] = {}  # The fingerprints with which the loop began.
        self._changed: dict[str, str] = {}  # The latest of those that it has changed.
        self._newly_changed: list[tuple[Variable, Any]] = []
        self._sites: set[Any] = set()
        self._steppers: dict[Variable, tuple[Any, str]] = {}
        self._saved_within: dict[int, Any] = {}  # Steppers that a tracked object saves.
        self._iterators: dict[Variable, tuple[int, list[int]]] = {}
        self._source: Source | None = None
        self._usage: Usage | None = None
        self._parts: dict[int, tuple[str, Any]] = {}  # Tracked objects and their parts, with names.

    def _variables(self) -> dict[Variable, Any]:
        """All but the data's, which its source saves. It also finds the tracked parts anew."""
        self._parts = {
            id(part): (name, part)
            for name, value in self._tracked.objects.items()
            for part in (value, *objects.walk(value))
            if not objects.is_plain(part)
        }
        data = self._source.data if self._source else None
        inner = [getattr(data, it, None) for it in _PARTS_OF_DATA]
        opaque = {id(it) for it in (data, *inner, *self.saved_whole) if it is not None}
        hidden = opaque - self._parts.keys()
        found = variables.script_variables(opaque).items()
        return {variable: value for variable, value in found if id(value) not in hidden}

    def _untracked(self, found: dict[Variable, Any]) -> dict[Variable, Any]:
        parts = self._parts
        # A module's plain attributes are not saved with it.
        within = tuple(
            f"{variable}{way}"
            for variable, value in found.items()
            if id(value) in parts and not objects.is_model(value)
            for way in ".["
        )
        return {
            variable: value
            for variable, value in found.items()
            if id(value) not in parts and not str(variable).startswith(within)
        }

    def note_holders(self, found: dict[Variable, Any] | None = None) -> None:
        """Call when objects have been tracked."""
        found, parts = found or self._variables(), self._parts
        for variable, value in found.items():
            if id(value) in parts and variable.name.isidentifier():
                self._holders.setdefault(variable, parts[id(value)])

    def begin_pass(self, source: Source, site: Any) -> list[str]:
        """As look(). `site` tells the script's loops apart."""
        self._source, self._iterators = source, {}
        found = self._variables()
        if site not in self._sites:
            self._sites.add(site)
            self.note_holders(found)
            untracked = self._untracked(found).items()
            self._first = {
                str(name): variables.fingerprint(it) for name, it in untracked
            } | self._first
        return self._look_at(found)

    def look(self) -> list[str]:
        """Call between steps. Says why a snapshot from here on could not be resumed."""
        return self._look_at(self._variables())

    def _look_at(self, found: dict[Variable, Any]) -> list[str]:
        untracked = self._untracked(found)
        self._note_changes(untracked)
        return [*self._rebound(found), *self._stepping(untracked), *self._drawn_from(untracked)]

    def _note_changes(self, untracked: dict[Variable, Any]) -> None:
        usage = self._usage = self._usage or self._usage_in(untracked)
        for variable, value in untracked.items():
            name = str(variable)
            is_counter = variable.name in usage.counters and type(value) is int
            carried = name in self._first and variable.name not in usage.loop_targets
            if (carried or is_counter or name in self._changed) and not is_clock_reading(value):
                now = variables.fingerprint(value)
                if name not in self._changed and now != self._first.get(name):
                    self._newly_changed.append((variable, value))
                if name in self._changed or now != self._first.get(name):
                    self._changed[name] = now

    def _matters(self, variable: Variable, value: Any, was: str, usage: Usage) -> bool:
        """Whether the script goes by the value that the loop gave it. `was` is its fingerprint."""
        if objects.parameters_of(value) is not None:  # Such as an average of the weights.
            known = {id(it) for _, part in self._parts.values() for it in _weights_of(part)}
            return any(id(it) not in known for it in _weights_of(value))
        # A script that has read run.step may have positioned its iterators itself.
        is_iterator = hasattr(type(value), "__next__") and not self.reads_step
        is_carried = is_iterator or generators.kind_of(value) or usage.is_carried(variable)
        if not is_carried or type(value) is bool:
            return False
        if type(value) in (list, dict) and usage.is_rewritten(variable):
            return True  # A history, whose file would lose the earlier epochs.
        is_weights = was.startswith(variables.OF_ARRAYS)
        return usage.decides(variable, self._holders) or (is_weights and usage.is_saved(variable))

    def new_warnings(self) -> list[str]:
        """The variables that would stop a restart, each once."""
        found, self._newly_changed = self._newly_changed, []
        usage = None if self.saves_variables else self._usage
        return [
            variable.name
            for variable, value in found
            if usage
            and variable.name not in usage.counters
            and self._matters(variable, value, self._changed[str(variable)], usage)
        ]

    @staticmethod
    def _usage_in(found: dict[Variable, Any]) -> Usage:
        return Usage(variables.source_files(found), script_frames())

    def _rebound(self, found: dict[Variable, Any]) -> Iterator[str]:
        parts = self._parts
        for variable, (name, old) in self._holders.items():
            new = found.get(variable, old)
            if type(new) is not type(old) or id(new) in parts or id(old) not in parts:
                continue
            # A function's parameter can be rebound while its caller still holds the old object.
            scopes = {other.scope for other, it in found.items() if it is old}
            if not scopes or (variable.name == name and variable.scope not in scopes):
                yield (
                    f"`{variable.name}` has been bound to a new object, and the run still saves "
                    f"the one that it tracks as {name}. Change that in place, or keep the value in "
                    "a tracked dict; make a later phase's object before the loop, and track it too"
                )

    def _stepping(self, untracked: dict[Variable, Any]) -> Iterator[str]:
        for variable, value in untracked.items():
            if not variables.is_stepper(value) or id(value) in self._saved_within:
                continue
            now = variables.stepper_fingerprint(value)
            earlier, first = self._steppers.get(variable, (lambda: None, now))
            if earlier() is not value:
                self._steppers[variable] = weakref.ref(value), now
            elif now != first and self._is_saved_within(value):
                self._saved_within[id(value)] = value
            elif now != first:
                yield (
                    f"`{variable.name}`, {a_type(value)}, changes and is not tracked. Give it to "
                    "run.track before the loop"
                )

    def _is_saved_within(self, stepper: Any) -> bool:
        """Whether a tracked object saves it, as a wrapper or a class of the script's own may."""
        if not objects.has_state_dict(stepper):
            known = {
                id(it) for _, part in self._parts.values() for it in getattr(part, "variables", ())
            }
            return all(id(it) in known for it in stepper.variables)
        read, calls = stepper.state_dict, []

        def noted(*args: Any, **kwargs: Any) -> Any:
            calls.append(args)
            return read(*args, **kwargs)

        with shadowed(stepper, {"state_dict": noted}):
            self._tracked.capture()
        return bool(calls)

    def _drawn_from(self, untracked: dict[Variable, Any]) -> Iterator[str]:
        if self.reads_step or self._source is None:
            return  # The script may know how to position its iterators.
        given = (self._source.data, getattr(self._source, "iterator", None))
        seen = {id(it) for data in given for it in variables.iterators_in(data)}
        for variable, value in untracked.items():
            if not hasattr(type(value), "__next__") or id(value) in seen:
                continue
            now = variables.positions_in(value, seen)
            earlier, first = self._iterators.setdefault(variable, (id(value), now))
            if earlier == id(value) and now != first and self._is_trained_on(variable):
                yield (
                    f"the loop draws from `{variable.name}`, {a_type(value)}, whose position no "
                    "snapshot holds. Give the data to run.steps itself, as in "
                    "run.steps(loader, epochs=None, until=STEPS)"
                )

    def _is_trained_on(self, iterator: Variable) -> bool:
        assert self._source and self._usage
        only_counts = type(self._source.data) in (range, itertools.count)
        return only_counts or self._usage.decides(iterator, self._holders)

    def holder_names(self) -> set[str]:
        """The variables that hold tracked objects."""
        return {it.name for it in self._holders}

    def changed(self) -> dict[str, str]:
        """The last fingerprint of each untracked variable that the loop has changed."""
        return self._changed

    def changed_by_name(self) -> dict[str, str]:
        return {name.partition(":")[2]: it for name, it in self._changed.items()}

    def compare(
        self, saved: dict[str, str], counter_is_lost: bool
    ) -> tuple[list[str], list[str], list[str]]:
        """Call when all is restored. Gives the reasons to stop, the names that differ, and those of
        them that steps carry on but that decide nothing."""
        untracked = self._untracked(self._variables())
        usage = self._usage_in(untracked)
        objections, suspects, started_anew = [], [], []
        for variable, value in untracked.items():
            now = variables.fingerprint(value)
            was = saved.get(str(variable), now)
            if was == now or variable.name in usage.loop_targets or is_clock_reading(value):
                continue
            suspects.append(f"`{variable.name}`")
            if self._matters(variable, value, was, usage):
                objections.append(_describe_loss(variable.name, was, now))
            elif usage.is_carried(variable) and not self.saves_variables:
                started_anew.append(variable.name)
        for scope, _, name in (it.partition(":") for it in saved if counter_is_lost):
            # A script that has read run.step may add that to the count.
            is_bare = not self.reads_step or name in usage.periodic
            if name in usage.counters:
                suspects.append(f"`{name}`")
                if is_bare and usage.decides(Variable(scope, name), self._holders):
                    objections.append(
                        f"`{name}` counts from the start again, and the script depends on it; "
                        "use run.step in place of enumerate"
                    )
        self._changed = {
            **saved,
            **{str(k): variables.fingerprint(v) for k, v in untracked.items() if str(k) in saved},
        }
        return objections, suspects, started_anew

    def stateful(self) -> tuple[list[str], list[str]]:
        """The untracked objects with state, as "scheduler (its type)", and the generators."""
        found = {
            f"{variable.name} ({type_name(value)})": value
            for variable, value in self._untracked(self._variables()).items()
            if variable.name.isidentifier() and _has_state(value)
        }
        return sorted(found), sorted(name for name, it in found.items() if generators.kind_of(it))


def _describe_loss(name: str, was: str, now: str) -> str:
    why = "the script depends on it, and it is not tracked"
    if "#" in was:
        return f"`{name}` has lost its value; {why}. Track it, and accept that it starts anew"
    return (
        f"`{name}` was {was} and is now {now}; {why}. Keep it in a tracked dict with {was} as its "
        "first value, and accept that change"
    )


def _weights_of(value: Any) -> list[Any]:
    parameters = objects.parameters_of(value)
    return [value] if parameters is None else parameters


def _has_state(value: Any) -> bool:
    if objects.is_plain(value) or objects.accessor_for(value) is None:
        return False
    # A loss function is a module too.
    return (
        not objects.is_model(value) or not objects.has_state_dict(value) or bool(value.state_dict())
    )
