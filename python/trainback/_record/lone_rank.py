"""Has one process stand in for the rank whose failure is replayed.

The script sees that rank's variables, and joins a process group in which no other process is.
"""

import functools
import os
from typing import NamedTuple

from trainback._base import ranks
from trainback._base.importing import when_imported
from trainback._interface import registry

VARIABLE = "TRAINBACK_LONE_RANK"


class LoneRank(NamedTuple):
    rank: int
    size: int
    on_a_machine: int  # 0 if the script started its processes itself.
    had_devices: int

    @staticmethod
    def take() -> "LoneRank | None":
        """None unless the command offers a rank, and no launcher has started several."""
        words = os.environ.pop(VARIABLE, "").split()
        return LoneRank(*map(int, words)) if words and not ranks.is_one_of_several() else None

    @property
    def name(self) -> str:
        """As rank_name() was in the run."""
        return str(self.rank) if self.rank or self.on_a_machine else ""

    def variables_to_pass_on(self) -> dict[str, str]:
        """For the process that the script spawns as this rank."""
        return {VARIABLE: " ".join(map(str, self)), "WORLD_SIZE": "1"}

    def install(self) -> None:
        local = self.on_a_machine if self.on_a_machine > 0 else self.size
        variables = {
            "RANK": self.rank,
            "WORLD_SIZE": self.size,
            "LOCAL_RANK": 0 if self.had_devices else self.rank % local,  # There may be only one.
            "LOCAL_WORLD_SIZE": local,
            "GROUP_RANK": self.rank // local,
        }
        os.environ.update({name: str(it) for name, it in variables.items()})
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")  # Nothing listens or connects there.
        os.environ.setdefault("MASTER_PORT", "29500")
        for name in (it.name for it in registry.frameworks() if it.adapter):
            when_imported(name, functools.partial(self._install_for, name))

    def _install_for(self, framework: str) -> None:
        registry.adapter_named(framework).stand_in_for_rank(self.rank, self.size)
