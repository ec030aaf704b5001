"""Records a Lightning Trainer's fit.

trainer = lightning.Trainer(callbacks=[trainback.lightning.Recorder(trainback.Run("runs/a"))])
"""

import importlib
from collections.abc import Iterator
from typing import Any

from trainback._core import Error
from trainback._frameworks import loaded
from trainback._run import Run
from trainback._sources.choice import source_for
from trainback._sources.regrouped import LookingAhead
from trainback._sources.source import Source
from trainback._state.tree import Incidental

__all__ = ["Recorder"]

# The same library goes by two names, whose classes do not mix.
_uses_old_name = loaded("pytorch_lightning") and not loaded("lightning")
_lightning = importlib.import_module("pytorch_lightning" if _uses_old_name else "lightning.pytorch")


class Recorder(_lightning.Callback):  # type: ignore[misc, name-defined]
    """Makes `trainer.fit` go on from the run's last snapshot, and records it. A step is a batch.

    It tracks the module, the optimizers, the schedulers, the precision plugin, the data module and
    the callbacks. Track anything else on the run before fit.
    """

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise Error(f"Recorder takes a trainback.Run, and was given {run!r}")
        self._run = run

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.world_size > 1:
            raise Error("Recorder supports a Trainer with one process only")
        if trainer.ckpt_path is not None:
            raise Error("Recorder goes on from the run's own snapshots; give fit no ckpt_path")
        self._run._require_unused()
        self._run.track(
            model=module,
            optimizers=list(trainer.optimizers),
            schedulers=[config.scheduler for config in trainer.lr_scheduler_configs],
            precision=trainer.precision_plugin,
            trainer=_Progress(trainer),
            **({"datamodule": trainer.datamodule} if trainer.datamodule is not None else {}),
        )

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._take_over_data(trainer).begin_epoch()

    def _take_over_data(self, trainer: Any) -> "_Fetcher":
        """Lightning makes a new fetcher whenever it reloads the data."""
        present = trainer.fit_loop._data_fetcher
        if not isinstance(present, _Fetcher):
            loaders = trainer.fit_loop._combined_loader.flattened
            if len(loaders) != 1 or type(present).__name__ == "_DataLoaderIterDataFetcher":
                raise Error(
                    "Recorder needs one training loader, and a training_step that takes a batch"
                )
            present.teardown()
            source = source_for(loaders[0], self._run._keep_streams)
            present = trainer.fit_loop._data_fetcher = _Fetcher(self._run, trainer, source)
        return present

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if loss is not None:
            self._run.log(loss=loss)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._run._loop.begun:
            scores = trainer.callback_metrics.items()
            self._run.log(**{name: it for name, it in scores if name != "loss" and it.numel() == 1})

    def on_train_end(self, trainer: Any, module: Any) -> None:
        loop = self._run._loop
        loop.start_pass(self._take_over_data(trainer).source, trainer.current_epoch)
        loop.save()
        loop.rest()
        self._run.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._run.__exit__(type(exception), exception, exception.__traceback__)


class _Fetcher:
    """Takes the place of Lightning's. A state is taken when it is asked for the next batch, which
    is after the validation, the schedulers and the callbacks that follow a step."""

    def __init__(self, run: Run, trainer: Any, source: Source) -> None:
        self._run, self._trainer = run, trainer
        self.source = source if source.length() is not None else LookingAhead(source)
        self._in_pass = False
        self.fetched = 0
        self.done = False

    def begin_epoch(self) -> None:
        self._in_pass = self.done = False

    def __iter__(self) -> "_Fetcher":
        return self

    def __next__(self) -> tuple[Any, int, int]:
        loop = self._run._loop
        if not self._in_pass:
            loop.start_pass(self.source, self._trainer.current_epoch)
            self._in_pass = True
            self._count_epoch_as_begun()
        batch = loop.next_batch()
        if batch is None:
            self.done = True
            raise StopIteration
        ahead = self.source
        self.done = (
            ahead.at_end
            if isinstance(ahead, LookingAhead)
            else (loop.place.batch == self._trainer.num_training_batches)
        )
        return batch.value, loop.place.batch - 1, 0

    def _count_epoch_as_begun(self) -> None:
        """The last state of a fit lies before the next epoch's start, and max_epochs may grow."""
        progress = self._trainer.fit_loop.epoch_progress
        if progress.current.started == progress.current.processed:
            progress.increment_ready()
            progress.increment_started()
            self._trainer.fit_loop.epoch_loop.reset()

    def teardown(self) -> None:
        self.source.leave()


class _Progress:
    """The Trainer's own state. Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._results = trainer.fit_loop.epoch_loop._results
        self._waiting: dict[str, dict[str, Any]] = {}
        # Lightning makes the sums behind self.log(on_epoch=True) when a name is first logged.
        self._update_metrics = self._results.update_metrics
        self._results.update_metrics = self._fill_and_update

    def _fill_and_update(self, key: str, *args: Any, **kwargs: Any) -> None:
        for name, value in self._waiting.pop(key, {}).items():
            setattr(self._results[key], name, value.to(self._results[key].value.device))
        self._update_metrics(key, *args, **kwargs)

    def _counters(self, loop: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
        for name, value in vars(loop).items():
            if name.endswith("progress"):
                yield prefix + name, value
            elif name.endswith(("_loop", "_optimization")):
                yield from self._counters(value, f"{prefix}{name}.")

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        sums = {
            key: {name: getattr(metric, name) for name in metric._defaults}
            for key, metric in self._results.items()
            if metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        }
        rest = {
            "counters": {name: it.state_dict() for name, it in self._counters(trainer.fit_loop)},
            "logged_steps": trainer.fit_loop.epoch_loop._batches_that_stepped,
            "should_stop": bool(trainer.should_stop),
            "callbacks": {it.state_key: it.state_dict() for it in trainer.callbacks},
            "metrics": dict(trainer._logger_connector._callback_metrics),
            "sums": self._waiting | sums,
        }
        return {"global_step": trainer.global_step, "progress": Incidental(rest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, saved = self._trainer, state["progress"]
        for name, counter in self._counters(trainer.fit_loop):
            counter.load_state_dict(saved["counters"][name])
        trainer.fit_loop.epoch_loop._batches_that_stepped = saved["logged_steps"]
        trainer.should_stop = saved["should_stop"]
        for callback in trainer.callbacks:
            if own := saved["callbacks"].get(callback.state_key):
                callback.load_state_dict(own)
        trainer._logger_connector._callback_metrics.update(saved["metrics"])
        self._waiting = saved["sums"]
