import lightning
import pytest
import torch
import torchmetrics
from support import SLOW, command, example, expect_exact_resumes, expect_same_weights_after_kills
from surface import expect_surface
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torch_support import weights_of

import trainback

pytestmark = pytest.mark.filterwarnings("ignore")


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)
        )
        self.mean = torchmetrics.MeanMetric()
        self.ends = []

    def training_step(self, batch, number):
        loss = self.layers(batch).square().mean() * (1 + number)
        self.mean(loss)
        self.log_dict({"train": loss, "mean": self.mean}, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val", self.layers(batch).sum() + torch.rand(()) + 9 * self.current_epoch)

    def on_train_epoch_end(self):
        self.ends.append(
            {name: it.item() for name, it in sorted(self.trainer.callback_metrics.items())}
        )

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.randn(3) for _ in range(6))


def fitting(make_loader, *more_callbacks, **settings):
    def train(run):
        trainback.seed(2)
        model = Regressor()
        run.track(ends=model.ends)
        stopping = lightning.pytorch.callbacks.EarlyStopping("val", patience=2)
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        callbacks = [trainback.lightning.Recorder(run), stopping, *more_callbacks]
        trainer = lightning.Trainer(callbacks=callbacks, accelerator="cpu", **quiet | settings)
        trainer.fit(model, make_loader(), DataLoader(torch.ones(2, 3), 2))
        return weights_of(model), model.ends, trainer.global_step, trainer.current_epoch

    return train


def test_the_surface():
    expect_surface(trainback.lightning, ["Recorder(run)"])


def shuffled():
    return DataLoader(torch.randn(10, 3), 2, shuffle=True)


@pytest.mark.parametrize(
    ("make_loader", "settings", "updates"),
    [
        (shuffled, {"max_epochs": 9, "accumulate_grad_batches": 2}, 9),
        (shuffled, {"max_steps": 5, "limit_train_batches": 3, "val_check_interval": 2}, 5),
        (shuffled, {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}, 10),
        (lambda: DataLoader(Stream(), 2), {"max_epochs": 2}, 6),
    ],
)
def test_resumes_from_every_step(tmp_path, make_loader, settings, updates):
    assert expect_exact_resumes(tmp_path, fitting(make_loader, **settings))[2] == updates


def test_worse_scores_after_a_resume_leave_the_best_checkpoint_alone(tmp_path):
    def train(run):
        best = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / "best", "best", "val")
        result = fitting(shuffled, best, max_epochs=9, enable_checkpointing=True)(run)
        return result, {it.name: it.stat().st_mtime_ns for it in (tmp_path / "best").iterdir()}

    assert list(expect_exact_resumes(tmp_path, train, [7, 10])[1]) == ["best.ckpt"]


def test_a_finished_fit_can_be_given_more_epochs(tmp_path):
    fitting(shuffled, max_epochs=1)(trainback.Run(tmp_path / "a"))
    longer = fitting(shuffled, max_epochs=2)
    assert longer(trainback.Run(tmp_path / "a")) == longer(trainback.Run(tmp_path / "b"))


@SLOW
def test_the_example_ends_the_same_after_kills_and_replays(tmp_path):
    expect_same_weights_after_kills(
        tmp_path, lambda run: example("lightning_mlp.py", run, "--every", 9)
    )
    run = tmp_path / "killed"
    code, result = command("replay", run, "--from", 100, "--", *example("lightning_mlp.py", run))
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", 215)
