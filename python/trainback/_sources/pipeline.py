"""trainback's own pipeline as a source."""

from typing import Any

from trainback._sources.source import Batch, Source, Surroundings
from trainback.data import Pipeline


class PipelineSource(Source):
    kind = "a trainback.data pipeline"
    data: Pipeline

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._ended = False  # The cursor is already at the start of the next epoch.

    def start(self, epoch: int, around: Surroundings) -> None:
        self._ended = False

    def position(self) -> Any:
        return {"ended": self._ended, "cursor": self.data.state_dict()}

    def resume(self, epoch: int, position: Any, around: Surroundings) -> None:
        self.data.load_state_dict(position["cursor"])
        self._ended = position["ended"]

    def fetch(self) -> Batch | None:
        if self._ended:
            return None
        batch = self.data._load()
        self._ended = self.data._pipeline.advance()
        return batch

    def skip(self) -> bool:
        if self._ended:
            return False
        self._ended = self.data._pipeline.advance()
        return True
