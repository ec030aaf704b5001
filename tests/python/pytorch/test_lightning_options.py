"""Lightning's stock callbacks, callbacks of the script's own, its loaders and its checkpoints."""

import os
import shutil
import signal
import time

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.utilities import CombinedLoader
from support import cut_back
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torch_support import weights_of
from trainers import expect_exact_both_ways, record_lightning

import trainback

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


class Net(pl.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2))
        self.head = nn.Linear(4, 1)
        self.data, self.weight, self.losses = data, 1.0, []

    def train_dataloader(self):
        return self.data(self)

    def val_dataloader(self):
        return DataLoader(torch.ones(2, 3), 2)

    def loss_of(self, batch):
        parts = batch.values() if isinstance(batch, dict) else [batch]
        x = torch.cat([it for it in parts if it is not None])
        return (self.head(self.backbone(x)) - x[:, :1]).square().mean() * self.weight

    def training_step(self, batch):
        self.losses.append((loss := self.loss_of(batch)).item())
        return loss

    def validation_step(self, batch):
        self.log("val", self.loss_of(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam([it for it in self.parameters() if it.requires_grad], 0.05)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def loader(rows):
    return DataLoader(torch.arange(rows * 3.0).view(-1, 3).sin(), 2, shuffle=True)


def fitting(make_callbacks=list, data=lambda _: loader(6), checkpoint=None, **settings):
    def fit(run):
        trainback.seed(2)
        model = Net(data)
        given = [*make_callbacks(), *([trainback.lightning.Recorder(run)] if run else [])]
        trainer = pl.Trainer(callbacks=given, **QUIET | {"max_epochs": 4} | settings)
        trainer.fit(model, ckpt_path=checkpoint)
        return weights_of(model), model.losses, trainer.global_step

    return fit


class Anneal(pl.Callback):
    """It has no state_dict, and its hook for an epoch's start must take effect once."""

    def __init__(self):
        self.is_odd, self.seen, self.draws = False, [], np.random.default_rng(1)
        self.counts = {}

    def on_train_epoch_start(self, trainer, module):
        self.is_odd = not self.is_odd
        self.seen.append(trainer.current_epoch)

    def on_train_batch_start(self, trainer, module, *_):
        count = self.counts[id(module.head)] = self.counts.get(id(module.head), 0) + 1
        module.weight = module.weight / count + self.is_odd + len(self.seen) + self.draws.random()

    def on_train_epoch_end(self, trainer, module):
        module.backbone[2].p += 0.1
        trainer.gradient_clip_val = 0.1


class SwitchOptimizer(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch == 1:
            trainer.optimizers[0] = torch.optim.SGD(module.parameters(), 0.01, momentum=0.9)
            schedule = torch.optim.lr_scheduler.ExponentialLR(trainer.optimizers[0], 0.5)
            trainer.lr_scheduler_configs[0] = pl.utilities.types.LRSchedulerConfig(schedule)


def average():
    if not hasattr(callbacks, "WeightAveraging"):
        pytest.skip("it came with Lightning 2.6")
    return callbacks.WeightAveraging()


CALLBACKS = {
    "average": average,
    "swa": lambda: callbacks.StochasticWeightAveraging(0.02, 2, annealing_epochs=2),
    "finetuning": lambda: callbacks.BackboneFinetuning(1),
    "pruning": lambda: callbacks.ModelPruning("l1_unstructured", amount=0.2),
    "accumulation": lambda: callbacks.GradientAccumulationScheduler({1: 2, 3: 1}),
    "own": Anneal,
    "optimizer": SwitchOptimizer,
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback(tmp_path, name):
    fit = fitting(lambda: [CALLBACKS[name]()])
    expect_exact_both_ways(tmp_path, record_lightning, fit, [4, 9, -2, -1])


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.randn(3) for _ in range(4))


@pytest.mark.parametrize("mode", ["min_size", "max_size", "max_size_cycle"])
def test_combined_loaders(tmp_path, mode):
    fit = fitting(data=lambda _: CombinedLoader({"a": loader(4), "b": loader(10)}, mode))
    expect_exact_both_ways(tmp_path, record_lightning, fit, [0, 3, 7])


def test_a_loader_combined_with_a_plain_iterable(tmp_path):
    class Rows:
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(torch.arange(18.0).view(3, 2, 3).cos())

    fit = fitting(data=lambda _: {"a": loader(6), "b": Rows()})
    expect_exact_both_ways(tmp_path, record_lightning, fit, [0, 4])


def test_one_loader_in_a_dict(tmp_path):
    fit = fitting(data=lambda _: {"a": DataLoader(Stream(), 2)})
    expect_exact_both_ways(tmp_path, record_lightning, fit, [0, 3])


def test_reloaded_data_is_that_of_the_last_reload(tmp_path):
    def data(module):
        module.reloads = getattr(module, "reloads", 0) + 1
        return DataLoader(torch.randn(6, 3) + module.current_epoch + module.reloads, 2)

    fit = fitting(data=data, reload_dataloaders_every_n_epochs=2, max_epochs=6)
    expect_exact_both_ways(tmp_path, record_lightning, fit, [4, 7, 10, 16])


@pytest.mark.parametrize(
    "settings",
    [
        {"reload_dataloaders_every_n_epochs": 2},
        {"num_sanity_val_steps": 0, "check_val_every_n_epoch": 2},
    ],
)
def test_validation_data_that_is_made_late_is_that_of_the_run(tmp_path, monkeypatch, settings):
    def data(module):
        return DataLoader(torch.randn(2, 3) + module.current_epoch, 2)

    def validate(module, batch):
        module.losses.append(module.loss_of(batch).item())

    monkeypatch.setattr(Net, "val_dataloader", data)
    monkeypatch.setattr(Net, "validation_step", validate)
    expect_exact_both_ways(tmp_path, record_lightning, fitting(**settings), [4, 7, 10])


@pytest.mark.parametrize("saved_at", [3, 4])
def test_a_run_begins_from_a_checkpoint_that_a_restart_does_not_need(tmp_path, saved_at):
    def saver():
        return [callbacks.ModelCheckpoint(tmp_path, "own", every_n_train_steps=saved_at)]

    fitting(saver, enable_checkpointing=True, max_steps=saved_at + 1)(None)
    fit = fitting(checkpoint=tmp_path / "own.ckpt")
    expect_exact_both_ways(tmp_path, record_lightning, fit, [0, 1, 4])
    expected = fit(trainback.Run(tmp_path / "a", every=1))
    assert len(expected[1]) == len(fit(None)[1]) < 12
    (tmp_path / "own.ckpt").unlink()
    assert fit(trainback.Run(cut_back(tmp_path / "a", 0, tmp_path / "b"))) == expected


def test_a_requeued_job_goes_on_from_its_snapshot(tmp_path, monkeypatch):
    class Slurm(pl.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 4 and not list(tmp_path.glob("hpc_ckpt*")):
                signal.raise_signal(signal.SIGUSR1)
                signal.raise_signal(signal.SIGTERM)

    (tmp_path / "scontrol").symlink_to(shutil.which("true"))
    expected = fitting()(None)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name, value in {"NTASKS": 1, "JOB_ID": 7, "JOB_NAME": "a", "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_LOCALID", "0")
    fit = fitting(lambda: [Slurm()], default_root_dir=tmp_path)
    with pytest.raises(SystemExit), record_lightning(tmp_path / "a", every=100):
        fit(None)
    assert trainback.open(tmp_path / "a").snapshots[-1] == 5
    with record_lightning(tmp_path / "a"):
        assert fit(None) == expected

    (tmp_path / "hpc_ckpt_1.ckpt").unlink()
    with pytest.raises(SystemExit):
        fit(trainback.Run(tmp_path / "b"))
    assert (tmp_path / "hpc_ckpt_1.ckpt").exists()
    resumed = fit(trainback.Run(tmp_path / "b"))
    assert resumed == fitting()(trainback.Run(tmp_path / "c"))


def test_a_time_limit_counts_from_this_start(tmp_path):
    class Limit(pl.Callback):
        def on_train_epoch_start(self, *_):
            self.since = time.time()
            starts.append(self.since)

        def on_train_batch_end(self, *_):
            assert self.since == starts[-1]

    starts = []
    fit = fitting(lambda: [Limit()])
    expected = fit(trainback.Run(tmp_path / "a", every=1))
    assert fit(trainback.Run(cut_back(tmp_path / "a", 4, tmp_path / "b"))) == expected


def test_more_epochs_stop_where_the_end_has_replaced_the_weights(tmp_path):
    fitting(lambda: [average()], max_epochs=1)(trainback.Run(tmp_path))
    with pytest.raises(trainback.Error, match="replaced the weights at the end of the fit"):
        fitting(lambda: [average()], max_epochs=2)(trainback.Run(tmp_path))


def test_another_first_value_stops_the_restart(tmp_path):
    class Decay(pl.Callback):
        def __init__(self, rate):
            self.rate = rate

        def on_train_batch_end(self, *_):
            self.rate *= 0.9

    fitting(lambda: [Decay(0.5)], max_epochs=1)(trainback.Run(tmp_path))
    with pytest.raises(trainback.Error, match=r"`Decay.rate` began as 0.5 and now begins as 0.25"):
        fitting(lambda: [Decay(0.25)])(trainback.Run(tmp_path))
