"""Notices a model's statistics that stop being finite while the loss stays so.

Batch norm trains on each batch's own statistics. One that overflows spoils the running ones for
good, and nothing shows it before the next validation. So each snapshot is looked at.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trainback._frameworks import is_a
from trainback._notes import command_line, note
from trainback._state.objects import is_model

_MOST_ELEMENTS = 1 << 14  # Statistics are small, and a spoiled weight soon shows in the loss.


class OverflowWatch:
    def __init__(self, folder: Path, processes: int) -> None:
        self._folder, self._processes = folder, processes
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
            replay = command_line("replay", self._folder, self._processes, *options)
            note(f"to stop just after the step that did it: {replay}")
        self._known.update(spoiled)
        self._last_step = step


def _is_spoiled(array: Any) -> bool:
    is_float = "float" in str(getattr(array, "dtype", ""))
    if not is_float or math.prod(array.shape) > _MOST_ELEMENTS:
        return False
    if isinstance(array, np.ndarray):
        return not np.isfinite(array).all()
    return is_a(array, "torch", "Tensor") and not array.to_dense().double().isfinite().all()
