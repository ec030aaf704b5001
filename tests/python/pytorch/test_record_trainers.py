"""Unchanged scripts of the Hugging Face Trainer and of Lightning, under `trainback record`."""

import functools
import itertools
import random
import runpy
import signal
import traceback

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import transformers
from support import bits, command, execute, script
from torch.utils.data import DataLoader, Dataset, IterableDataset
from trainers import EVERY_SNAPSHOT, record_lightning, record_transformers
from unasked import expect_plain_result, later_draws

import trainback

pytestmark = pytest.mark.filterwarnings("ignore")


def sample(index):
    x = torch.rand(4) + np.random.rand() + random.random() + index / 20
    return {"x": x, "labels": x.sum()}


class Samples(Dataset):
    def __init__(self, size=14):
        self.size, self.own = size, np.random.default_rng(size)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return sample(index + self.own.random())


class Stream(IterableDataset):
    def __iter__(self):
        return map(sample, range(14))


class Batches:
    def __iter__(self):
        order = random.sample(range(5), 5)
        return ({"x": torch.full((3, 4), at / 5), "labels": torch.ones(3)} for at in order)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(4, 1))

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layers(x)[:, 0], labels)}


def outcome(model):
    return bits(it.detach() for it in model.parameters()), torch.rand(()).item(), later_draws()


def train(folder, data=Samples, kind=transformers.Trainer, checkpoint=None, **settings):
    transformers.set_seed(3)
    usual = {
        "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.05,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": True,
    }
    arguments = transformers.TrainingArguments(folder / "output", **usual | settings)
    trainer = kind(Net(), arguments, train_dataset=data(), eval_dataset=Samples(5))
    trainer.train(checkpoint)
    return outcome(trainer.model)


class OwnLoader(transformers.Trainer):
    def get_train_dataloader(self):
        return DataLoader(self.train_dataset, 3, shuffle=True)

    def train(self, *args):
        return super().train(*args, ignore_keys_for_eval=["none"])


@pytest.mark.parametrize(
    ("settings", "stride"),
    [
        ({}, 2),
        ({"dataloader_num_workers": 2, "eval_strategy": "epoch", "num_train_epochs": 2}, 4),
        ({"dataloader_num_workers": 2, "dataloader_persistent_workers": True}, 5),
        ({"data": Stream, "max_steps": 8}, 3),
        ({"kind": OwnLoader}, 4),
    ],
)
def test_the_trainer_ends_as_it_does_alone(tmp_path, settings, stride):
    trained = functools.partial(train, tmp_path, **settings)
    expect_plain_result(tmp_path, record_transformers, trained, 1 if EVERY_SNAPSHOT else stride)


def test_a_trainers_own_checkpoint_gives_way_to_a_snapshot(tmp_path, capsys):
    saving = {"save_strategy": "steps", "save_steps": 4}
    with record_transformers(tmp_path / "a"):
        expected = train(tmp_path, **saving)
        train(tmp_path)
    assert "this Trainer.train is not recorded" in capsys.readouterr().err
    checkpoint = str(tmp_path / "output" / "checkpoint-4")
    with record_transformers(tmp_path / "a"):
        assert train(tmp_path, checkpoint=checkpoint, **saving) == expected


class Module(pl.LightningModule):
    def __init__(self, data, workers):
        super().__init__()
        self.net, self.data, self.workers = Net(), data, workers

    def train_dataloader(self):
        data = self.data()
        if not isinstance(data, Dataset):
            return data
        return DataLoader(data, 3, shuffle=isinstance(data, Samples), **self.workers)

    def val_dataloader(self):
        return DataLoader(Samples(8), 2, **self.workers)

    def training_step(self, batch, _):
        return self.net(**batch)["loss"]

    def validation_step(self, batch, _):
        self.log("score", self.net(**batch)["loss"])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.05)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "score"}


def fit(data=Samples, workers=None, **settings):
    pl.seed_everything(3, verbose=False)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = pl.Trainer(max_epochs=3, accumulate_grad_batches=2, **quiet | settings)
    trainer.fit(module := Module(data, workers or {}))
    assert trainer.callbacks == []
    return outcome(module)


PERSISTENT = {"num_workers": 2, "persistent_workers": True}


@pytest.mark.parametrize(
    ("settings", "stride"),
    [
        ({"val_check_interval": 2}, 3),
        ({"workers": PERSISTENT, "limit_train_batches": 3, "limit_val_batches": 2}, 5),
        ({"workers": {"num_workers": 1}, "reload_dataloaders_every_n_epochs": 2}, 8),
        ({"data": Stream}, 5),
        ({"data": Batches}, 5),
    ],
)
def test_lightning_ends_as_it_does_alone(tmp_path, settings, stride):
    fitted = functools.partial(fit, **settings)
    expect_plain_result(tmp_path, record_lightning, fitted, 1 if EVERY_SNAPSHOT else stride)


def test_lightning_with_two_loaders_of_no_length_runs_unrecorded(tmp_path, capsys):
    def data():
        return {"x": DataLoader(torch.rand(6, 4), 3), "labels": itertools.repeat(torch.rand(3))}

    expected = fit(data, max_steps=3)
    with record_lightning(tmp_path / "run"):
        assert fit(data, max_steps=3) == expected
    assert "needs a length of each training loader" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_ends_the_run_only_with_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(Module, "training_step", lambda it, x, _: it.net(**x)["loss"] + np.inf)
    expected = fit()
    with record_lightning(tmp_path / "a"):
        assert fit() == expected
    monkeypatch.setattr(Module, "training_step", lambda it, x, _: it.net(**x)["loss"] * np.nan)
    with record_lightning(tmp_path / "b"):
        fit()
    assert trainback.open(tmp_path / "a").failure is None
    assert trainback.open(tmp_path / "b").failure.kind == "nonfinite"


SCRIPT = """
    import os, signal, torch

    class Samples(torch.utils.data.Dataset):
        epoch = 0

        def __len__(self):
            return {size}

        def __getitem__(self, index):
            return {{"x": torch.rand(5 if (index, self.epoch) == (17, 2) else 4), "labels": 1.0}}

    class Net({base}):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(4, 1))

        def forward(self, x, labels):
            return {{"loss": (self.layers(x) - labels.float()).square().mean()}}

        def training_step(self, batch, _):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def begin(epoch):
        data.epoch = epoch
        print("weights", epoch, net.layers[1].weight.tolist())

    def after(step):
        if step == int(os.environ.get("DIE_AT", -1)):
            os.kill(os.getpid(), signal.SIGKILL)

    torch.manual_seed(0)
    net, data = Net(), Samples()
"""
TRAINER = (
    "\n    import transformers"
    + SCRIPT.format(base="torch.nn.Module", size=48)
    + """
    class Hooks(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            begin(state.global_step // 6)

        def on_step_end(self, args, state, control, **_):
            after(state.global_step)

    arguments = transformers.TrainingArguments(
        "output", per_device_train_batch_size=4, gradient_accumulation_steps=2,
        save_strategy="no", report_to=[], disable_tqdm=True,
    )
    transformers.Trainer(net, arguments, train_dataset=data, callbacks=[Hooks()]).train()
"""
)
LIGHTNING = (
    "\n    import pytorch_lightning as pl"
    + SCRIPT.format(base="pl.LightningModule", size=24)
    + """
    class Hooks(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            begin(trainer.current_epoch)

        def on_train_batch_end(self, trainer, *_):
            after(trainer.global_step)

    trainer = pl.Trainer(max_epochs=3, logger=False, enable_progress_bar=False, callbacks=[Hooks()])
    trainer.fit(net, torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=2))
"""
)


@pytest.mark.parametrize("text", [TRAINER, LIGHTNING], ids=["transformers", "lightning"])
def test_a_script_is_killed_resumes_and_replays_its_failure(tmp_path, monkeypatch, capsys, text):
    monkeypatch.chdir(tmp_path)
    words = script(tmp_path, text)
    with pytest.raises(RuntimeError, match=r"collate|stack") as caught:
        runpy.run_path(words[1], run_name="__main__")
    traceback.clear_frames(caught.tb)  # The collector would take seconds to end the workers.
    (weights,) = (it for it in capsys.readouterr().out.splitlines() if it.startswith("weights 2"))
    recorded = ["trainback", "record", "--out", "run", "--every", "4", "--", *words]
    killed = execute(recorded, {"DIE_AT": 11})
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL), killed.stderr
    assert "trainback: recording Trainer." in killed.stderr
    resumed = execute(recorded)
    assert "goes on from step" in resumed.stderr and weights in resumed.stdout, resumed.stderr
    failure = trainback.open("run").failure
    assert [it.index for it in failure.records] == [17]
    _, result = command("replay", "run", "--", *words)
    assert (result["reproduced"], result["failure"]["records"]) == ("identical", [{"index": 17}])
    assert result["verified_steps"] == 0
