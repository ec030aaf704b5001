"""Finds what a script holds that looks like state and is not tracked, as a hint for `check`."""

import sys
import traceback

from trainback._frameworks import is_a, type_name
from trainback._sources.choice import is_loader
from trainback._state import generators, objects
from trainback._state.tracked import Tracked


def list_untracked(tracked: Tracked) -> tuple[list[str], list[str]]:
    """The script's variables, as "scheduler (torch.StepLR)", and the generators among them."""
    known = {id(part) for value in tracked.objects.values() for part in objects.walk(value)}
    for value in tracked.objects.values():
        if is_a(value, "torch.nn", "Module"):
            known |= {id(part) for part in (*value.modules(), *value.parameters())}
    variables = dict(vars(sys.modules["__main__"]))
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "__main__":
            variables |= frame.f_locals
    found = {
        f"{name} ({type_name(value)})": value
        for name, value in sorted(variables.items())
        if id(value) not in known and _has_state(value)
    }
    return list(found), [name for name, value in found.items() if generators.kind_of(value)]


def _has_state(value: object) -> bool:
    if isinstance(value, type) or is_loader(value) or objects.adapter_for(value) is None:
        return False
    # A loss function is a module too.
    return not is_a(value, "torch.nn", "Module") or bool(value.state_dict())  # type: ignore[attr-defined]
