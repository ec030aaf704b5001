"""The Trainer, Accelerate and Lightning on two ranks, with a Run and under `record`."""

import sys
import textwrap
from itertools import product

import pytest
from support import SLOW
from sweeps import cases
from warm import Warm, warm_python

import trainback

COMMON = """
import hashlib, os
import torch, torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, Dataset, IterableDataset

setting = os.environ.get
ticks = [0]

class Rows(Dataset):
    def __len__(self):
        return 23
    def __getitem__(self, index):
        label = 9 if str(index) == setting("BAD") else index % 3
        return {"x": torch.arange(5.0).add(index).sin() + torch.rand(()), "labels": label}

class Stream(IterableDataset):
    def __iter__(self):
        return (Rows()[it] for it in range(23))

def layers():
    return nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Dropout(0.2), nn.Linear(7, 3))

def step(layers, batch):
    os.environ["TICKS"] = str(int(setting("TICKS", 0)) + 1)
    if f"{dist.get_rank()} {setting('TICKS')}" == setting("KILL_AT"):
        os.kill(os.getpid(), int(setting("SIGNAL", 9)))
    scores = layers(batch["x"])
    if setting("NAN") and dist.get_rank() == 1 and int(setting("TICKS")) > 2:
        scores = scores + torch.log(-1 - scores.abs())
    return nn.functional.cross_entropy(scores, batch["labels"])

def show(model, *more):
    whole = [getattr(it, "full_tensor", lambda: it)() for it in model.state_dict().values()]
    bits = b"".join(it.numpy().tobytes() for it in whole)
    with open(f"result{dist.get_rank()}", "w") as file:
        print(hashlib.md5(bits).hexdigest(), *more, file=file)
    dist.barrier()

def let_accelerate_shard():
    # It takes its FSDP path only on GPUs, though that path works on any device.
    from accelerate.state import AcceleratorState, DistributedType, PartialState
    plain = AcceleratorState.__init__
    def init(self, *args, fsdp_plugin=None, **kwargs):
        plain(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState().distributed_type = DistributedType.FSDP
    AcceleratorState.__init__ = init

def new_run():
    import trainback
    return trainback.Run(setting("RUN"), every=3)
"""
TRAINER = """
    import transformers

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers()
        def forward(self, x, labels):
            return {"loss": step(self.layers, {"x": x, "labels": labels})}

    transformers.set_seed(1)
    options = {}
    if setting("KIND") == "sharded":
        let_accelerate_shard()
        config = {"version": 2, "transformer_layer_cls_to_wrap": "Linear"}
        options = {"fsdp": True, "fsdp_config": config}
    arguments = transformers.TrainingArguments(
        "out", use_cpu=True, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        max_steps=10, learning_rate=0.05, logging_steps=4, save_strategy="no", report_to=[],
        disable_tqdm=True, dataloader_pin_memory=False,
        dataloader_drop_last=setting("KIND") == "stream", **options,
    )
    model = Model()
    data = Stream() if setting("KIND") == "stream" else Rows()
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    torch.manual_seed(dist.get_rank())
    if setting("RUN"):
        import trainback.huggingface
        result = trainback.huggingface.train(new_run(), trainer)
    else:
        result = trainer.train()
    show(model, result.training_loss, [it.get("loss") for it in trainer.state.log_history])
"""
ACCELERATE = """
    import accelerate

    plugin = None
    if setting("KIND") == "sharded":
        let_accelerate_shard()
        plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
    accelerator = accelerate.Accelerator(
        cpu=True, gradient_accumulation_steps=2, fsdp_plugin=plugin
    )
    accelerate.utils.set_seed(1, device_specific=True)
    model = layers()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    is_stream = setting("KIND") == "stream"
    loader = DataLoader(Stream(), 2, drop_last=True) if is_stream else DataLoader(Rows(), 2, True)
    model, optimizer, schedule, loader = accelerator.prepare(model, optimizer, schedule, loader)
    if run := setting("RUN") and new_run():
        run.track(model=model, optimizer=optimizer, schedule=schedule)
    for epoch in run.epochs(3) if run else range(3):
        for batch in run.steps(loader) if run else loader:
            with accelerator.accumulate(model):
                accelerator.backward(step(model, batch))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
    show(model, schedule.get_last_lr())
"""
LIGHTNING = """
    import lightning.pytorch as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = layers()
        def configure_model(self):
            if setting("KIND") == "sharded":
                fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])
        def on_fit_start(self):
            torch.manual_seed(self.global_rank)
        def training_step(self, batch):
            self.log("loss", loss := step(self.layers, batch), on_epoch=True, sync_dist=True)
            return loss
        def validation_step(self, batch):
            self.log("score", self.layers(batch["x"]).mean(), sync_dist=True)
        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.05)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]
        def on_train_end(self):
            show(self, {name: it.item() for name, it in self.trainer.callback_metrics.items()})

    if __name__ == "__main__":
        pl.seed_everything(1)
        devices, callbacks = int(setting("RANKS", 2)), []
        strategy = setting("STRATEGY", "ddp")
        if setting("KIND") == "sharded":
            strategy = pl.strategies.ModelParallelStrategy(devices, 1)
        if setting("RUN"):
            import trainback.lightning
            callbacks = [trainback.lightning.Recorder(run := new_run())]
            if strategy != "ddp_spawn":
                run.track(noise=torch.Generator())  # Before there is a process group.
        pl.Trainer(
            accelerator="cpu", devices=devices, strategy=strategy, max_epochs=3, logger=False,
            accumulate_grad_batches=2, enable_checkpointing=False, enable_progress_bar=False,
            enable_model_summary=False, callbacks=callbacks,
        ).fit(Model(), DataLoader(Rows(), 2, shuffle=True), DataLoader(Rows(), 12))
"""
SCRIPTS = {"trainer": TRAINER, "accelerate": ACCELERATE, "lightning": LIGHTNING}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    modules = "torch._dynamo", "transformers.trainer", "lightning.pytorch"
    with warm_python(tmp_path_factory.mktemp("warm"), *modules) as warm:
        yield warm


def job_in(folder, python, name):
    folder.mkdir()
    return Warm(python, folder, COMMON + textwrap.dedent(SCRIPTS[name]))


def results_of(job, done):
    assert done.returncode == 0
    return [(job.folder / f"result{rank}").read_text() for rank in range(2)]


def expect_exact(folder, python, name, under_record, **variables):
    """Under `record` it ends as the plain script does, and with a Run as the unbroken one."""
    whole, killed = job_in(folder / "whole", python, name), job_in(folder / "killed", python, name)
    start = whole.execute(*whole.words, **variables) if under_record else None
    expected = results_of(whole, start or whole.train(False, **variables))
    tick = 14 if name == "trainer" else 11
    assert killed.train(under_record, KILL_AT=f"1 {tick}", **variables).returncode != 0
    assert results_of(killed, killed.train(under_record, **variables)) == expected
    assert "goes on from step" in killed.err and "will stop" not in killed.err
    run = trainback.open(killed.folder / "run")
    assert run.failure is None and run.environment["processes"] == "2"
    return killed, run


@pytest.mark.parametrize(
    "name, kind, under_record",
    cases(
        [
            *product(SCRIPTS, ("plain", "sharded"), (False, True)),
            *product(("trainer", "accelerate"), ["stream"], (False, True)),
        ],
        ("trainer", "plain", False),
        ("trainer", "sharded", True),
        ("accelerate", "sharded", False),
        ("accelerate", "stream", True),
        ("lightning", "sharded", True),
    ),
)
def test_a_killed_rank_changes_no_bit(python, tmp_path, name, kind, under_record):
    _, run = expect_exact(tmp_path, python, name, under_record, RANKS=2, KIND=kind)
    weight = "model/0.weight" if name == "accelerate" else "model/layers.0.weight"
    assert run.tensors()[weight].shape == (7, 5)
    assert any((tmp_path / "killed/run/snapshots").glob("*.tbs.1")) == (kind == "sharded")


@pytest.mark.parametrize(
    "name, kind, under_record",
    cases(
        product(("trainer", "lightning"), ("plain", "sharded"), (False, True)),
        ("lightning", "plain", False),
    ),
)
def test_a_bad_label_replays_in_one_process(python, tmp_path, name, kind, under_record):
    job = job_in(tmp_path / "job", python, name)
    job.words[:0] = "env", f"KIND={kind}"
    bad = {"BAD": 5}
    job.train(under_record, RANKS=2, **bad)
    failure = trainback.open(job.folder / "run").failure
    assert 5 in [it.index for it in failure.records] and failure.step > 0
    job.command("bundle", "run", "-o", "failure.tbk", RANKS=2, **bad)
    least = job.command("bundle", "failure.tbk", "-o", "least.tbk", "--minimize")
    indices = [it["index"] for it in least["bundle"]["records"]]
    assert 5 in indices and len(indices) == 2  # Batch norm raises another error for one row.
    again = job.command("replay", "least.tbk")
    assert (again["reproduced"], again["failure"]["message"]) == ("identical", failure.message)


@pytest.mark.parametrize(
    "name, under_record", [pytest.param("trainer", True, marks=SLOW), ("lightning", False)]
)
def test_the_operator_behind_a_nan_is_named(python, tmp_path, name, under_record):
    job, variables = job_in(tmp_path / "job", python, name), {"RANKS": 2, "NAN": 1}
    job.train(under_record, **variables)
    line = COMMON[: COMMON.index("torch.log(")].count("\n") + 1
    where = job.command("replay", "run", "--from", 0, **variables)["failure"]["where"]
    assert where.startswith(f"log at train.py:{line}")


@pytest.mark.parametrize(
    "strategy, under_record", cases(product(("ddp", "ddp_spawn"), (False, True)))
)
def test_lightning_starts_its_own_ranks(python, tmp_path, strategy, under_record):
    first = python if strategy == "ddp" else sys.executable
    expect_exact(tmp_path, first, "lightning", under_record, STRATEGY=strategy)
