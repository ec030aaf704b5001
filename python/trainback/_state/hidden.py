"""State that a framework keeps for the whole process, and that no object of the script's holds."""

from typing import Any

from trainback._interface import registry
from trainback._state.tree import Incidental, SavedState

_NAME = "@hidden"


def capture() -> dict[str, Any]:
    """It stays out of the digest, since it depends on what else the process has run."""
    found = {it: registry.adapter_named(it).capture_hidden() for it in registry.imported()}
    kept = {name: it for name, it in found.items() if it is not None}
    return {_NAME: Incidental(kept)} if kept else {}


def restore(saved: SavedState) -> list[str]:
    """Says what could not be put back. It may disturb the global generators."""
    states = saved.read(_NAME) if _NAME in saved.names() else {}
    names = (it for it in registry.imported() if it in states)
    return [
        it for name in names for it in registry.adapter_named(name).restore_hidden(states[name])
    ]
