"""What a snapshot of the script holds, and what is said of that."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainback._base.collector import collector_paused
from trainback._base.messages import note
from trainback._heap.resting import RestingArrays
from trainback._heap.restore import graph_is_lost
from trainback._record import first_values, logs
from trainback._record.loops import Entered, LoopStack
from trainback._record.options import Route
from trainback._record.origin import Origin
from trainback._record.place import Place, TurnStart
from trainback._record.process import Process
from trainback._record.state import FoundCheck
from trainback._record.step_loops import StepLoops
from trainback._record.turns import trained_variables
from trainback._state import arrays, functional
from trainback._state.tree import Incidental

_MOST_NAMED = 8


class Contents:
    def __init__(
        self, origin: Origin, process: Process, stack: LoopStack, step_loops: StepLoops
    ) -> None:
        self._origin, self._stack, self._step_loops = origin, stack, step_loops
        self._process, self.baseline = process, origin.baseline
        self._rewound: tuple[list[Entered], TurnStart] | None = None
        self.own_paths = first_values.OwnPaths(origin.baseline, process.files.made_folders)
        self.state = origin.state()
        self.state.find = self._find
        self.check = FoundCheck(self.state, self._look)
        self.first_weights = self.state.hash_weights(0)
        self.functions: set[str] = set()  # All that any snapshot of the run has lain in.
        self.is_at_boundary = False  # Anywhere else, only the origin's objects are known.
        self._resting = RestingArrays(origin.baseline)
        self._told: set[str] = set()

    @functools.cached_property
    def _numbers(self) -> dict[str, str]:
        return first_values.numbers_of(self._origin.baseline)

    @contextlib.contextmanager
    def rewound_to(self, loops: list[Entered], start: TurnStart) -> Iterator[None]:
        """Meanwhile, the state is that from before the turn that the last of `loops` is in."""
        self._rewound = loops, start
        try:
            yield
        finally:
            self._rewound = None

    @collector_paused()
    def _look(self) -> Place | None:
        if self._rewound:
            place = Place(self.baseline, *self._rewound)
            self.functions |= place.functions
            return place
        if not self.is_at_boundary:
            return None
        place = Place(self._origin.baseline, self._stack.all())
        self.functions |= place.functions
        for fault in (*place.losses, *place.obstacles):
            self._tell(fault)
        if place.restructured and self.check.task == "record" and "" not in self._told:
            self._told.add("")
            note(
                f"the script has changed the layers or hooks of `{place.restructured[0]}`. A "
                "restart stops, unless the statements that it runs again make the same change"
            )
        for name, leaf in place.leaves.items():
            if (library := arrays.library_of(leaf)) and library.graph_of(leaf):
                library.with_graph(leaf, functools.partial(self._tell, graph_is_lost(name)))
        return place

    def _tell(self, fault: str) -> None:
        self.check.collect([fault])
        if self.check.task == "record" and fault not in self._told:
            self._told.add(fault)
            note(f"{fault}. The run is recorded, but a restart from here will stop")

    def _find(self) -> tuple[dict[str, Any], dict[str, Any]]:
        origin, place = self._origin, self._look()
        objects = place.stateful if place else self.state.at_origin
        record: dict[str, Any] = {
            "route": Route(
                sorted(self.functions),
                origin.loop.key,
                origin.entry,
                self._step_loops.is_chosen,
                self._process.files.setups,
            ).text(),
            "loops": self._step_loops.text(),
            "objects": dict.fromkeys(objects),
        }
        if place is None:
            return objects, {"@record": Incidental(record)}
        beside = {
            "entropy": self._process.entropy.draws,
            "first_weights": self.first_weights,
            "first_numbers": {k: it for k, it in self._numbers.items() if k in place.overridden},
            "own_paths": self.own_paths.capture(),
            "logs": logs.flushed_sizes(place.outside),
        }
        record["place"] = json.dumps(place.stored | beside)
        if self._rewound:
            record |= {"variables": place.values_text(), "iterator": self._rewound[1].position}
        # Timings cannot be told from other numbers, so only weights are part of the digest.
        weights = {k: it for k, it in place.leaves.items() if functional.is_weight(it)}
        others = {name: it for name, it in place.leaves.items() if name not in weights}
        others |= self._resting.stand_ins(others)
        variables = {name: Incidental(it) for name, it in others.items()} | weights
        return objects, variables | {"@record": Incidental(record)}

    def announce(self, folder: Path, is_new: bool) -> None:
        near = os.path.relpath(folder) if folder.is_absolute() else str(folder)  # Or it is a URL.
        shown, entered = folder if near.startswith(os.pardir) else near, self._stack.all()[-1]
        note(f"recording to {shown}; a step is one iteration of the loop at {entered.loop}")
        if is_new and entered.count:
            note(
                "that loop was found only as it trained, so step 0 is its iteration "
                f"{entered.count}, counting from 0. To record the earlier ones too, give "
                f"--loop {entered.loop}"
            )
        place = self._look()
        assert place
        trained = [*place.stateful, *trained_variables(self._stack.all()[-1])]
        variables = _listed([it for it in place.changing if it not in trained])
        parts = _listed(trained), "the random generators"
        note(
            f"the state is {', '.join(filter(None, parts))}, and whatever else the loop changes"
            + (f", such as {variables}" if variables else "")
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
