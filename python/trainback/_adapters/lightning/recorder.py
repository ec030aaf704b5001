"""Drives a Loop from the callbacks and the data fetcher of a Lightning Trainer."""

from typing import Any

from trainback._adapters.lightning import private_api
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.loop import Loop
from trainback._run import Run, take_over
from trainback._sources.choice import source_for
from trainback._sources.wrappers import Lookahead
from trainback._state.tree import Incidental


class Recorder(private_api.lightning.Callback):  # type: ignore[misc, name-defined]
    """Makes `trainer.fit` go on from the run's last snapshot, and records it. A step is a batch.

    It tracks the module, the optimizers, the schedulers, the precision plugin, the data module and
    the callbacks. Track anything else on the run before fit.
    """

    __module__ = "trainback.lightning"

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise Error(f"Recorder takes a trainback.Run, and was given {run!r}")
        self._run = run
        self._loop: Loop | None = None  # Once training has started.

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.world_size > 1:
            raise Error("Recorder supports a Trainer with one process only")
        if trainer.ckpt_path is not None:
            raise Error("Recorder goes on from the run's own snapshots; give fit no ckpt_path")
        self._loop = take_over(self._run).loop
        self._run.track(
            model=module,
            optimizers=list(trainer.optimizers),
            schedulers=[config.scheduler for config in trainer.lr_scheduler_configs],
            precision=trainer.precision_plugin,
            trainer=_TrainerState(trainer),
            **({"datamodule": trainer.datamodule} if trainer.datamodule is not None else {}),
        )

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._take_over_data(trainer).begin_epoch()

    def _take_over_data(self, trainer: Any) -> "_Fetcher":
        """Lightning makes a new fetcher whenever it reloads the data."""
        assert self._loop
        present = private_api.data_fetcher(trainer)
        if not isinstance(present, _Fetcher):
            loaders = private_api.training_loaders(trainer)
            if len(loaders) != 1 or isinstance(present, private_api.iterator_fetcher_class()):
                raise Error(
                    "Recorder needs one training loader, and a training_step that takes a batch"
                )
            present.teardown()
            source = source_for(loaders[0], self._loop.launch.keep_streams)
            present = _Fetcher(self._loop, trainer, source)
            private_api.data_fetcher.set(trainer, present)
        return present

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if loss is not None:
            self._run.log(loss=loss)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._loop and self._loop.begun:
            scores = trainer.callback_metrics.items()
            self._run.log(**{name: it for name, it in scores if name != "loss" and it.numel() == 1})

    def on_train_end(self, trainer: Any, module: Any) -> None:
        assert self._loop
        self._loop.begin_pass(self._take_over_data(trainer).source, trainer.current_epoch)
        self._loop.end_pass()
        self._run.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._run.__exit__(type(exception), exception, exception.__traceback__)


class _Fetcher:
    """Replaces Lightning's data fetcher. A state is taken when it is asked for the next batch,
    which is after the validation, the schedulers and the callbacks that follow a step."""

    def __init__(self, loop: Loop, trainer: Any, source: Source) -> None:
        self._loop, self._trainer = loop, trainer
        self.source = source if source.length() is not None else Lookahead(source)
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
        ahead = self.source
        self.done = (
            ahead.at_end
            if isinstance(ahead, Lookahead)
            else (loop.progress.batch == self._trainer.num_training_batches)
        )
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


class _TrainerState:
    """The Trainer's own state. Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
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
                callback.load_state_dict(own)
        private_api.callback_metrics(trainer).update(saved["metrics"])
        self._waiting = saved["sums"]
