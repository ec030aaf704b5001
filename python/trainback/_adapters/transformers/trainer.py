"""Drives a Loop from the callbacks and the methods of a Hugging Face Trainer."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import transformers

from trainback._adapters.torch.pass_source import OtherLoaders, trainers_source
from trainback._adapters.transformers import private_api
from trainback._base.shadowing import shadowed
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.loop import Loop
from trainback._run import Run, take_over
from trainback._sources.choice import source_for
from trainback._sources.wrappers import Accumulated
from trainback._state.tree import Incidental


def train(run: Run, trainer: Any, *, ignore_keys_for_eval: list[str] | None = None) -> Any:
    """Does what `trainer.train()` does, recorded, going on from the run's last snapshot.

    A step is one update, with all the batches that it accumulates. It tracks the model, the
    optimizer, the scheduler, the loss scaler and the Trainer's state. Track anything else before.
    """
    if obstacle := obstacle_in(trainer):
        raise Error(obstacle)
    return record(
        run, trainer, lambda it: trainer.train(it, ignore_keys_for_eval=ignore_keys_for_eval)
    )


def obstacle_in(trainer: Any) -> str | None:
    if trainer.args.world_size > 1 or trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        return "trainback supports a Trainer with one process only, without DeepSpeed or FSDP"
    if trainer.args.auto_find_batch_size or trainer.args.ignore_data_skip:
        return (
            "auto_find_batch_size and ignore_data_skip keep a run from repeating itself; turn "
            "them off in the TrainingArguments"
        )
    return None


def record(run: Run, trainer: Any, train_from: Callable[[str | None], Any]) -> Any:
    """`train_from` calls the Trainer with a checkpoint."""
    loop = take_over(run).loop
    driver = _Driver(run, loop, trainer)
    replaced = private_api.disabled_loaders(trainer) | {
        "get_batch_samples": driver.get_batch_samples,
        "training_step": driver.training_step,
    }
    with run, _starting_point(loop) as checkpoint, shadowed(trainer, replaced):
        trainer.add_callback(driver)
        try:
            return train_from(checkpoint)
        finally:
            trainer.remove_callback(driver)


@contextlib.contextmanager
def _starting_point(loop: Loop) -> Iterator[str | None]:
    """The Trainer starts in the middle of an epoch only from counters in a checkpoint."""
    saved = loop.state.saved
    if saved is None or loop.progress.step == 0:
        yield None
        return
    if "trainer" not in saved.names():
        raise Error("the run was not recorded from a Trainer; choose another folder")
    state = transformers.TrainerState(**saved.read("trainer").value["progress"]["state"])
    with tempfile.TemporaryDirectory() as folder:
        state.save_to_json(Path(folder) / transformers.trainer.TRAINER_STATE_NAME)
        yield folder


class _Driver(transformers.TrainerCallback):  # type: ignore[misc]
    """A state is taken when the Trainer asks for the next batches, which is after the logging, the
    evaluation and the callbacks that follow an update."""

    def __init__(self, run: Run, loop: Loop, trainer: Any) -> None:
        self._run, self._loop, self._trainer = run, loop, trainer
        self._count_items, self._train_on = trainer.get_batch_samples, trainer.training_step
        self._source: Accumulated
        self._adopt: Callable[[Iterator[Any], list[Any]], None] | None = None
        self._in_pass = False
        self._loss = 0.0

    def on_train_begin(self, args: Any, *_: Any, train_dataloader: Any, **__: Any) -> None:
        trainer = self._trainer
        self._source = Accumulated(
            self._source_for(train_dataloader), args.gradient_accumulation_steps
        )
        if self._loop.progress.step > 0:
            private_api.note_lost_sums(trainer)
        scaler = trainer.accelerator.scaler
        self._run.track(
            model=trainer.model,
            optimizer=trainer.optimizer,
            scheduler=trainer.lr_scheduler,
            trainer=_TrainerState(trainer),
            **({} if scaler is None else {"scaler": scaler}),
        )

    def _source_for(self, prepared: Any) -> Source:
        """Accelerate's wrapper moves batches to the device, which the Trainer does again. It also
        reads one ahead, which decides the order of the draws."""
        loader, launch = getattr(prepared, "base_dataloader", prepared), self._loop.launch
        if not launch.unasked:
            return source_for(loader, launch.keep_streams)
        others = OtherLoaders(self._evaluation_loaders, self._make_evaluation_loader)
        source = trainers_source(loader, loader is not prepared, others)
        self._adopt = source.adopt if loader is prepared else None  # The wrapper opens it late.
        return source

    def _evaluation_loaders(self) -> dict[str, Any]:
        kept = private_api.kept_evaluation_loaders(self._trainer)
        return {name: getattr(it, "base_dataloader", it) for name, it in kept.items()}

    def _make_evaluation_loader(self, name: str) -> Any:
        is_named = (
            isinstance(self._trainer.eval_dataset, dict) and name in self._trainer.eval_dataset
        )
        return self._trainer.get_eval_dataloader(name if is_named else None)

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._in_pass = False

    def _begin_pass(self) -> None:
        epoch = self._loop.progress.epoch + self._loop.begun
        if not self._loop.launch.unasked:  # Else the Trainer's own call is the only one.
            self._source.set_epoch(epoch)
        self._loop.begin_pass(self._source, epoch)
        self._in_pass = True

    def get_batch_samples(self, iterator: Any, count: int, *args: Any) -> Any:
        if self._loop.launch.unasked:
            self._source.wanted = count  # Looking for more could draw.
        if not self._in_pass:
            if self._adopt and not self._loop.state.saved:
                self._adopt(iterator, [])
            self._begin_pass()
        finished = self._trainer.control.should_training_stop  # A finished run, started again.
        batch = None if finished else self._loop.next_batch()
        self._loss = 0.0
        return self._count_items(iter(batch.value if batch else []), count, *args)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = self._train_on(*args, **kwargs)
        self._loss += loss.item()  # Each is already its share of the update's.
        self._run.log(loss=self._loss)
        return loss

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        timed = ("_runtime", "_per_second", "_time")
        scores = {name: it for name, it in metrics.items() if isinstance(it, int | float)}
        self._run.log(**{name: it for name, it in scores.items() if not name.endswith(timed)})

    def on_train_end(self, *_: Any, **__: Any) -> None:
        loop = self._loop
        if loop.state.saved or loop.progress.batch == self._source.length():
            self._begin_pass()
        elif loop.has_open_step:
            loop.complete_step()
        if loop.begun:
            loop.end_pass()


class _TrainerState:
    """The Trainer's own state. Most is incidental, as it holds paths and times."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def _callbacks(self) -> dict[str, Any]:
        exportable = transformers.trainer_callback.ExportableState
        callbacks = self._trainer.callback_handler.callbacks
        return {type(it).__name__: it for it in callbacks if isinstance(it, exportable)}

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        rest = {
            "state": dataclasses.asdict(trainer.state),
            "stopped": trainer.control.should_training_stop,
            "sums": private_api.running_sums(trainer),
            "callbacks": {name: it.state()["attributes"] for name, it in self._callbacks().items()},
        }
        return {"global_step": trainer.state.global_step, "progress": Incidental(rest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, saved = self._trainer, state["progress"]
        # What follows from the arguments stays, so that a finished run can be given more steps.
        for name in ("epoch", "global_step", "total_flos", "num_input_tokens_seen", "log_history"):
            setattr(trainer.state, name, saved["state"][name])
        for name in (it for it in vars(trainer.state) if it.startswith("best_")):
            setattr(trainer.state, name, saved["state"].get(name))
        private_api.set_running_sums(trainer, saved["sums"])
        stopped_early = saved["stopped"] and state["global_step"] < saved["state"]["max_steps"]
        at_end = state["global_step"] >= trainer.state.max_steps
        trainer.control.should_training_stop = stopped_early or at_end
        for name, callback in self._callbacks().items():
            for field in callback.state()["attributes"]:
                if field in saved["callbacks"].get(name, ()):
                    setattr(callback, field, saved["callbacks"][name][field])
