"""Drives a Loop from the callbacks and the methods of a Hugging Face Trainer."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import accelerate
import torch
import transformers

from trainback._adapters.accelerate.relay import can_relay
from trainback._adapters.torch.data.pass_source import OtherLoaders, trainers_source
from trainback._adapters.transformers import private_api, state
from trainback._adapters.transformers.place import Place
from trainback._base.shadowing import shadowed
from trainback._core import Error
from trainback._heap.beside_trainer import attributes_of
from trainback._interface.source import Source
from trainback._loop.found import Found
from trainback._loop.loop import Loop
from trainback._run import Run
from trainback._sources.choice import source_for
from trainback._sources.wrappers import Accumulated
from trainback._state.global_generators import GlobalGenerators
from trainback._state.undo import CounterUndo


class Driver(transformers.TrainerCallback):  # type: ignore[misc]
    """A state is taken when the Trainer asks for the next batches, which is after the logging, the
    evaluation and the callbacks that follow an update."""

    def __init__(self, run: Run, loop: Loop, trainer: Any, checkpoint: Any) -> None:
        self._run, self._loop, self._trainer = run, loop, trainer
        self._count_items, self._train_on = trainer.get_batch_samples, trainer.training_step
        self._begin_callbacks = trainer.callback_handler.on_train_begin
        self._methods: dict[str, Any] = {
            "get_batch_samples": self._get_batch_samples,
            "training_step": self._training_step,
        }
        self._unloaded = None  # The attributes from before a checkpoint of the Trainer's own.
        if checkpoint:
            self._unloaded = attributes_of(trainer, *trainer.callback_handler.callbacks)
            self._load_optimizer = private_api.load_optimizer(trainer)
            self._load_generators = private_api.load_generators(trainer)
            self._methods[private_api.load_optimizer.path] = self._track_and_load_optimizer
        self._place = Place()
        self._in_pass = False
        self._loss: Any = None
        # Set when the training begins.
        self._state: state.TrainerState
        self._loader: Any
        self._source: Accumulated
        self._whole_epochs: Accumulated | None = None
        self._adopt: Callable[[Iterator[Any], list[Any]], None] | None = None

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        trainer = self._trainer
        # A replay would put an old checkpoint over the newest one on the Hub.
        offline = {"push_to_hub": False} if self._loop.launch.serves_command else {}
        with (
            shadowed(trainer.args, offline),
            shadowed(trainer, self._methods),
            shadowed(trainer.callback_handler, {"on_train_begin": self._begin}),
        ):
            try:
                yield
            finally:
                if self in trainer.callback_handler.callbacks:  # Not if the start has failed.
                    trainer.remove_callback(self)

    def _track_and_load_optimizer(self, checkpoint: str) -> None:
        """A restart compares its settings with those from before they are loaded."""
        self._run.track(optimizer=self._trainer.optimizer, scheduler=self._trainer.lr_scheduler)
        self._load_optimizer(checkpoint)

    def _begin(self, *args: Any, **kwargs: Any) -> Any:
        trainer, loop = self._trainer, self._loop
        variables = private_api.LoopVariables(
            "epochs_trained", "num_train_epochs", "steps_trained_in_current_epoch"
        )
        if saved := loop.state.saved:
            if "trainer" not in saved.names():
                raise Error("the run was not recorded from a Trainer; choose another folder")
            state.set_counters(trainer, saved.read("trainer").value["progress"])
            variables.set({"epochs_trained": loop.progress.epoch})
        control = self._begin_callbacks(*args, **kwargs)
        scaler = trainer.accelerator.scaler
        listed = {
            "model": trainer.model,
            "optimizer": trainer.optimizer,
            "scheduler": trainer.lr_scheduler,
            **({} if scaler is None else {"scaler": scaler}),
        }
        found = Found(loop, state.Parts(trainer, self._methods), listed)
        self._state = state.TrainerState(trainer, self._place, found, loop.progress)
        loop.rewinder.more_undos = lambda: [self._state.within_step, CounterUndo([trainer.state])]
        if self._unloaded:
            found.note_loaded(self._unloaded)
            loop.progress.epoch = variables["epochs_trained"]
            if skipped := variables["steps_trained_in_current_epoch"]:
                self._begin_within_epoch(skipped, variables["resume_from_checkpoint"])
        self._loader = trainer.callback_handler.train_dataloader
        self._run.track(**listed, trainer=self._state)
        if trainer.control.should_training_stop:  # A finished run, started again.
            variables.set({"epochs_trained": variables["num_train_epochs"]})
        self._choose_source(loop.progress.epoch)
        trainer.add_callback(self)
        return control

    def _begin_within_epoch(self, skipped: int, checkpoint: str) -> None:
        """The Trainer loads its generators only after it has read the first batches. A replay has
        no checkpoint, so the first state holds them."""
        generators = GlobalGenerators()
        before = generators.get()
        self._load_generators(checkpoint)
        start = {"epoch": self._loop.progress.epoch, "skipped": skipped}
        self._state.start = start | {"generators": generators.get()}
        generators.set(before)

    def _choose_source(self, epoch: int) -> None:
        start, size = self._state.start, self._trainer.args.gradient_accumulation_steps
        skipped = start["skipped"] if start and start["epoch"] == epoch else 0
        if not skipped:
            self._whole_epochs = self._whole_epochs or Accumulated(self._read(self._loader), size)
            self._source = self._whole_epochs
        elif isinstance(self._loader.dataset, torch.utils.data.IterableDataset):
            self._source = Accumulated(self._read(self._loader), size, skipped)
        else:
            rest = accelerate.skip_first_batches(self._loader, skipped)
            self._source = Accumulated(self._read(rest), size)

    def _read(self, prepared: Any) -> Source:
        """Accelerate's wrapper moves batches to the device, which the Trainer does again. It also
        reads one ahead, which decides the order of the draws."""
        loader, launch = getattr(prepared, "base_dataloader", prepared), self._loop.launch
        if loader is not prepared and not can_relay(prepared):
            loader = prepared  # One process reads for all, and the wrapper deals the batches out.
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
        self._place.leave_epoch()

    def _begin_pass(self, iterator: Any = None) -> None:
        loop = self._loop
        epoch = loop.progress.epoch + loop.begun
        if loop.begun and self._source is not self._whole_epochs:
            self._source.leave()
            self._choose_source(epoch)
        if self._adopt and iterator is not None and not loop.state.saved:
            self._adopt(iterator, [])
        if not loop.launch.unasked:  # Else the Trainer's own call is the only one.
            self._source.set_epoch(epoch)
        if kinds := getattr(self._loader, "rng_types", None):  # As the wrapper would.
            accelerate.utils.synchronize_rng_states(kinds, self._loader.synchronized_generator)
        loop.begin_pass(self._source, epoch)
        self._in_pass = True

    def _get_batch_samples(self, iterator: Any, count: int, *args: Any) -> Any:
        batch = None
        if self._place.enter_turn():
            if self._loop.launch.unasked:
                self._source.wanted = count  # Looking for more could draw.
            if not self._in_pass:
                self._begin_pass(iterator)
            batch = self._loop.next_batch()
            self._place.take_turn()
            if generators := self._state.start.pop("generators", None):
                self._loop.state.global_generators.set(generators)
        self._loss = None
        return self._count_items(iter(batch.value if batch else []), count, *args)

    def _training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = self._train_on(*args, **kwargs)
        share = loss.detach().double()  # Each is already its share of the update's.
        self._loss = share if self._loss is None else self._loss + share
        self._run.log(loss=self._loss)
        return loss

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        timed = ("_runtime", "_per_second", "_time")
        scores = {name: it for name, it in metrics.items() if isinstance(it, int | float)}
        self._run.log(**{name: it for name, it in scores.items() if not name.endswith(timed)})

    def on_train_end(self, *_: Any, **__: Any) -> None:
        loop = self._loop
        if loop.state.saved:
            summary = self._trainer.state.log_history[-1:]
            self._begin_pass()
            self._trainer.state.log_history += self._state.summary or summary
        elif loop.progress.batch == self._source.length():
            self._place.leave_epoch()
            self._begin_pass()
        elif loop.has_open_step:
            loop.complete_step()
        if loop.begun:
            loop.end_pass()
