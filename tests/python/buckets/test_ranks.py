"""Runs of several processes in a bucket."""

import pytest
from machines import contents
from servers import wait_until
from support import command
from warm import Warm, warm_python

import trainback

SCRIPT = """
    import os
    import torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from torch.utils.data import DataLoader, DistributedSampler
    import trainback

    dist.init_process_group("gloo")

    class Rows:
        def __len__(self):
            return 27
        def __getitem__(self, index):
            if index == 23 and os.environ.get("BAD"):  # Rank 2's, in step 7.
                raise ValueError("a bad sample")
            return torch.arange(500.0).add(index).sin()

    torch.manual_seed(0)
    frozen = torch.nn.Linear(500, 500).requires_grad_(False)  # So that snapshots have bases.
    model = fully_shard(torch.nn.Sequential(frozen, torch.nn.Linear(500, 4)))
    optimizer = torch.optim.Adam(model[1].parameters())
    run = trainback.Run(os.environ["RUN"], every=2, keep=2)
    run.track(model=model, optimizer=optimizer)
    for x in run.steps(DataLoader(Rows(), sampler=DistributedSampler(Rows(), shuffle=False))):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
"""


@pytest.fixture
def job(tmp_path):
    modules = "torch._dynamo", "torch.distributed.fsdp", "trainback._adapters.torch.adapter"
    with warm_python(tmp_path, *modules) as python:
        yield Warm(python, tmp_path, SCRIPT)


def test_a_sharded_run_fails_replays_and_resumes_in_a_bucket(tmp_path, seaweed, relay, url, job):
    def train(run, home, **variables):
        (tmp_path / home).mkdir()
        return job.execute(*job.words, RUN=run, RANKS=3, HOME=tmp_path / home, **variables)

    assert train(tmp_path / "unbroken", "first").returncode == 0
    assert train(url, "second", BAD=1).returncode == 1
    failure = wait_until(lambda: trainback.open(url).failure)
    assert (failure.step, failure.records[0].index) == (7, 23)
    assert failure.message.startswith("rank 2: ")
    assert job.command("replay", url, RUN=url, RANKS=3, BAD=1)["reproduced"] == "identical"

    assert train(url, "third").returncode == 0 and "goes on from step 6" in job.err
    assert contents(url) == contents(tmp_path / "unbroken") and command("verify", url)[0] == 0
    assert trainback.open(url).tensors()["model/0.weight"].shape == (500, 500)
    names = [it.rpartition("/")[2] for it in seaweed.client.ls(f"{url}/snapshots")]
    assert sorted(names) == sorted(it.name for it in (tmp_path / "unbroken/snapshots").iterdir())
    assert not [it for it in seaweed.client.find(url) if "/run/ranks/" in it]

    ends = [f"{url[5:]}/snapshots/000000000009.tbs{it}" for it in (".0", ".1", ".2", "")]
    assert max(map(relay.puts.index, ends[:3])) < relay.puts.index(ends[3])
