"""Drives a Loop from the callbacks and the data fetcher of a Lightning Trainer."""

import math
import os
import re
from typing import Any

from trainback._adapters.lightning import private_api
from trainback._adapters.torch.pass_source import OtherLoaders, trainers_source
from trainback._core import Error
from trainback._interface.source import Source
from trainback._interface.trainers import Claim
from trainback._loop.loop import Loop
from trainback._run import Run, take_over
from trainback._sources.choice import source_for
from trainback._sources.wrappers import Lookahead
from trainback._state.tree import Incidental

_ONE_LOADER = "trainback needs one training loader, and a training_step that takes a batch"


def obstacle_in(trainer: Any) -> str | None:
    has_others = trainer.world_size > 1
    return "trainback supports a Trainer with one process only" if has_others else None


class _Hooks:
    """Those of a callback. They do nothing until the recording has begun."""

    _run: Run
    _loop: Loop | None = None

    def _begin(self, trainer: Any, module: Any) -> None:
        self._loop = take_over(self._run).loop
        self._run.track(
            model=module,
            optimizers=list(trainer.optimizers),
            schedulers=[config.scheduler for config in trainer.lr_scheduler_configs],
            precision=trainer.precision_plugin,
            trainer=_TrainerState(trainer, keeps_folder=not self._loop.launch.accepts),
            **({"datamodule": trainer.datamodule} if trainer.datamodule is not None else {}),
        )

    def _source_in_place_of(self, fetcher: Any, trainer: Any, loader: Any) -> Source:
        raise NotImplementedError

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._loop:
            self._take_over_data(trainer).begin_epoch()

    def _take_over_data(self, trainer: Any) -> "_Fetcher":
        """Lightning makes a new fetcher whenever it reloads the data."""
        assert self._loop
        present = private_api.data_fetcher(trainer)
        if not isinstance(present, _Fetcher):
            if not _has_plain_data(trainer):
                raise Error(_ONE_LOADER)
            (loader,) = private_api.training_loaders(trainer)
            source = self._source_in_place_of(present, trainer, loader)
            present = _Fetcher(self._loop, trainer, source)
            private_api.data_fetcher.set(trainer, present)
        return present

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if self._loop and loss is not None and math.prod(getattr(loss, "shape", ())) == 1:
            self._run.log(loss=loss)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._loop and self._loop.begun:
            scores = trainer.callback_metrics.items()
            self._run.log(**{name: it for name, it in scores if name != "loss" and it.numel() == 1})

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if self._loop:
            self._loop.begin_pass(self._take_over_data(trainer).source, trainer.current_epoch)
            self._loop.end_pass()
            self._run.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if hasattr(self, "_run"):
            self._run.__exit__(type(exception), exception, exception.__traceback__)


def _has_plain_data(trainer: Any) -> bool:
    """Only the fetcher that reads ahead gives a training_step batches."""
    gives_batches = private_api.batches_ahead.exists(private_api.data_fetcher(trainer))
    return gives_batches and len(private_api.training_loaders(trainer)) == 1


class Recorder(_Hooks, private_api.lightning.Callback):  # type: ignore[misc, name-defined]
    """Makes `trainer.fit` go on from the run's last snapshot, and records it. A step is a batch.

    It tracks the module, the optimizers, the schedulers, the precision plugin, the data module and
    the callbacks. Track anything else on the run before fit.
    """

    __module__ = "trainback.lightning"

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise Error(f"Recorder takes a trainback.Run, and was given {run!r}")
        self._run = run

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if obstacle := obstacle_in(trainer):
            raise Error(obstacle)
        if trainer.ckpt_path is not None:
            raise Error("Recorder goes on from the run's own snapshots; give fit no ckpt_path")
        self._begin(trainer, module)

    def _source_in_place_of(self, fetcher: Any, trainer: Any, loader: Any) -> Source:
        assert self._loop
        fetcher.teardown()
        source = source_for(loader, self._loop.launch.keep_streams)
        return source if source.length() is not None else Lookahead(source)


class UnaskedRecorder(_Hooks):
    """Keeps every draw of Lightning's own. It claims the run only when training starts, since the
    Tuner calls fit too."""

    def __init__(self, claim: Claim, call: str) -> None:
        self._claim, self._call, self._has_asked = claim, call, False

    def __reduce__(self) -> Any:
        return private_api.lightning.Callback, ()  # A copy of the Trainer records nothing.

    def _has_run(self) -> bool:
        if not self._has_asked and (run := self._claim.take(self._call)):
            self._run = run
        self._has_asked = True
        return hasattr(self, "_run")

    def has_own_start(self) -> bool:
        loop = take_over(self._run).loop if self._has_run() else None
        return bool(loop and (loop.state.saved or loop.launch.serves_command))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._has_run():
            return
        if trainer.ckpt_path is not None:
            self._claim.give_up(self._run, "it starts from a checkpoint of its own (ckpt_path)")
        elif not _has_plain_data(trainer):
            self._claim.give_up(self._run, _ONE_LOADER)
        else:
            state = "the module, the optimizers, the schedulers, the callbacks"
            self._claim.announce(take_over(self._run).loop.launch, "a batch", state)
            self._begin(trainer, module)
            if scaler := getattr(trainer.precision_plugin, "scaler", None):
                self._run.track(scaler=scaler)  # It tells that bad gradients will be dropped.

    def _source_in_place_of(self, fetcher: Any, trainer: Any, loader: Any) -> Source:
        """Lightning has opened the data already, and reads that iterator only in epoch 0."""
        iterators, ahead = private_api.open_iterators(fetcher), private_api.batches_ahead(fetcher)
        opened, reads_ahead = iterators.pop(), private_api.fetcher_length(fetcher) is None
        others = OtherLoaders(lambda: _validation_loaders(trainer), lambda _: None)
        source = trainers_source(loader, reads_ahead, others)
        if trainer.current_epoch == 0:
            source.adopt(opened, [it[0] for it in ahead])
        return source


def _validation_loaders(trainer: Any) -> dict[str, Any]:
    has_any = private_api.validation_loaders.exists(trainer)
    loaders = private_api.validation_loaders(trainer) if has_any else []
    return {str(number): it for number, it in enumerate(loaders)}


class _Fetcher:
    """Replaces Lightning's data fetcher. A state is taken when it is asked for the next batch,
    which is after the validation, the schedulers and the callbacks that follow a step."""

    def __init__(self, loop: Loop, trainer: Any, source: Source) -> None:
        self._loop, self._trainer = loop, trainer
        self.source = source
        self._in_pass = False
        self.fetched = 0
        self.done = False

    def begin_epoch(self) -> None:
        self._in_pass = self.done = False

    def __iter__(self) -> "_Fetcher":
        return self

    def __next__(self) -> tuple[Any, int, int]:
        loop = self._loop
        if not self._in_pass:
            loop.begin_pass(self.source, self._trainer.current_epoch)
            self._in_pass = True
            self._count_epoch_as_begun()
        batch = loop.next_batch()
        if batch is None:
            self.done = True
            raise StopIteration
        source: Any = self.source
        if isinstance(source, Lookahead) or getattr(source, "reads_ahead", False):
            self.done = source.at_end
        else:
            self.done = loop.progress.batch == self._trainer.num_training_batches
        return batch.value, loop.progress.batch - 1, 0

    def _count_epoch_as_begun(self) -> None:
        """The last state of a fit lies before the next epoch's start, and max_epochs may grow."""
        progress = private_api.epoch_progress(self._trainer)
        if progress.current.started == progress.current.processed:
            progress.increment_ready()
            progress.increment_started()
            private_api.reset_epoch_loop(self._trainer)()

    def teardown(self) -> None:
        self.source.leave()


def _is_earlier_version(folder: Any, callback: Any) -> bool:
    """A logger takes the next version_N at each start, and the checkpoints lie within that."""
    names = [
        re.sub(r"version_\d+", "", str(it)) for it in (folder, getattr(callback, "dirpath", ""))
    ]
    return isinstance(folder, str) and names[0] == names[1] and os.path.isdir(folder)


class _TrainerState:
    """The Trainer's own state. Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any, keeps_folder: bool) -> None:
        """Unless it `keeps_folder`, as a fork must not, checkpoints go where the logger says."""
        self._trainer, self._keeps_folder = trainer, keeps_folder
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
            "reloaded": private_api.last_reload(trainer),
        }
        return {"global_step": trainer.global_step, "progress": Incidental(rest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, saved = self._trainer, state["progress"]
        for name, counter in private_api.progress_trackers(trainer).items():
            counter.load_state_dict(saved["counters"][name])
        private_api.logged_steps.set(trainer, saved["logged_steps"])
        trainer.should_stop = saved["should_stop"]
        for callback in trainer.callbacks:
            if own := saved["callbacks"].get(callback.state_key):
                if self._keeps_folder and _is_earlier_version(own.get("dirpath"), callback):
                    callback.dirpath = own["dirpath"]  # Else it forgets the best checkpoints.
                callback.load_state_dict(own)
        private_api.callback_metrics(trainer).update(saved["metrics"])
        self._waiting = saved["sums"]
        # Not before the data is taken over, so that Lightning loads that of the saved epoch first.
        if "reloaded" in saved and isinstance(private_api.data_fetcher(trainer), _Fetcher):
            private_api.last_reload.set(trainer, saved["reloaded"])
