"""Drives a Loop from the callbacks of a Lightning Trainer."""

import contextlib
import math
from typing import Any

from trainback._adapters.lightning import private_api
from trainback._adapters.lightning.fetcher import obstacle_in_data, take_over_data
from trainback._adapters.lightning.state import Parts, TrainerState
from trainback._base.shadowing import shadowed
from trainback._core import Error
from trainback._heap.beside_trainer import Attributes, attributes_of
from trainback._interface.trainers import Claim
from trainback._loop.found import Found
from trainback._loop.loop import Loop
from trainback._run import Run, take_over
from trainback._state.undo import CounterUndo

_STEPS_AFTER_SIGTERM = 2  # For a restart to compare.
_OTHER_SHARDING = {
    "FSDPStrategy": "FSDP1, which Lightning's FSDPStrategy uses",
    "DeepSpeedStrategy": "DeepSpeed",
    "XLAStrategy": "several processes on XLA",
}


def obstacle_in(trainer: Any) -> str | None:
    strategies = private_api.package_of(trainer).strategies
    for name, what in _OTHER_SHARDING.items():
        if isinstance(trainer.strategy, getattr(strategies, name, ())):
            return f"trainback does not support {what}; use DDP, or FSDP2 by ModelParallelStrategy"
    return None


class _Hooks:
    """Those of a callback. They do nothing until the recording has begun."""

    _run: Run
    _loop: Loop | None = None
    _unloaded: Attributes | None = None  # From before a checkpoint of Lightning's own is loaded.
    _optimizers: dict[str, Any] | None = None
    _last_step: int | None = None  # After SIGTERM.

    def _has_run(self) -> bool:
        return True

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """A snapshot takes the place of any checkpoint. Lightning finds one by itself after a
        requeue, and so does a script that looks for its last."""
        if stage != "fit" or obstacle_in(trainer):
            return
        connector = private_api.checkpoint_connector(trainer)
        load, once = private_api.begin_loading(connector), contextlib.ExitStack()

        def begin_loading(path: Any = None, *args: Any, **kwargs: Any) -> None:
            once.close()
            if path and self._has_run() and take_over(self._run).loop.state.saved:
                path = None
            elif path and self._has_run():
                self._unloaded = attributes_of(module, trainer.datamodule, *trainer.callbacks)
            load(path, *args, **kwargs)

        once.enter_context(shadowed(connector, {private_api.begin_loading.path: begin_loading}))

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if (
            self._unloaded
        ):  # A restart compares its settings with those from before they are loaded.
            self._optimizers = _optimizers_of(trainer)
            self._run.track(**self._optimizers)

    def _begin(self, trainer: Any, module: Any, **more: Any) -> None:
        loop = self._loop = take_over(self._run).loop
        listed = {
            "model": module,
            **(self._optimizers or _optimizers_of(trainer)),
            "precision": trainer.precision_plugin,
            **({"datamodule": trainer.datamodule} if trainer.datamodule is not None else {}),
            **more,
        }
        found = Found(loop, Parts(trainer), listed)
        if self._unloaded:
            found.note_loaded(self._unloaded)
        self._state = TrainerState(trainer, loop, found)
        self._run.track(**listed, trainer=self._state)
        self._state.reloads.repeat_last()
        trackers = private_api.progress_trackers(trainer).values()
        loop.rewinder.more_undos = lambda: [CounterUndo(trackers)]
        take_over_data(loop, trainer)
        self._end_fit, self._shadows = private_api.end_fit(trainer), contextlib.ExitStack()
        end = {private_api.end_fit.name: lambda: self._end(loop)}
        self._shadows.enter_context(shadowed(trainer.fit_loop, end))
        self._shadows.enter_context(self._state.reloads.noted())

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._loop:
            take_over_data(self._loop, trainer).begin_epoch()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if self._loop and loss is not None and math.prod(getattr(loss, "shape", ())) == 1:
            self._run.log(loss=loss)
        self._delay_sigterm(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._loop and self._loop.begun:
            scores = trainer.callback_metrics.items()
            self._run.log(**{name: it for name, it in scores if name != "loss" and it.numel() == 1})
            self._delay_sigterm(trainer)

    def _delay_sigterm(self, trainer: Any) -> None:
        """Where Lightning's own handler has it, Lightning would leave before the state is taken."""
        if not self._loop or (self._last_step is None and not trainer.received_sigterm):
            return
        if self._last_step is None:
            self._loop.request_snapshot()
            self._last_step = self._loop.progress.step + _STEPS_AFTER_SIGTERM + 1
        private_api.received_sigterm.set(trainer, self._loop.progress.step >= self._last_step)

    def _end(self, loop: Loop) -> None:
        self._shadows.close()
        self._weights = loop.begun and loop.state.tracked.hash_weights(0)
        self._end_fit()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if loop := self._loop:
            self._state.has_ended = True
            if loop.begun:
                self._state.end_changed_weights = (
                    loop.state.tracked.hash_weights(0) != self._weights
                )
            take_over_data(loop, trainer).begin_pass()
            loop.end_pass()
            self._run.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if hasattr(self, "_shadows"):
            self._shadows.close()
        if hasattr(self, "_run"):
            self._run.__exit__(type(exception), exception, exception.__traceback__)


def _optimizers_of(trainer: Any) -> dict[str, Any]:
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return {"optimizers": list(trainer.optimizers), "schedulers": schedulers}


class Recorder(_Hooks, private_api.lightning.Callback):  # type: ignore[misc, name-defined]
    """Makes `trainer.fit` go on from the run's last snapshot, and records it. A step is a batch.

    It saves the module, the optimizers, the schedulers, the precision plugin, the data module and
    the callbacks, with their attributes. Track anything else on the run before fit. A `ckpt_path`
    is where a new run begins.
    """

    __module__ = "trainback.lightning"

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise Error(f"Recorder takes a trainback.Run, and was given {run!r}")
        self._run = run

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if obstacle := obstacle_in(trainer) or obstacle_in_data(trainer, unasked=False):
            raise Error(obstacle)
        self._begin(trainer, module)


class UnaskedRecorder(_Hooks):
    """Keeps every draw of Lightning's own. It claims the run only when training starts, since the
    Tuner calls fit too."""

    def __init__(self, claim: Claim, call: str) -> None:
        self._claim, self._call, self._has_asked = claim, call, False

    def _has_run(self) -> bool:
        if not self._has_asked and (run := self._claim.take(self._call)):
            self._run = run
        self._has_asked = True
        return hasattr(self, "_run")

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._has_run():
            return
        if obstacle := obstacle_in_data(trainer, unasked=True):
            self._claim.give_up(self._run, obstacle)
            return
        state = "the module, the optimizers, the schedulers, the callbacks"
        self._claim.announce(take_over(self._run).loop.launch, "a batch", state)
        # A scaler tells that bad gradients will be dropped.
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._begin(trainer, module, **({"scaler": scaler} if scaler else {}))
