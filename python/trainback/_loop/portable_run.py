"""Refuses a portable run that trains where the portable rules do not reach."""

from collections.abc import Mapping
from typing import Any

from trainback._core import Error
from trainback._interface import portability, registry
from trainback._state.objects import walk


def require_portable_framework(tracked: Mapping[str, Any]) -> None:
    own = portability.framework().name
    is_own = registry.adapter_named(own).is_model if own in registry.imported() else None
    others = [it for each in tracked.values() for it in walk(each) if not (is_own and is_own(it))]
    for name in reversed(registry.imported()):
        adapter = registry.adapter_named(name)
        kind = adapter.arrays.array_type if adapter.arrays else ()
        has_weights = any(adapter.is_model(it) or isinstance(it, kind) for it in others)
        if name != own and (has_weights or adapter.has_compiled()):
            _refuse(f"this script trains with {name}")
    if not is_own:
        _refuse(f"this script has not imported {own}")
    if not portability.rules().is_installed():  # Another library's import hook has come first.
        raise Error(
            f"portable mode has missed the import of {own}; call trainback.portable() after it"
        )
    require_cpu(tracked)


def require_cpu(tracked: Mapping[str, Any]) -> None:
    """Without objects to look through, it is quick enough for each step."""
    if device := registry.adapter_named(portability.framework().name).device_in_use(tracked):
        _refuse(f"this script uses {device}")


def _refuse(reason: str) -> None:
    raise Error(
        f"portable mode covers {portability.framework().name} on the CPU, and {reason}; leave out "
        "trainback.portable() or --portable"
    )
