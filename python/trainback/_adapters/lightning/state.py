"""The Trainer's own state, and where the rest of it is to be found."""

import os
import re
from collections.abc import Container
from typing import Any

from trainback._adapters.lightning import private_api
from trainback._adapters.lightning.reloads import Reloads
from trainback._interface.trainers import TrainerParts
from trainback._loop.found import Found
from trainback._loop.loop import Loop
from trainback._state.tree import Incidental

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")


class Parts(TrainerParts):
    covers_libraries = True

    def __init__(self, trainer: Any) -> None:
        roots = {
            "trainer": trainer,
            "datamodule": trainer.datamodule,
            "optimizers": trainer.optimizers,
            "schedulers": trainer.lr_scheduler_configs,
        }
        super().__init__(list(trainer.callbacks), roots, [])
        self._trainer, self._library = trainer, private_api.package_of(trainer)

    def is_plain(self, value: Any) -> bool:
        library = self._library
        kinds = library.Trainer, library.Callback, library.LightningDataModule
        return issubclass(type(value), kinds)

    def is_machinery(self, value: Any) -> bool:
        kind, library = type(value), self._library
        if issubclass(kind, library.callbacks.ProgressBar | library.loggers.Logger):
            return True
        has_state = library.LightningModule, library.utilities.types.LRSchedulerConfig, dict, str
        is_library = kind.__module__.partition(".")[0] in _PACKAGES
        return is_library and not self.is_plain(value) and not issubclass(kind, has_state)

    def left_out(self, value: Any) -> Container[str]:
        if value is self._trainer:
            return {"callbacks", *(it for it in vars(value) if it.startswith("_"))}
        # Its files are another run's in a fork, which only its load_state_dict sees.
        is_saver = isinstance(value, self._library.callbacks.ModelCheckpoint)
        return value.state_dict() if is_saver else ()


def _is_earlier_version(folder: Any, callback: Any) -> bool:
    """A logger takes the next version_N at each start, and the checkpoints lie within that."""
    names = [
        re.sub(r"version_\d+", "", str(it)) for it in (folder, getattr(callback, "dirpath", ""))
    ]
    return isinstance(folder, str) and names[0] == names[1] and os.path.isdir(folder)


class TrainerState:
    """Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any, loop: Loop, found: Found) -> None:
        self._trainer, self._loop, self._found = trainer, loop, found
        self.reloads = Reloads(trainer, found)
        self.has_ended = False  # The last state of a fit lies before the next epoch's start.
        self.end_changed_weights = False  # As an average that takes their place does.
        self._results = private_api.logged_results(trainer)
        self._waiting: dict[str, dict[str, Any]] = {}
        # Lightning makes the sums behind self.log(on_epoch=True) when a name is first logged.
        self._update_metrics = private_api.update_metrics(self._results)
        private_api.update_metrics.set(self._results, self._fill_and_update)

    def _fill_and_update(self, key: str, *args: Any, **kwargs: Any) -> None:
        for name, value in self._waiting.pop(key, {}).items():
            setattr(self._results[key], name, value.to(self._results[key].value.device))
        self._update_metrics(key, *args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        sums = {
            key: {name: getattr(metric, name) for name in private_api.metric_defaults(metric)}
            for key, metric in self._results.items()
            if metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        }
        rest = {
            "counters": {
                name: it.state_dict() for name, it in private_api.progress_trackers(trainer).items()
            },
            "logged_steps": private_api.logged_steps(trainer),
            "should_stop": bool(trainer.should_stop),
            "callbacks": {it.state_key: it.state_dict() for it in trainer.callbacks},
            "metrics": dict(private_api.callback_metrics(trainer)),
            "sums": self._waiting | sums,
            "restarting": [it(trainer) for it in private_api.RESTARTING],
            "reloads": self.reloads.last,
            "has_ended": self.has_ended,
            "end_changed_weights": self.end_changed_weights,
            "found": self._found.state_dict(),
        }
        # Before the loop, a number counts as a setting, and a checkpoint's step is none.
        step = trainer.global_step if self._loop.begun else 0
        return {"global_step": step, "progress": Incidental(rest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, saved = self._trainer, state["progress"]
        if "found" in saved:
            self._found.load_state_dict(saved["found"])
        for name, counter in private_api.progress_trackers(trainer).items():
            counter.load_state_dict(saved["counters"][name])
        private_api.logged_steps.set(trainer, saved["logged_steps"])
        trainer.should_stop = saved["should_stop"]
        for callback in trainer.callbacks:
            if own := saved["callbacks"].get(callback.state_key):
                keeps_folder = not self._loop.launch.accepts  # A fork must not.
                if keeps_folder and _is_earlier_version(own.get("dirpath"), callback):
                    callback.dirpath = own["dirpath"]  # Else it forgets the best checkpoints.
                callback.load_state_dict(own)
        private_api.callback_metrics(trainer).update(saved["metrics"])
        self._waiting, self.reloads.last = saved["sums"], saved.get("reloads", {})
        if saved.get("end_changed_weights") and not trainer.fit_loop.done:
            self._found.object_to(["a callback has replaced the weights at the end of the fit"])
        if self._loop.begun and not self.has_ended:
            self._enter_epoch(saved)

    def _enter_epoch(self, saved: dict[str, Any]) -> None:
        """Lightning has begun the saved epoch by now, and asks for its first batch."""
        trainer, progress = self._trainer, private_api.epoch_progress(self._trainer)
        for flag, value in zip(private_api.RESTARTING, saved.get("restarting", ()), strict=False):
            flag.set(trainer, value)
        if saved.get("has_ended", progress.current.started == progress.current.processed):
            progress.increment_ready()
            progress.increment_started()
            private_api.reset_epoch_loop(trainer)()
