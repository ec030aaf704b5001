"""The Trainer's own state, and where the rest of it is to be found."""

import copy
import dataclasses
from collections.abc import Container
from typing import Any

import transformers

from trainback._adapters.transformers import private_api
from trainback._adapters.transformers.place import Place
from trainback._interface.trainers import TrainerParts
from trainback._loop.found import Found
from trainback._loop.progress import Progress
from trainback._state.tree import Incidental
from trainback._state.undo import Recalled

_EXPORTABLE = transformers.trainer_callback.ExportableState
_MACHINERY = (
    transformers.TrainerState,
    transformers.TrainerControl,
    transformers.trainer_callback.CallbackHandler,
    transformers.PreTrainedTokenizerBase,
)
# What follows from the arguments is not among them, so that a finished run can be given more steps.
_COUNTERS = ("epoch", "global_step", "total_flos", "num_input_tokens_seen", "log_history")


class Parts(TrainerParts):
    covers_libraries = True

    def __init__(self, trainer: Any, own: Container[str]) -> None:
        """`own` are the attributes that the integration has put on the Trainer."""
        held = trainer.eval_dataset
        data = [trainer.train_dataset, *(held.values() if type(held) is dict else [held])]
        super().__init__(list(trainer.callback_handler.callbacks), {"trainer": trainer}, data)
        self._trainer = trainer
        self._left_out = private_api.UNSAVED_ATTRIBUTES | {it for it in vars(trainer) if it in own}

    def is_plain(self, value: Any) -> bool:
        return issubclass(type(value), transformers.Trainer | transformers.TrainerCallback)

    def is_machinery(self, value: Any) -> bool:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if issubclass(
            kind, transformers.TrainerCallback
        ):  # Its own only report, or export a state.
            return package == "transformers"
        return issubclass(kind, _MACHINERY) or package in ("accelerate", "datasets")

    def left_out(self, value: Any) -> Container[str]:
        return self._left_out if value is self._trainer else ()


def set_counters(trainer: Any, saved: dict[str, Any]) -> None:
    """Without the summary that the end of the training has logged, since it will log another."""
    for name in (*_COUNTERS, *(it for it in vars(trainer.state) if it.startswith("best_"))):
        setattr(trainer.state, name, saved["state"].get(name))
    if _has_ended(saved):
        trainer.state.log_history = trainer.state.log_history[:-1]


def _has_ended(saved: dict[str, Any]) -> bool:
    return any("train_runtime" in it for it in saved["state"]["log_history"][-1:])


class TrainerState:
    """Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any, place: Place, found: Found, progress: Progress) -> None:
        self._trainer, self._place, self._found = trainer, place, found
        self._variables = private_api.LoopVariables()
        self._updates_in_epoch = progress.batch
        self.start: dict[str, Any] = {}  # The batches that the Trainer's own checkpoint skips.
        self.summary: list[Any] = []  # What a finished run logged at its end.
        self.within_step = Recalled(self._read_what_a_step_moves)

    def _read_what_a_step_moves(self) -> dict[str, Any]:
        sums = private_api.running_sums(self._trainer, self._variables)
        return {
            "sums": {name: copy.deepcopy(it) for name, it in sums.items()},
            "place": self._place.capture(),
            "start": dict(self.start),
        }

    def _callbacks(self) -> dict[str, Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return {type(it).__name__: it for it in callbacks if isinstance(it, _EXPORTABLE)}

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        rest = {
            "state": dataclasses.asdict(trainer.state),
            "stopped": trainer.control.should_training_stop,
            "callbacks": {name: it.state()["attributes"] for name, it in self._callbacks().items()},
            **self.within_step.value(),
            "found": self._found.state_dict(),
        }
        return {"global_step": trainer.state.global_step, "progress": Incidental(rest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, saved = self._trainer, state["progress"]
        if "found" in saved:
            self._found.load_state_dict(saved["found"])
        set_counters(trainer, saved)
        self.summary = saved["state"]["log_history"][-1:] if _has_ended(saved) else []
        private_api.set_running_sums(trainer, self._variables, saved["sums"], _has_ended(saved))
        size = trainer.args.gradient_accumulation_steps
        self._place.restore(saved.get("place") or Place.after(self._updates_in_epoch, size))
        self.start = saved.get("start", {})
        stopped_early = saved["stopped"] and state["global_step"] < saved["state"]["max_steps"]
        at_end = state["global_step"] >= trainer.state.max_steps
        trainer.control.should_training_stop = stopped_early or at_end
        has_best = trainer.args.load_best_model_at_end and trainer.state.best_model_checkpoint
        if has_best and _has_ended(saved) and not (stopped_early or at_end):
            self._found.object_to(["the end of the training has put the best weights in place"])
        for name, callback in self._callbacks().items():
            for field in callback.state()["attributes"]:
                if field in saved["callbacks"].get(name, ()):
                    setattr(callback, field, saved["callbacks"][name][field])
