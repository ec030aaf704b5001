"""All that decides the batches of a pass, beside its dataset."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trainback._adapters.tensorflow.data.cells import read_variable, write_variable
from trainback._adapters.tensorflow.data.drops import Drop
from trainback._adapters.tensorflow.data.pipeline import Pipeline
from trainback._adapters.tensorflow.data.shuffles import sample_count


@dataclass
class Start:
    counts: list[int]  # Of the shuffles' generators.
    variables: list[Any]  # The values of those that the pipeline's functions assign.
    cached: list[int] = field(default_factory=list)  # The shuffles that lie behind a full cache.
    salt: int = 0  # The seed of the random ops that have none.
    dropped: tuple[Drop, ...] = ()

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Start":
        variables = [read_variable(*it) for it in pipeline.variables.values()]
        return cls([it.generator.read() for it in pipeline.shuffles], variables)

    def put_back(self, pipeline: Pipeline) -> None:
        pipeline.set_turns(self.counts)
        for variable, value in zip(pipeline.variables.values(), self.variables, strict=True):
            write_variable(*variable, value)

    def note_full_caches(self, pipeline: Pipeline) -> None:
        """Call once the iterator is made. A shuffle that has not begun again lies behind one."""
        self.cached = [
            at
            for at, it in enumerate(pipeline.shuffles)
            if it.cache and it.generator.reshuffles and it.generator.read() == self.counts[at]
        ]

    @property
    def turns(self) -> list[int]:
        """The counts with which the shuffles make this pass's order, or have made it."""
        return [max(it - 2 * (at in self.cached), 0) for at, it in enumerate(self.counts)]

    def capture(self, pipeline: Pipeline) -> dict[str, Any]:
        seeds = [[*it.generator.seeds] for it in pipeline.shuffles]
        return vars(self) | {"seeds": seeds, "dropped": [[*it] for it in self.dropped]}

    def restore(self, pipeline: Pipeline, saved: Any) -> bool:
        """False if it is that of another pipeline."""
        counts, variables = [*map(sample_count, saved["counts"])], [*saved["variables"]]
        dropped = tuple(Drop(int(stage), int(mark) % 2**63) for stage, mark in saved["dropped"])
        cached = [at for at in range(len(counts)) if at in saved["cached"]]
        if (
            (len(counts), _kinds_of(variables)) != (len(self.counts), _kinds_of(self.variables))
            or not all(pipeline.can_rebuild and pipeline.shuffles[at].cache for at in cached)
            or not all(pipeline.can_rebuild and it.fits(pipeline.outline) for it in dropped)
        ):
            return False
        for shuffle, seeds in zip(pipeline.shuffles, saved["seeds"], strict=True):
            shuffle.generator.adopt(seeds)
        self.counts, self.variables, self.cached, self.dropped = counts, variables, cached, dropped
        self.salt = int(saved["salt"]) % 2**63
        return True


def _kinds_of(values: list[Any]) -> list[Any]:
    return [(np.asarray(it).shape, np.asarray(it).dtype) for it in values]
