"""Has a restart load the training data as the run's last reload did.

train_dataloader may go by the epoch, by attributes and by draws, so those are kept from that call.
"""

from typing import Any

from trainback._adapters.lightning import private_api
from trainback._loop.found import Found
from trainback._state.global_generators import GlobalGenerators


class Reloads:
    def __init__(self, trainer: Any, found: Found) -> None:
        self._trainer, self._found = trainer, found
        self._set_up = private_api.set_up_data(trainer)
        self.last: dict[str, Any] | None = None

    def set_up_data(self) -> None:
        """In place of the fit loop's, which calls it as each epoch begins."""
        if private_api.should_reload(self._trainer):
            self.last = {
                "epoch": self._trainer.current_epoch,
                "generators": GlobalGenerators().get(),
                "found": self._found.copy(),
            }
        self._set_up()

    def repeat_last(self) -> None:
        """What it disturbs is restored when the pass begins."""
        if last := self.last:
            counts = vars(private_api.epoch_progress(self._trainer).current)
            present = dict(counts)
            counts.update(dict.fromkeys(counts, last["epoch"]))
            self._found.load_state_dict(last["found"])
            GlobalGenerators().set(last["generators"])
            private_api.last_reload.set(self._trainer, float("-inf"))
            self._set_up()
            counts.update(present)
