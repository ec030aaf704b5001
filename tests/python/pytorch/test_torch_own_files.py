"""PyTorch and safetensors write from native code, and a loader's workers share memory."""

import json

import pytest
from own_files import user_for
from support import script

SCRIPT = """
    import os, shutil
    import numpy as np
    import safetensors.torch
    import torch
    import trainback

    trainback.seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = torch.utils.data.DataLoader(torch.randn(12, 2), batch_size=2, num_workers=1)
    run = trainback.Run("run", every=2)
    run.track(model=model, optimizer=optimizer)
    log = open("train.log", "w")
    os.makedirs("last", exist_ok=True)
    for batch in run.steps(loader):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        run.log(loss=loss)
        print(run.step, file=log, flush=True)

        shutil.rmtree("previous", ignore_errors=True)
        os.rename("last", "previous")
        os.mkdir("last")
        for folder in ".", "last":
            torch.save(model.state_dict(), f"{folder}/model.pt")
            safetensors.torch.save_file(model.state_dict(), f"{folder}/model.safetensors")
            np.save(f"{folder}/weight.npy", model.weight.detach())
            for weight in (
                torch.load(f"{folder}/model.pt")["weight"],
                safetensors.torch.load_file(f"{folder}/model.safetensors")["weight"],
                torch.from_numpy(np.load(f"{folder}/weight.npy")),
            ):
                assert torch.equal(weight, model.weight)
"""


@pytest.fixture(params=["root-overlay", "plain-ptrace"])
def user(request):
    yield from user_for(request.param)


def test_a_replay_reads_back_its_checkpoints_and_leaves_the_real_ones(user):
    train = script(user.top, SCRIPT)
    user.succeed(train)
    before = user.files()
    words = ["trainback", "replay", "run", "--from", 2, "--to", 5, "--json", "--", *train]
    assert json.loads(user.succeed(words))["verified_steps"] == 3
    assert user.files() == before
