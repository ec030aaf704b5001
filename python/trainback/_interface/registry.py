"""The known frameworks, and the adapters of those that the script has imported."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:  # It imports NumPy, which `import trainback` does not.
    from trainback._interface.adapter import Adapter

T = TypeVar("T")


class Framework(NamedTuple):
    """What is known of a framework without importing it."""

    name: str  # Of its top-level module.
    order: int  # The journal hashes generators in this order, so a new one takes the next number.
    adapter: str = ""  # The module whose ADAPTER serves it, if it has objects of its own.
    variables: tuple[str, ...] = ()  # Environment variables that steer its kernels.
    value_kinds: tuple[str, ...] = ()  # See Adapter.encode_value.
    fits: str = ""  # What Run.fit takes of it, for messages.
    # Under `trainback record`, take_over_calls(module, claim) of the module `unasked` is called
    # once the script has imported one of `trainer_modules`.
    trainer_modules: tuple[str, ...] = ()
    unasked: str = ""
    loads_early: bool = False  # Whether its adapter has to see all that the script does with it.
    portable: str = ""  # The module that puts it on trainback's arithmetic. See portability.py.


class Saver(NamedTuple):
    """A function that replaces a file, with the position and the name of its path argument."""

    module: str
    function: str
    position: int
    keyword: str

    def files_in(self, args: tuple[object, ...], named: dict[str, object]) -> list[object]:
        return [*args[self.position : self.position + 1], named.get(self.keyword)]


savers: list[Saver] = []
_frameworks: dict[str, Framework] = {}
_adapters: dict[str, Adapter] = {}


def register(framework: Framework) -> None:
    known = sorted([*_frameworks.values(), framework], key=lambda it: it.order)
    _frameworks.clear()
    _frameworks.update((it.name, it) for it in known)


def frameworks() -> list[Framework]:
    return list(_frameworks.values())


def adapter_named(name: str) -> Adapter:
    """Imports the framework if need be. Raises KeyError, and imports nothing, for another name."""
    if name not in _adapters:
        from trainback._interface.adapter import Adapter

        module = _frameworks[name].adapter
        importlib.import_module(name)
        _adapters[name] = importlib.import_module(module).ADAPTER if module else Adapter()
    return _adapters[name]


def _is_imported(name: str) -> bool:
    """Not while it is half done, as it is when it imports another framework."""
    if not (module := sys.modules.get(name)):
        return False
    return name in _adapters or not getattr(getattr(module, "__spec__", None), "_initializing", 0)


def imported() -> list[str]:
    return [*filter(_is_imported, filter(sys.modules.get, _frameworks))]


def adapters() -> list[Adapter]:
    return [*map(adapter_named, imported())]


def first_answer(ask: Callable[[Adapter], T | None]) -> T | None:
    """Asks the later frameworks first, since their objects may derive from an earlier one's."""
    for name in filter(sys.modules.get, reversed(_frameworks)):
        adapter = _adapters.get(name) or (_is_imported(name) and adapter_named(name))
        if adapter and (answer := ask(adapter)) is not None:
            return answer
    return None
