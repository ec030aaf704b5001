"""Puts what a Capture describes back into the script's values, in place wherever that can be done.

The description comes from a stranger's file. It can make only containers, arrays, objects of
the script's own classes, dataclasses, copies of the script's tree nodes and what an adapter has a
recipe for. It runs no other constructor.
"""

import collections
import contextlib
import copy
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trainback._base.frames import set_variables
from trainback._base.values import copy_attributes, instance_dict
from trainback._core import Error
from trainback._heap import converted, immutables, iterators, kinds, packing
from trainback._heap.baseline import Baseline, Node
from trainback._heap.kinds import Kind
from trainback._heap.packing import Stored
from trainback._interface import registry
from trainback._sources import anchors
from trainback._state import arrays, functional, generators, objects
from trainback._state.clocks import is_precise_reading
from trainback._state.masked import is_masked, unmasked
from trainback._state.tree import MISSING

_MAKEABLE = {
    it.__name__: it
    for it in (
        *kinds.CONTAINERS,
        *kinds.RECORDS,
        collections.OrderedDict,
        collections.Counter,
        collections.defaultdict,
    )
}
_FACTORIES = {it.__name__: it for it in (list, dict, set, int, float, str, bool)}
_MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
    AssertionError,
)


@contextlib.contextmanager
def reading_snapshot() -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise Error(f"the snapshot's variables do not fit the script: {error!r}") from error


class Restore:
    def __init__(
        self, baseline: Baseline, leaf: Callable[[str], Any], table: dict[str, Stored]
    ) -> None:
        """`leaf` gives the value of an entry."""
        self._baseline, self.leaf, self._table = baseline, leaf, table
        self.stateful = baseline.stateful()
        self.problems: dict[str, str] = {}  # By the name of what could not be put back.
        self.pending: collections.deque[Callable[[], object]] = collections.deque()
        self.has_dealt_anew = False  # A pass over a loader, for another number of processes.
        # Set by the caller: the values that the script's own statements give to a name,
        self.remake: Callable[[str], Iterator[Any]] = lambda name: iter(())
        # and what takes one of its generators to a place.
        self.move_generator: Callable[[Any, Stored], None]
        # Gives a live array the values of an entry, as arrays.assign() does.
        self.fill_array: Callable[[str, Any], bool] = lambda at, it: arrays.assign(it, leaf(at))
        self.takes_live_end = False  # Whether a range goes on to where the script now ends it.
        self._made: dict[str, Any] = {}
        self._taken: set[int] = set()
        self._filled: set[str] = set()
        self._keeps_tuples = False
        self._has_masked = False

    def begin_again(self) -> None:
        """From here on, each value is filled once more."""
        self._filled.clear()

    def do_pending(self) -> None:
        while self.pending:
            self.pending.popleft()()

    def fill_again(self) -> None:
        """Fills each object once more, wherever it is held."""
        self._keeps_tuples = True
        labels = [it for it in self._made if it in self._table and it in self._filled]
        self.begin_again()
        for label in (it for it in labels if self._table[it]["is"] in ("object", "random")):
            self.value({"is": "new", "label": label}, self._made[label], "")

    def value(self, stored: Stored, live: Any, name: str) -> Any:
        """What the script should hold in place of `live`. `name` is its variable or attribute."""
        match stored["is"]:
            case "none":
                return None
            case "leaf":
                value = self.leaf(stored["leaf"])
                self._has_masked |= is_masked(value)
                return live if value is MISSING else unmasked(value, live)
            case "time":  # A time of the last process means nothing in this one.
                return live if is_precise_reading(live) else self.leaf(stored["leaf"])
            case "known":
                node = self._node_at(stored["path"])
                is_foreign_code = node and node.kind is Kind.OUTSIDE and callable(node.value)
                return node.value if node and not is_foreign_code else live
            case "id":
                return (node := self._node_at(stored["path"])) and id(node.value)
            case "immutable":
                parts = self.leaf(stored["leaf"])
                is_kept = is_masked(parts) and live is not None
                return live if is_kept else immutables.put_together(stored["class"], parts)
            case "member":
                kind = self._class_named(stored["class"], is_own=False)
                return kind[stored["name"]] if kind and issubclass(kind, enum.Enum) else live
            case "left":
                return self._left(stored, live, name)
        label = stored["label"]
        if label not in self._filled:
            self._filled.add(label)
            self._made[label] = self._new(self._table[label], label, live, name)
        return self._made.get(label, live)

    def _node_at(self, path: str) -> Node | None:
        if (node := self._baseline.by_path.get(path)) is None:
            name = path.partition(":")[2] or path
            self.problems[name] = f"the script no longer has `{name}` as its training begins"
        return node

    def _class_named(self, name: str, is_own: bool = True) -> Any:
        module, _, qualified = name.partition(":")
        found: Any = self._baseline.classes.get(name)
        if found is None:
            found = sys.modules.get(module)
            for part in qualified.split("."):
                found = getattr(found, "__dict__", {}).get(part)
        return found if isinstance(found, type) and (kinds.is_own(found) or not is_own) else None

    def _left(self, stored: Stored, live: Any, name: str) -> Any:
        """Such as a file or a function. Without one, the script fails where it needs it."""
        candidates = (it for each in ([live], self.remake(name)) for it in each)
        wanted = stored["class"], stored.get("function")
        for it in candidates:
            if (kinds.class_name(type(it)), kinds.function_name(it)) == wanted:
                self.problems.pop(f"{name} function", None)
                return it
        if wanted[1] and kinds.function_name(live):
            self.problems[f"{name} function"] = (
                f"the loop has set `{name}` to the function {wanted[1]}, and a restart cannot "
                "do that again"
            )
        return live

    def _fits(self, value: Any, stored: Stored) -> bool:
        is_free = id(value) not in self._taken and id(value) not in self._baseline.by_id
        return is_free and self._is_alike(value, stored)

    def _is_alike(self, value: Any, stored: Stored) -> bool:
        """Whether it has the same class, and a model the same layers."""
        if kinds.class_name(type(value)) != stored["class"]:
            return False
        parts = kinds.parts_of(value) if stored.get("parts") else {}
        inner = {
            k: self._table[it["label"]]
            for k, it in stored.get("parts", {}).items()
            if it["is"] == "new"
        }
        return parts.keys() == stored.get("parts", {}).keys() and all(
            self._is_alike(parts[key], it) for key, it in inner.items() if it["is"] == "stateful"
        )

    def _holder(
        self, stored: Stored, label: str, live: Any, name: str, make: Callable[[], Any]
    ) -> Any:
        """The object to fill: the script's, or else a new one. None if there is none."""
        if self._made.get(label) is None or id(self._made[label]) not in self._taken:
            found = live if self._fits(live, stored) else make()
            if found is None:
                found = next((it for it in self.remake(name) if self._fits(it, stored)), None)
            if found is None and "recipe" in stored:
                found = self._from_recipe(stored)
            if found is None and stored["is"] == "stateful":
                found = self._twin(stored)
            if found is None:
                kind = stored["class"].partition(":")[2]
                self.problems[label] = (
                    f"the loop has made `{label}`, a {kind}, and a restart cannot recreate it"
                )
                return None
            self.problems.pop(label, None)
            self._made[label] = found
            self._taken.add(id(found))
        return self._made[label]

    def _from_recipe(self, stored: Stored) -> Any:
        kind = self._class_named(stored["class"], is_own=False)
        recipe = self.value(stored["recipe"], None, "")
        return kind and registry.first_answer(lambda it: it.make(kind, recipe))

    def _twin(self, stored: Stored) -> Any:
        """A copy of a model of the same class, for one that an earlier fold has left."""
        alike = (it for it in self.stateful.values() if self._is_alike(it, stored))
        return copy.deepcopy(next(filter(objects.is_model, alike), None))

    def _new(self, stored: Stored, label: str, live: Any, name: str) -> Any:
        match stored["is"]:
            case "left":
                return self._left(stored, live, name)
            case "array":
                return self._array(stored, label)
            case "spent":
                return live
            case "view":
                base = self.value(stored["base"], None, "")
                library = arrays.library_of(base)
                if label not in self._made and library is None:
                    self.problems[label] = f"`{label}` lies in an array that a restart cannot make"
                return library.view(base, stored["layout"]) if library else live
            case "converted":
                return converted.put_together(
                    self.value(stored["parts"], None, ""), self._made.get(label)
                )
            case "objects":
                array = np.empty(len(stored["items"]), object)
                for at, item in enumerate(stored["items"]):
                    array[at] = self.value(item, None, "")
                return array.reshape(stored["shape"])
            case "random":
                state = self.leaf(stored["leaf"])
                make = functools.partial(generators.make, stored["class"].partition(":")[2], state)
                generator = self._holder(stored, label, live, name, make)
                return live if generator is None else self._set_random(generator, state)
            case "object" | "stateful":
                return self._object(stored, label, live, name)
        if label in self._made:  # An iterator is moved once.
            return self._made[label]
        return self._iterator(stored, label, iterators.unwrapped(live), name)

    def _array(self, stored: Stored, label: str) -> Any:
        if label in self._made and self.fill_array(stored["leaf"], self._made[label]):
            return self._made[label]
        array = self.leaf(stored["leaf"])
        if (library := arrays.library_of(array)) is None:
            return self._made.get(label)

        def refuse() -> None:
            raise Error(graph_is_lost(label))

        return library.with_graph(array, refuse) if stored["graph"] else array

    @staticmethod
    def _set_random(generator: Any, state: Any) -> Any:
        kind = generators.kind_of(generator)
        assert kind
        kind.set(generator, state)
        return generator

    def _object(self, stored: Stored, label: str, live: Any, name: str) -> Any:
        if "like" in stored:
            return self._like_a_known_one(stored, label, live)
        form = stored.get("form")
        kind = form and self._class_of(form)
        if kind and issubclass(kind, tuple | frozenset):
            if label in self._made and self._keeps_tuples:
                packing.unpack(stored["items"], list(self._made[label]), self)
                return self._made[label]
            hints = list(live) if isinstance(live, tuple) else []
            items = packing.unpack(stored["items"], hints, self)
            return self.build(form, None, items)
        value = self._holder(stored, label, live, name, lambda: kind and self.build(form, None, []))
        if value is None:
            return live
        if stored["is"] == "stateful":
            parts = kinds.parts_of(value)
            for key, part in stored["parts"].items():
                self._take_part(part, parts.get(key))
            if stored["name"] is not None:
                self.stateful[stored["name"]] = value
        self._fill(value, stored)
        if self._has_masked:  # A new object has no credentials, but the one that it replaces has.
            unmasked(value, live)
            unmasked(instance_dict(value), instance_dict(live))
        self._check_structure(value, stored, label)
        return value

    def _like_a_known_one(self, stored: Stored, label: str, live: Any) -> Any:
        if (known := self._node_at(stored["like"])) is None:
            return live
        if not functional.is_node(known.value) or not self._is_alike(known.value, stored):
            self.problems[label] = f"`{known.name}` was of another class"
            return live
        if label not in self._made:
            self._made[label] = copy_attributes(known.value)
            self._taken.add(id(self._made[label]))
        for name, first in known.fields.items():  # The known one may have changed by now.
            if name not in stored["fields"]:
                kinds.set_field(self._made[label], name, first)
        self._fill(self._made[label], stored)
        return self._made[label]

    def _take_part(self, stored: Stored, live: Any) -> None:
        """A part that the script's object lacks shows when its framework restores that."""
        if live is not None and stored["is"] == "new":
            self._made[stored["label"]] = live
            self._taken.add(id(live))
            self._filled.discard(stored["label"])
            self.problems.pop(stored["label"], None)
            self.value(stored, live, "")

    def _class_of(self, form: Stored) -> Any:
        named = "named" in form and self._class_named(form["named"], is_own=False)
        if named and kinds.is_named_tuple(named):
            return named
        kind = _MAKEABLE.get(form["class"]) or self._class_named(form["class"])
        if kind is None and self._baseline.parts:
            kind = self._class_named(form["class"], is_own=False)
            return kind if kind and kinds.is_library_record(kind) else None
        return kind

    def build(self, form: Any, keys: list[Any] | None, items: list[Any]) -> Any:
        if (kind := self._class_of(form)) is None:
            raise ValueError(f"the script has no class {form['class']}")
        base: Any = next((it for it in _MAKEABLE.values() if it in kind.__mro__[:-1]), object)
        if base in (tuple, frozenset):
            return base.__new__(kind, items)
        value = base.__new__(kind)
        if base is collections.deque:
            base.__init__(value, (), form.get("limit"))
        if isinstance(value, collections.defaultdict):
            value.default_factory = _FACTORIES.get(form.get("factory"))
        if issubclass(kind, kinds.CONTAINERS):
            kinds.set_items(value, keys, items)
        else:
            for key, item in zip(keys or (), items, strict=True):
                kinds.set_field(value, key, item)
        return value

    def _fill(self, value: Any, stored: Stored, skipped: Any = ()) -> None:
        if "items" in stored and not isinstance(value, tuple | frozenset):
            keys = packing.unpack(stored["keys"], [], self) if "keys" in stored else None
            old_keys, hints = kinds.items_of(value)
            if keys is not None:
                by_key = dict(zip(old_keys or (), hints, strict=True))
                hints = [by_key.get(it) for it in keys]
            kinds.set_items(value, keys, packing.unpack(stored["items"], hints, self))
        if fields := stored.get("fields"):
            live = kinds.fields_of(value, self._baseline.kind_of(value))
            for name in (it for it in fields if it not in skipped):
                new = self.value(fields[name], live.get(name), name)
                if name in live or new is not None or fields[name]["is"] != "left":
                    kinds.set_field(value, name, new)
        for name in stored.get("gone", ()):
            kinds.remove_field(value, name)
        self._add_groups(value, stored.get("groups", []))
        if "between" in stored and stored["between"] not in self._made:
            accessor = registry.first_answer(lambda it: it.between_passes(value))
            self._made[stored["between"]] = accessor
            if accessor:
                state = self.leaf(stored["between"])
                self.pending.appendleft(lambda: accessor.restore(value, state))

    def _add_groups(self, optimizer: Any, groups: list[list[str]]) -> None:
        for paths in groups[len(kinds.groups_of(optimizer)) :] if groups else ():
            nodes = [self._baseline.by_path.get(it) for it in paths]
            if all(nodes):
                adapter = next(it for it in registry.adapters() if it.groups_of(optimizer))
                adapter.add_group(optimizer, [it.value for it in nodes if it])

    def _check_structure(self, value: Any, stored: Stored, name: str) -> None:
        self.problems.pop(f"{name} structure", None)
        if "structure" in stored and kinds.structure_of(value) != stored["structure"]:
            self.problems[f"{name} structure"] = (
                f"the loop has changed the layers or hooks of `{name}`"
            )

    def undo(self, node: Node, stored: Stored) -> None:
        """Gives back their first values to the items and attributes that `stored` does not set."""
        value, kept = node.value, stored.get("fields", {})
        is_changeable = node.kind is Kind.CONTAINER and not isinstance(value, tuple | frozenset)
        if is_changeable and {"items", "picks"}.isdisjoint(stored):
            keys, items = kinds.items_of(value)
            if keys != node.keys or [*map(id, items)] != [*map(id, node.items)]:
                kinds.set_items(value, node.keys, node.items)
        now = self._baseline.fields_of(value, node.kind) if node.fields else {}
        for name, first in node.fields.items():
            if name not in kept and name in now and now[name] is not first:
                kinds.set_field(value, name, first)

    def change(self, path: str, stored: Stored, is_early: bool) -> None:
        """For what the baseline holds. Early on, the script has yet to make some of it."""
        if (node := self._baseline.by_path.get(path)) is None:
            self.problems.update({} if stored.get("is_foreign") else {path: _gone(path)})
            return
        if is_early and stored.get("is_to_make"):
            return
        value = node.value
        if "lies_in" in stored and (other := self._node_at(stored["lies_in"])):
            any(it.share_memory(value, other.value) for it in registry.adapters())
        node.has_changed |= not {"leaf", "picks", "items"}.isdisjoint(stored)
        if stored.get("is") == "converted" and converted.take_apart(value):
            node.has_changed = True
            converted.put_together(self.value(stored["parts"], None, ""), value)
        elif "picks" in stored:
            kinds.set_items(value, None, [node.items[at] for at in self.leaf(stored["picks"])])
        elif "leaf" in stored and node.kind is Kind.RANDOM:
            self._set_random(value, self.leaf(stored["leaf"]))
        elif "leaf" in stored and not self.fill_array(stored["leaf"], value):
            self.problems[node.name] = f"`{node.name}` had another shape or type"
        # A statement on the way may rebuild it, and has to find it as it was.
        if not is_early or {"groups", "structure"}.isdisjoint(stored):
            self._fill(value, stored, stored.get("make", ()) if is_early else ())
        if not is_early:
            self._check_structure(value, stored, node.name)

    def _iterator(self, stored: Stored, label: str, live: Any, name: str) -> Any:
        match stored["is"]:
            case "range":
                start, stop, step = stored["rest"]
                if self.takes_live_end and type(live) is iterators.RANGE:
                    stop = iterators.rest_of(live).stop
                return iter(range(start, stop, step))
            case "pass":
                return self._pass(stored, live)
            case "iterator":
                parts = iterators.take_apart(live)
                hints = parts[1:] if parts and parts.maker == stored["maker"] else ([], [])
                given = [
                    [
                        self.value(it, hint, "")
                        for it, hint in zip(each, [*old, *[None] * len(each)], strict=False)
                    ]
                    for each, old in zip((stored["arguments"], stored["state"]), hints, strict=True)
                ]
                if stored["maker"] in (
                    "map",
                    "filter",
                ):  # A snapshot must not choose what is called.
                    given[0][0] = hints[0][0]
                return iterators.put_together(iterators.Parts(stored["maker"], *given))
        candidates = (it for each in ([live], self.remake(name)) for it in each)
        generator = next((it for it in candidates if self._is_generator(it, stored)), None)
        if generator is None:
            self.problems[label] = (
                f"the loop has made `{label}`, a generator, and a restart cannot recreate it"
            )
            return live
        self._taken.add(id(generator))
        self._move(generator, stored)
        return generator

    def _is_generator(self, value: Any, stored: Stored) -> bool:
        is_open = type(value) is types.GeneratorType and value.gi_frame is not None
        return is_open and value.gi_code.co_name == stored["name"] and id(value) not in self._taken

    def _move(self, generator: Any, stored: Stored) -> None:
        if "count" in stored:
            inner = self.value(stored["inner"], iter(iterators.bar_of(generator).iterable), "")
            iterators.move_bar(generator, stored["count"], inner)
        elif "inner" in stored:
            inner = self.value(stored["inner"], generator.gi_frame.f_locals[".0"], "")
            set_variables(generator.gi_frame, {".0": inner})
        elif "frame" in stored:
            self.pending.append(lambda: self.move_generator(generator, stored["frame"]))

    def _pass(self, stored: Stored, live: Any) -> Any:
        source = registry.first_answer(lambda it: it.pass_of(live))
        loader = self.value(stored["loader"], source and source.loader, "")
        if source is None or source.loader is not loader or id(live) in self._taken:
            if not any(it.is_loader(loader) for it in registry.adapters()):
                return live
            live = iter(loader)
        self._taken.add(id(live))

        def resume() -> None:
            source = registry.first_answer(lambda it: it.pass_of(live))
            changes = (
                anchors.resume_pass(source, self.leaf(stored["leaf"]))
                if source
                else ["the loop now reads a different loader"]
            )
            self.problems.update({it: it for it in changes})
            self.has_dealt_anew |= bool(source and source.is_dealt_anew)

        self.pending.append(resume)
        return live


def graph_is_lost(name: str) -> str:
    return (
        f"the gradient flows through `{name}` into earlier steps, and no snapshot holds their "
        "graph; --loop can name a loop whose iterations share no graph"
    )


def _gone(path: str) -> str:
    return (
        f"the loop has changed `{path.partition(':')[2] or path}`, which the script no longer has"
    )
