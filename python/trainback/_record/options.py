"""What the `trainback` command tells the process that it starts."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from trainback._base.locations import location
from trainback._core import Error

VARIABLE = "TRAINBACK_RECORD"
OWN_WORDS = ["-m", "trainback._record"]  # They stand before the script.


class Route(NamedTuple):
    """What a restart has to know before it compiles the script. It holds no text."""

    functions: list[str]  # Those that a snapshot of the run may lie in.
    origin: list[str]  # The key of the outermost loop in which the training began,
    entry: int  # and how often the script had entered that loop before.
    is_chosen: bool  # Whether --loop has named the loop with the steps.
    setups: list[list[float]]  # See OwnFiles.

    def text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def of(text: str) -> "Route":
        try:
            functions, origin, entry, is_chosen, setups = json.loads(text)
            key = [str(origin[at]) for at in range(3)]
            times = [[float(start), float(end)] for start, end in setups]
            return Route([*map(str, functions)], key, int(entry), bool(is_chosen), times)
        except (LookupError, TypeError, ValueError, RecursionError):
            raise Error("the snapshot's @record/route is not well formed") from None


class Options(NamedTuple):
    folder: Path
    entropy: str
    cadence: dict[str, Any]  # As Run takes them: every, seconds, keep and budget.
    loop: tuple[str, int] | None  # A file and a line.
    route: Route | None
    is_child: bool = False  # Whether the script has started this process, as a rank.
    rank: str | None = None  # Its name then, if no variable tells it.

    @property
    def is_chosen(self) -> bool:
        return self.route.is_chosen if self.route else self.loop is not None

    @staticmethod
    def take() -> "Options":
        """Removes the variable, so that the script's own children are not recorded."""
        if VARIABLE not in os.environ:
            raise Error("start the script with `trainback record -- python train.py`")
        given = json.loads(os.environ.pop(VARIABLE))
        file, _, line = (given.get("loop") or "").rpartition(":")
        return Options(
            location(given["folder"]),
            given["entropy"],
            {name: given.get(name) for name in ("every", "seconds", "keep", "budget")},
            (file, int(line)) if file else None,
            Route.of(given["route"]) if given.get("route") else None,
            given.get("is_child", False),
            given.get("rank"),
        )
