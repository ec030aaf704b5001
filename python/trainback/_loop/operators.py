"""Has the framework show each of its operators, in the steps for which the command asks that."""

import contextlib
import threading
from typing import Any

from trainback._base.values import as_utf8
from trainback._interface import registry
from trainback._interface.adapter import Tensors
from trainback._loop.debug_feed import arrays_of
from trainback._loop.launch import Launch
from trainback._ranks import endings
from trainback._state.tracked import Tracked


class OperatorWatch:
    """It is also the OperatorRequest that an adapter is given."""

    def __init__(self, core: Any, first_step: int, lists: bool, tracked: Tracked) -> None:
        """`core` is None on a rank that has no session."""
        self._core, self._first_step, self._tracked = core, first_step, tracked
        self.lists_operators = lists
        self._watching = contextlib.ExitStack()
        self._thread: int | None = None  # That of the step under way.

    @staticmethod
    def if_asked(launch: Launch, core: Any, tracked: Tracked) -> "OperatorWatch | None":
        """Every rank has to call it."""
        if not launch.serves_command:
            return None
        core = core if launch.rank == 0 else None
        asked: Any = core and [core.operators_from(), core.lists_operators()]
        if launch.team:
            asked, _ = endings.scatter(launch.team.messenger, lambda _: (asked, None))
        first_step, lists = asked
        return None if first_step is None else OperatorWatch(core, first_step, lists, tracked)

    def begin_step(self, step: int) -> None:
        if step >= self._first_step and self._thread is None:
            self._thread = threading.get_ident()
            for adapter in registry.adapters():
                self._watching.enter_context(adapter.watching(self._tracked.objects, self))

    def end_step(self) -> None:
        if self._thread == threading.get_ident():
            self._thread = None
            self._watching.close()

    def add_operator(self, name: str, inputs: int, outputs: int) -> None:
        if self._core:
            self._core.add_operator(as_utf8(name), inputs, outputs)

    def show_cause(
        self, step: int, phase: str, name: str, inputs: Tensors, outputs: Tensors, rows: int
    ) -> None:
        if self._core:
            shown = arrays_of(inputs), arrays_of(outputs)
            self._core.show_cause(step, phase, as_utf8(name), *shown, rows)
