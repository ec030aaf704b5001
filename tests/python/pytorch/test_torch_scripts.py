"""Each of these starts Python and PyTorch anew, several times."""

import shlex
import signal

import pytest
from support import (
    SLOW,
    command,
    example,
    execute,
    expect_same_weights_after_kills,
    script,
    succeed,
)

import trainback

SCRIPT = """
    import os, signal, sys, time
    import trainback
    trainback.seed(0)
    import torch
    from torch import nn

    setting = os.environ.get

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 200
        def __getitem__(self, index):
            if setting("FAULT") == "crash" and index == 123:
                os.abort()
            assert setting("FAULT") != "sample" or index != 123
            return torch.randn(300) + (setting("FAULT") == "changed" and index == 123)

    torch.set_num_threads(int(setting("THREADS", 2)))
    model = nn.Sequential(nn.Linear(300, 8), nn.Linear(8, 1))
    workers = int(setting("WORKERS", 0))
    loader = torch.utils.data.DataLoader(Rows(), 4, shuffle=True, num_workers=workers)
    run = trainback.Run(sys.argv[1], every=11)
    run.track(model=model)
    for x in run.steps(loader):
        if setting("FAULT") == "sigterm" and run.step == 21:
            os.killpg(0, signal.SIGTERM)
            time.sleep(0.3)
        loss = model(x).square().mean() + torch.randn(100_000).sum()
        model.zero_grad()
        loss.backward()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad
        run.log(loss=loss)
"""


@pytest.fixture
def train(tmp_path):
    return [*script(tmp_path, SCRIPT), tmp_path / "run"]


OVERFLOW_SCRIPT = """
    import sys
    import torch, trainback
    from torch import nn

    trainback.seed(0)
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    model.register_buffer("mask", torch.tensor(-torch.inf))
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu")
    run = trainback.Run(sys.argv[1], every=25)
    run.track(model=model, optimizer=optimizer, scaler=scaler)
    for step in run.steps(range(100)):
        loss = model(torch.randn(8, 2) * (1e20 if step == 60 else 1)).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss * (1e38 if step == 24 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        run.log(loss=loss)
    assert scaler.get_scale() < 2**16
"""


def test_statistics_that_overflow_are_named_and_a_scalers_skipped_step_is_not(tmp_path):
    done = execute([*script(tmp_path, OVERFLOW_SCRIPT), tmp_path / "run"])
    found, hint = (it for it in done.stderr.splitlines() if it.startswith("trainback: "))
    assert done.returncode == 0
    assert "model/0.running_var was finite at step 50, and is not at step 75" in found
    code, result = command(*shlex.split(hint.partition(": trainback ")[2]))
    assert (code, result["step"]) == (0, 61)


def test_replay_takes_other_workers_and_threads_and_names_a_sample_that_changed(train):
    succeed(train, {"WORKERS": 2})
    changes = {"THREADS": 1, "FAULT": "changed"}
    code, result = command("replay", train[-1], "--from", 0, "--", *train, variables=changes)
    assert (code, result["divergence"]["records"]) == (3, [{"index": 123}])
    assert result["verified_steps"] == result["step"] > 0


def test_a_crash_in_the_dataset_is_recorded_with_the_batch(train):
    execute(train, {"FAULT": "crash"})
    failure = trainback.open(train[-1]).failure
    assert failure.kind == "signal"
    assert 123 in [it.index for it in failure.records]


def test_pdb_opens_in_a_dataset_that_raised_in_a_worker(train):
    fault = {"FAULT": "sample", "WORKERS": 2}
    execute(train, fault)
    done = execute(
        ["trainback", "replay", train[-1], "--pdb", "--", *train], fault, input="p -index\nq\n"
    )
    assert "-123" in done.stdout
    assert "identical" in done.stdout


def test_sigterm_to_the_whole_process_group_still_finishes_the_step(train):
    done = execute(train, {"FAULT": "sigterm", "WORKERS": 2}, start_new_session=True)
    assert done.returncode == 128 + signal.SIGTERM, done.stderr
    assert trainback.open(train[-1]).snapshots[-1] == 22


@SLOW
def test_the_cnn_example_ends_the_same_after_kills(tmp_path):
    expect_same_weights_after_kills(
        tmp_path, lambda run: example("pytorch_cnn.py", run, "--every", 7), kills=3
    )


def test_the_cnn_example_replays_a_misshapen_sample(tmp_path):
    train = example("pytorch_cnn.py", tmp_path, "--bad-sample", 1234)
    raised = execute(train).stderr.strip().splitlines()[-1]
    code, result = command("replay", tmp_path, "--", *train)
    assert (code, result["reproduced"]) == (1, "identical")
    assert result["failure"]["records"] == [{"index": 1234}]
    assert result["failure"]["message"].startswith(raised)
    assert (result["failure"]["expected"], result["failure"]["actual"]) == (
        "float32[1, 28, 28]",
        "float32[1, 27, 28]",
    )
