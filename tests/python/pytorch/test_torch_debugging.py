"""explain, bundle --minimize, fork and --watch on a PyTorch script."""

import pytest
from support import NO_UNPICKLING, command, execute, script, succeed

SCRIPT = """
    import os, sys
    import torch
    import trainback

    trainback.seed(0)
    fault = os.environ["FAULT"]

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            assert not os.environ.get("NO_DATA") and (fault, index) != ("unreadable", 37)
            x = torch.full((4,), 1e15 if (fault, index) == ("huge", 37) else index / 64)
            return x, torch.tensor([index / 32])

    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    exec(os.environ.get("FIRST", ""))
    run = trainback.Run(sys.argv[1], every=100)
    run.track(model=model, optimizer=optimizer)
    for x, y in run.steps(torch.utils.data.DataLoader(Data(), 8), epochs=2):
        if fault == "label" and 37 / 32 in y:
            raise ValueError("a label is out of range")
        loss = torch.nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(loss=loss)
"""


@pytest.fixture
def train(tmp_path):
    return [*script(tmp_path, SCRIPT), tmp_path / "run"]


def test_a_minimized_bundle_holds_the_sample_and_reads_none(tmp_path, train):
    fault, bundle = {"FAULT": "label", "FIRST": NO_UNPICKLING}, tmp_path / "failure.tbk"
    execute(train, fault)
    making = ["bundle", train[-1], "-o", bundle, "--minimize", "--", *train]
    assert command(*making, variables=fault)[1]["bundle"]["records"] == [{"index": 37}]
    code, result = command("replay", bundle, "--", *train, variables=fault | {"NO_DATA": 1})
    assert (code, result["reproduced"]) == (1, "identical")
    assert result["failure"]["records"] == [{"index": 37}]


def test_a_huge_sample_is_blamed_for_the_overflow_a_step_later(train):
    fault = {"FAULT": "huge"}
    execute(train, fault)
    _, result = command("explain", train[-1], "--", *train, variables=fault)
    assert (result["step"], result["onset"]) == (5, 4)
    assert result["failure"]["records"] == [{"index": 37}]
    assert result["explanation"]["operation"] == "addmm at train.py:26 in model.1 (Linear)"
    assert [it["shape"] for it in result["explanation"]["inputs"]] == [[8, 8], [8, 1], [1]]


def test_a_fork_gets_past_a_sample_that_cannot_be_read_and_can_be_watched(tmp_path, train):
    fault, fork = {"FAULT": "unreadable"}, tmp_path / "fork"
    execute(train, fault)
    command("fork", train[-1], "--at", 0, "--out", fork, "--skip-record", 37)
    succeed([*train[:-1], fork], fault)
    watch = ["--watch", "*/model/0*", "--watch", "gradient_norm"]
    _, result = command("replay", fork, *watch, "--", *train, variables=fault)
    assert (result["reproduced"], result["step"]) == ("identical", 14)
    assert result["watched"][0]["gradient_norm"] > 0
    shapes = {it["path"]: it["shape"] for it in result["watched"][0]["tensors"]}
    assert shapes["activation/model/0"] == shapes["gradient/model/0"] == [8, 8]
    assert shapes["gradient/model/0.weight"] == [8, 4]
