"""What an integration says of its trainer, and how that gets the recording under `record`."""

import threading
from collections.abc import Callable, Container
from typing import Any

from trainback._base.messages import note
from trainback._base.ranks import is_first_rank


class TrainerParts:
    """Where to look for the state that an integration does not list."""

    covers_libraries = False  # Whether the next three methods tell libraries' objects apart.

    def __init__(self, callbacks: list[Any], roots: dict[str, Any], data: list[Any]) -> None:
        self.callbacks, self.roots, self.data = callbacks, roots, data

    def is_plain(self, value: Any) -> bool:
        """Whether its attributes are its state, whatever its state_dict holds."""
        return False

    def is_machinery(self, value: Any) -> bool:
        """Whether it has no state, or only some that the integration saves."""
        return False

    def left_out(self, value: Any) -> Container[str]:
        """Those of a plain object's attributes that are machinery."""
        return ()


class Claim:
    """A run holds one training, so only the first to ask gets it."""

    def __init__(self, make_run: Callable[[], Any]) -> None:
        self._make_run = make_run
        self._holder: str | None = None
        self._has_noted = False

    def take(self, call: str, obstacle: str | None = None) -> Any:
        """The Run for `call`, or None if that is to go on as it does without trainback."""
        if (run := self._make_run()) is None:
            if self._holder and not self._has_noted:
                self._has_noted = True
                note(f"this {call} is not recorded: a run holds only the first {self._holder}")
            return None
        self._holder = call
        if threading.current_thread() is not threading.main_thread():
            obstacle = "it is called outside the main thread"
        if obstacle:
            self.give_up(run, obstacle)
        return None if obstacle else run

    def give_up(self, run: Any, obstacle: str) -> None:
        if is_first_rank():
            note(
                f"{self._holder} is not recorded, and runs as it does without trainback: {obstacle}"
            )
        self._has_noted = True
        run.close()

    def announce(self, launch: Any, step: str, state: str) -> None:
        if not launch.serves_command and launch.rank == 0:
            note(f"recording {self._holder} in {launch.folder.name}; a step is {step}")
            note(f"the state is {state}, the random generators and the place in the data")
