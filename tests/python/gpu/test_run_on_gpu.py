"""PyTorch on a real GPU. build/gpu-check runs these; see docs/gpu.md."""

import pytest
import torch
from support import expect_exact_resumes
from torch import nn
from torch_support import weights_of

import trainback

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="needs a GPU")
DEVICE = "cuda"


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(64, 64, 2, dropout=0.5)

    def forward(self, x):
        return self.layers(x)[0]


MODELS = {
    "mlp": lambda: nn.Sequential(nn.Linear(64, 512), nn.Dropout(), nn.Linear(512, 64)),
    "attention": lambda: nn.TransformerEncoderLayer(64, 2, 128, batch_first=True),
    "rnn dropout": Recurrent,
}


def made(kind="mlp", count=6):
    trainback.seed(0)
    model = MODELS[kind]().to(DEVICE)
    return (
        model,
        torch.optim.Adam(model.parameters()),
        list(torch.randn(count, 2, 512, 64).to(DEVICE)),
    )


def take_step(model, optimizer, x):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def train(run, model, optimizer, data, forward=None):
    run.track(model=model, optimizer=optimizer)
    for x in run.steps(data):
        run.log(loss=take_step(forward or model, optimizer, x))
    return weights_of(model)


@pytest.mark.parametrize("kind", MODELS)
def test_a_run_has_the_plain_bits_and_resumes_exactly(tmp_path, kind):
    model, optimizer, data = made(kind)
    for x in data:
        take_step(model, optimizer, x)
    assert expect_exact_resumes(tmp_path, lambda run: train(run, *made(kind))) == weights_of(model)


def test_a_compiled_model_resumes_exactly(tmp_path):
    def compiled(run):
        torch.compiler.reset()
        model, optimizer, data = made("attention")
        return train(run, model, optimizer, data, torch.compile(model))

    expect_exact_resumes(tmp_path, compiled, steps=[3])


def test_no_recorded_step_syncs(tmp_path):
    model, optimizer, data = made(count=24)
    with trainback.Run(tmp_path, every=100) as run:
        run.track(model=model, optimizer=optimizer)
        try:
            for x in run.steps(data):
                torch.cuda.set_sync_debug_mode("error" if 0 < run.step < 23 else "default")
                run.log(loss=take_step(model, optimizer, x))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(it.loss > 0 for it in trainback.open(tmp_path).journal())


def test_the_hash_of_the_weights_and_a_snapshot_are_the_cpus(tmp_path):
    def record(device):
        trainback.seed(0)
        model = nn.Linear(4000, 5000).to(device)  # It fills both stages of a copy, and more.
        with trainback.Run(tmp_path / device) as run:
            run.track(model=model)
            for _ in run.steps(range(4)):
                model.weight.data.neg_()
        saved = trainback.open(tmp_path / device)
        return [it.update for it in saved.journal()], saved.tensors()["model/weight"].tobytes()

    assert record(DEVICE) == record("cpu")


def test_a_nan_is_the_failure_of_its_own_step(tmp_path):
    model, optimizer, data = made()
    data[3][1, 0, 0] = torch.nan
    with pytest.raises(trainback.NonFiniteError):
        train(trainback.Run(tmp_path), model, optimizer, data)
    assert trainback.open(tmp_path).failure.step == 3


def test_a_restore_takes_no_more_of_the_gpus_memory(tmp_path):
    with trainback.Run(tmp_path, every=3) as run:
        train(run, *made())
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run.restore(3)
    assert torch.cuda.max_memory_allocated() == before
