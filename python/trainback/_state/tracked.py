"""The objects that a script tracks by name."""

import collections
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from trainback._base.collector import collector_paused
from trainback._base.messages import note
from trainback._base.values import a_type
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.late import Late, value_of
from trainback._interface.state import (
    GeneratorKind,
    GlobalGenerator,
    Schedule,
    Setting,
    WeightSampler,
)
from trainback._state import (
    arrays,
    checksums,
    functional,
    generators,
    layouts,
    objects,
    settings,
    tree,
    weight_hash,
)
from trainback._state.unread import UnreadArray

_CHANGEABLE = (MutableMapping, list, set, collections.deque, bytearray)
_REPLACED = "@replaced"


class TrackedGenerators:
    """The random generators among the tracked objects."""

    def __init__(self) -> None:
        self.found: list[tuple[Any, GeneratorKind]] = []

    def each(self) -> list[GlobalGenerator]:
        return [GlobalGenerator.of(it, kind) for it, kind in self.found]

    def get(self) -> list[Any]:
        return [kind.get(generator) for generator, kind in self.found]

    def set(self, states: list[Any]) -> None:
        for (generator, kind), state in zip(self.found, states, strict=False):
            kind.set(generator, state)

    def watched(self) -> list[tuple[Callable[[], int], int]]:
        return [(functools.partial(kind.fingerprint, it), 0) for it, kind in self.found]


class Tracked:
    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self.accepts = False  # Whether the script's settings win over the saved ones.
        # None for a snapshot of 0.1.0. Only its rates are known then, best from the first state.
        self.recorded_settings: Mapping[str, str] | None = None
        self.first_state: tree.SavedState | None = None
        self._built: dict[str, dict[str, Setting]] = {}
        self._changes: dict[str, list[settings.Change]] = {}
        # By name: the state that it was last given, and its checksum just after that.
        self._restored: dict[str, tuple[weakref.ref[tree.SavedState], int | None]] = {}
        self._other_changes: dict[str, str] = {}
        self._schedules: list[Schedule] = []
        self.generators = TrackedGenerators()
        self._samplers: list[WeightSampler] = []
        self.layouts = layouts.Layouts()
        self._first_holders: dict[str, Any] = {}  # Each tracked value and its containers, by path.

    @collector_paused()
    def add(self, name: str, value: Any) -> None:
        """Raises Error, and adds nothing, if the value could not be saved and restored."""
        if not name or name.startswith("@") or "/" in name:
            raise Error(f"cannot track {name!r}: a name has no / in it, and no @ in front")
        captured = objects.capture(value, name)
        tree.draft({name: captured})
        changeable = isinstance(value, _CHANGEABLE) or arrays.mutable_library_of(value)
        shapes = [] if objects.accessor_for(value) else functional.shapes_in(value)
        if not changeable and not shapes and not _holds_objects(captured):
            raise Error(
                f"cannot track {name}: {a_type(value)} cannot be changed in place, so it "
                "could not be restored. Keep it in a dict, and track that"
            )
        self.add_as_built(name, value, captured)
        self._first_holders |= {name: value, **dict(functional.holders_in(value, name))}
        if shapes:  # Nothing else would show that the script now builds a wider model.
            self._built[name][f"{name}/shapes"] = Setting(settings.listed(shapes))

    def replace(self, name: str, value: Any) -> None:
        if value is not self.objects[name] and objects.accessor_for(self.objects[name]):
            raise Error(
                f"cannot replace {name}: {a_type(self.objects[name])} is restored in place, so "
                "change it in place"
            )
        self.objects[name] = value

    def add_as_built(self, name: str, value: Any, captured: Any) -> None:
        self.objects[name] = value
        self._restored.pop(name, None)
        self._built[name] = settings.as_built(name, value, captured)
        self.layouts.add(name, value)
        if self.accepts:
            # A schedule that is built on a restored optimizer does not have the script's rates.
            restored = {id(part) for it in self._changes for part in objects.walk(self.objects[it])}
            found = filter(None, map(_schedule_of, objects.walk(value)))
            self._schedules += [it for it in found if id(it.optimizer) not in restored]

    def capture(self) -> dict[str, Any]:
        found = {name: objects.capture(self.objects[name], name) for name in sorted(self.objects)}
        replaced = dict.fromkeys(self._replaced())
        return found | {_REPLACED: tree.Incidental(replaced)} if replaced else found

    def _replaced(self) -> Iterator[str]:
        first = self._first_holders
        for name, value in self.objects.items():
            if first.get(name, value) is not value and not isinstance(value, tuple):
                yield name
            elif name in first and functional.is_possible() and functional.arrays_in(value):
                holders = functional.holders_in(value, name, first)
                yield from (path for path, it in holders if first.get(path) is not it)

    def settings(self) -> dict[str, str]:
        return {path: it.text for built in self._built.values() for path, it in built.items()}

    def changes(self) -> list[str]:
        """How the objects, as the script has built them, differ from the run's."""
        found = {it.path: it for each in self._changes.values() for it in each}
        # These two follow from the learning rate, whose change is named already.
        own = [it for path, it in found.items() if not path.endswith(("/initial_lr", "/base_lrs"))]
        return [*map(str, own or found.values()), *self._other_changes.values()]

    def collections(self, data: object) -> dict[str, None]:
        """The tracked names that may hold records, which `bundle --no-data` has to withhold."""
        return {
            name: None
            for name, value in self.objects.items()
            if value is data or any(map(objects.is_collection, objects.walk(value)))
        }

    def restore(self, saved: tree.SavedState) -> None:
        theirs = {name for name in saved.names() if not name.startswith("@")}
        if theirs != set(self.objects):
            change = (
                f"the run tracks {_listed(theirs)}, and this script tracks {_listed(self.objects)}"
            )
            if not self.accepts:
                raise Error(f"{change}; track the same things, or {objects.WAYS_ON}")
            self._other_changes[""] = change
        regrouped = {name for (name, _), it in layouts.changes_in(saved).items() if it["groups"]}
        # An optimizer may hold weights that its model has only once that is restored.
        for name in sorted(filter(theirs.__contains__, self.objects), key=regrouped.__contains__):
            self.restore_one(name, saved, with_generators=True)

    @collector_paused()
    def restore_one(self, name: str, saved: tree.SavedState, with_generators: bool) -> None:
        """Without the generators, it is for a script that has yet to reach its loop."""
        try:
            self.layouts.regroup(name, self.objects, saved, early=not with_generators)
            if not self._is_still_restored(name, saved):
                self._restore_one(name, saved, with_generators)
                self._restored[name] = weakref.ref(saved), self._checksum_of(name)
        except Error:
            if with_generators or not layouts.changes_in(saved):
                raise
            # The code on the way to the loop may make the change again.
            note(f"{name} is restored only when the loop begins, as the run has changed its parts")

    def _is_still_restored(self, name: str, saved: tree.SavedState) -> bool:
        given, checksum = self._restored.get(name, (lambda: None, None))
        return given() is saved and checksum is not None and checksum == self._checksum_of(name)

    def _checksum_of(self, name: str) -> int | None:
        """Only of a model or an optimizer, for which looking is faster than restoring again."""
        accessor = objects.accessor_for(live := self.objects[name])
        is_cheap = accessor is not None and accessor.takes_host_arrays and not self._changes[name]
        return checksums.checksum_of(objects.capture(live, name)) if is_cheap else None

    def _restore_one(self, name: str, saved: tree.SavedState, with_generators: bool) -> None:
        live, value = self.objects[name], saved.read(name, on_host=True)
        built, recorded = self._built[name], self.recorded_settings
        if recorded is None:
            first = self.first_state
            earliest = first.read(name, on_host=True) if first and name in first.names() else value
            recorded = settings.saved_rates(built, earliest)
        self._changes[name] = settings.changes(built, recorded, value)
        if self.accepts:
            settings.apply(self._changes[name], value)
        replaced = saved.read(_REPLACED) if _REPLACED in saved.names() else {}
        restored = objects.Restorer(with_generators, replaced).restore(live, value, name)
        for path in saved.missing:
            self._other_changes[path] = f"the snapshot lacks {path}, which could not be stored"
        if name in replaced or isinstance(live, tuple) or functional.is_array(live):
            self.objects[name] = restored
        elif restored is not live:
            raise Error(
                f"cannot restore {name}: it is {_described(value)} in the snapshot, and "
                f"{_described(live)} here; {objects.AS_IT_WAS}"
            )

    def follow_new_schedules(self) -> None:
        """Gives the optimizers the rates that the script's schedules have at the restored step."""
        changed = [name for name, found in self._changes.items() if found]
        parts = {id(part) for name in changed for part in objects.walk(self.objects[name])}
        for schedule in self._schedules:
            if {id(schedule.scheduler), id(schedule.optimizer)} & parts:
                schedule.replay()

    def find_hashed_parts(self) -> None:
        """Finds the generators and the weights that each step's hashes will cover."""
        self.generators.found, self._samplers = [], []
        for name in sorted(self.objects):
            value = self.objects[name]
            if objects.accessor_for(value) is None:
                self._samplers.append(functools.partial(self._sample_arrays, name))
            for part in objects.walk(value):
                if kind := generators.kind_of(part):
                    self.generators.found.append((part, kind))
                elif sampler := _weight_sampler(part):
                    self._samplers.append(sampler)
        if functional.is_possible():
            self._samplers.append(self._sample_replaced_arrays)

    def _sample_arrays(self, name: str, _step: int) -> list[Any]:
        """The NumPy arrays at the top of a container. The script may put new ones there."""
        inner = objects.fields_of(container := self.objects[name]) or container
        parts = [inner[key] for key in sorted(inner, key=str)] if type(inner) is dict else [inner]
        return [np.asarray(part, order="C") for part in parts if type(part) is np.ndarray]

    def _sample_replaced_arrays(self, step: int) -> list[Any]:
        return functional.sample(functional.arrays_in(self.objects), step)

    def samplers(self) -> list[WeightSampler]:
        return self._samplers

    def begin_weights_hash(self, step: int) -> int | Late[int]:
        return weight_hash.begin(self.samplers(), step)

    def hash_weights(self, step: int) -> int:
        return value_of(self.begin_weights_hash(step))


class TrackedValues:
    """What `track` returns. Each tracked value is an attribute, which can be given a new value."""

    __slots__ = ("_tracked",)

    def __init__(self, tracked: Tracked) -> None:
        object.__setattr__(self, "_tracked", tracked)

    def __getattr__(self, name: str) -> Any:
        if name not in (values := object.__getattribute__(self, "_tracked").objects):
            raise AttributeError(f"the run tracks {_listed(values)}, and no {name}")
        return values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.__getattr__(name)
        self._tracked.replace(name, value)

    def __repr__(self) -> str:
        return f"<the tracked values {_listed(self._tracked.objects)}>"


def _holds_objects(captured: Any) -> bool:
    if isinstance(captured, tuple):
        return all(map(_holds_objects, captured))
    return isinstance(captured, tree.ObjectState)


def _listed(names: Any) -> str:
    return ", ".join(sorted(names)) or "nothing"


def _described(value: Any) -> str:
    if arrays.library_of(value) or type(value) is UnreadArray:
        return f"{value.dtype}{list(value.shape)}"
    return a_type(value)


def _weight_sampler(value: Any) -> WeightSampler | None:
    return registry.first_answer(lambda it: it.weight_sampler(value))


def _schedule_of(value: Any) -> Schedule | None:
    return registry.first_answer(lambda it: it.schedule_of(value))
