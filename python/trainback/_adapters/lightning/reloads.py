"""Has a restart make the loaders as the run's last calls for them did.

train_dataloader and val_dataloader may go by the epoch, by attributes and by draws, so those are
kept from each call that comes after the training has begun.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from trainback._adapters.lightning import private_api
from trainback._base.shadowing import shadowed
from trainback._loop.found import Found
from trainback._state.global_generators import GlobalGenerators


class Reloads:
    def __init__(self, trainer: Any, found: Found) -> None:
        self._trainer, self._found = trainer, found
        self.last: dict[str, dict[str, Any]] = {}  # By stage, in the order of the calls.

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        with contextlib.ExitStack() as shadows:
            for name, stage in private_api.STAGES.items():
                loop = stage.loop(self._trainer)
                set_up = functools.partial(self._set_up, name, private_api.set_up_data(loop))
                shadows.enter_context(shadowed(loop, {private_api.set_up_data.name: set_up}))
            yield

    def _set_up(self, name: str, set_up: Callable[[], None]) -> None:
        stage = private_api.STAGES[name]
        loop = stage.loop(self._trainer)
        if stage.should_reload(loop) or private_api.loaders_of_loop(loop) is None:
            self.last.pop(name, None)
            self.last[name] = {
                "epoch": self._trainer.current_epoch,
                "generators": GlobalGenerators().get(),
                "found": self._found.copy(),
            }
        set_up()

    def repeat_last(self) -> None:
        """What it disturbs is restored when the pass begins."""
        counts = vars(private_api.epoch_progress(self._trainer).current)
        present = dict(counts)
        for name, last in self.last.items():
            counts.update(dict.fromkeys(counts, last["epoch"]))
            self._found.load_state_dict(last["found"])
            GlobalGenerators().set(last["generators"])
            loop = private_api.STAGES[name].loop(self._trainer)
            private_api.loaders_of_loop.set(loop, None)
            private_api.set_up_data(loop)()
        counts.update(present)
