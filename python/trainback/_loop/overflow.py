"""Notices a model's statistics that stop being finite while the loss stays so.

Batch norm trains on each batch's own statistics. One that overflows spoils the running ones for
good, and nothing shows it before the next validation. So each snapshot is looked at.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainback._base.messages import note
from trainback._loop.launch import Launch
from trainback._state import arrays
from trainback._state.objects import is_model

_MOST_ELEMENTS = 1 << 14  # Statistics are small, and a spoiled weight soon shows in the loss.


class OverflowMonitor:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._last_step: int | None = None
        self._known: set[str] = set()  # Told of already, or never finite, as a mask is.

    def look_at(self, live: Mapping[str, Any], captured: Mapping[str, Any], step: int) -> None:
        spoiled = [
            path
            for name, it in live.items()
            if is_model(it)
            for key, array in captured[name].value.items()
            if _is_spoiled(array) and (path := f"{name}/{key}") not in self._known
        ]
        if spoiled and self._last_step is not None:
            note(f"{spoiled[0]} was finite at step {self._last_step}, and is not at step {step}")
            options = "--from", str(self._last_step), "--break", f"nonfinite({spoiled[0]}) > 0"
            replay = self._launch.command_line("replay", *options)
            note(f"to stop just after the step that did it: {replay}")
        self._known.update(spoiled)
        self._last_step = step


def _is_spoiled(array: Any) -> bool:
    is_small = arrays.library_of(array) and math.prod(array.shape) <= _MOST_ELEMENTS
    floats = arrays.as_floats(array) if is_small else None
    return floats is not None and not np.isfinite(floats).all()
