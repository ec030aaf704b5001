"""Gives Lightning its batches from a Loop, in place of its own data fetcher."""

import functools
from collections.abc import Callable
from typing import Any

from trainback._adapters.lightning import private_api
from trainback._adapters.lightning.combined import Combined
from trainback._adapters.torch.data.pass_source import OtherLoaders, trainers_source
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.loop import Loop
from trainback._sources.choice import source_for
from trainback._sources.wrappers import Lookahead
from trainback._state.objects import has_state_dict


def obstacle_in_data(trainer: Any, unasked: bool) -> str | None:
    fetcher = private_api.data_fetcher(trainer)
    if not private_api.batches_ahead.exists(fetcher):  # Only that kind gives batches.
        return "trainback needs a training_step that takes a batch, and no dataloader_iter"
    has_several = len(private_api.training_loaders(trainer)) > 1
    if unasked and has_several and private_api.fetcher_length(fetcher) is None:
        return "record needs a length of each training loader, where there are several"
    return None


def take_over_data(loop: Loop, trainer: Any) -> "Fetcher":
    """Lightning makes a new fetcher whenever it reloads the data."""
    present = private_api.data_fetcher(trainer)
    if not isinstance(present, Fetcher):
        if obstacle := obstacle_in_data(trainer, loop.launch.unasked):
            raise Error(obstacle)
        present = Fetcher(loop, trainer, present)
        private_api.data_fetcher.set(trainer, present)
    return present


class Fetcher:
    """A state is taken when it is asked for the next batch, which is after the validation, the
    schedulers and the callbacks that follow a step."""

    def __init__(self, loop: Loop, trainer: Any, plain: Any) -> None:
        self._loop, self._trainer = loop, trainer
        self._in_pass = False
        self.fetched = 0
        self.done = False
        # Lightning has opened the data already, and reads that iterator unless it opens another.
        self._adopt: Callable[[], None] | None = None
        combined, loaders = (
            private_api.combined_loader(trainer),
            private_api.training_loaders(trainer),
        )
        self._join, self._length = private_api.joiner(combined), private_api.fetcher_length(plain)
        parts = (
            self._following(plain, loaders) if loop.launch.unasked else self._own(plain, loaders)
        )
        self.source: Any = parts[0]
        if len(parts) > 1:
            mode = private_api.combining_mode(combined)
            self.source = Combined(combined, parts, mode, self._join, self._length)
        if not loop.launch.unasked and self.source.length() is None:
            self.source = Lookahead(self.source)
        self._is_one = len(parts) == 1

    def _own(self, plain: Any, loaders: list[Any]) -> list[Source]:
        is_loaded = self._trainer.ckpt_path and not self._loop.begun
        places = [(it, it.state_dict()) for it in loaders if is_loaded and has_state_dict(it)]
        plain.teardown()
        for loader, place in places:  # The iterator that has gone had the checkpoint's.
            loader.load_state_dict(place)
        return [source_for(it, self._loop.launch.keep_streams) for it in loaders]

    def _following(self, plain: Any, loaders: list[Any]) -> list[Any]:
        """Sources that keep every draw of Lightning's own."""
        iterators, ahead = private_api.open_iterators(plain), private_api.batches_ahead(plain)
        opened, iterators[:] = list(iterators), []
        reads_ahead = private_api.fetcher_length(plain) is None
        others = OtherLoaders(functools.partial(_validation_loaders, self._trainer), lambda _: None)
        parts = [trainers_source(it, reads_ahead, others) for it in loaders]
        read = [
            private_api.only_part(private_api.combined_loader(self._trainer), it[0]) for it in ahead
        ]

        def adopt() -> None:
            for part, iterator in zip(parts, opened, strict=True):
                part.adopt(iterator, read)

        self._adopt = adopt
        return parts

    def begin_epoch(self) -> None:
        self._in_pass = self.done = False

    def __iter__(self) -> "Fetcher":
        if not self._loop.state.saved:  # Else it does not tell what Lightning did in the run.
            self._adopt = None
        return self

    def begin_pass(self) -> None:
        adopt, self._adopt = self._adopt, None
        if adopt and (self._loop.progress.step == 0 or not self._loop.state.saved):
            adopt()
        self._loop.begin_pass(self.source, self._trainer.current_epoch)
        self._in_pass = True

    def __next__(self) -> tuple[Any, int, int]:
        if not self._in_pass:
            self.begin_pass()
        batch = self._loop.next_batch()
        if batch is None:
            self.done = True
            raise StopIteration
        number = private_api.batches_in_epoch(self._trainer)
        if isinstance(self.source, Lookahead) or getattr(self.source, "reads_ahead", False):
            self.done = self.source.at_end
        else:
            self.done = number + 1 == self._length
        return self._join([batch.value]) if self._is_one else batch.value, number, 0

    def teardown(self) -> None:
        self.source.leave()


def _validation_loaders(trainer: Any) -> dict[str, Any]:
    has_any = private_api.validation_loaders.exists(trainer)
    loaders = private_api.validation_loaders(trainer) if has_any else []
    return {str(number): it for number, it in enumerate(loaders)}
