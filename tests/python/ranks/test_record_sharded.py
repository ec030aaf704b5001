"""An unchanged script with FSDP2 under `record`: restarted on as many ranks, or on others."""

import shutil

import pytest
from sweeps import cases
from warm import Warm

import trainback

SCRIPT = """
    import hashlib, os, time
    import torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import fully_shard
    from torch.utils.data import DataLoader, DistributedSampler

    setting = os.environ.get
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = fully_shard(nn.Sequential(nn.Linear(5, 7), nn.Dropout(0.2), nn.Linear(7, 1)))
    torch.manual_seed(rank)
    optimizer = torch.optim.Adam(model.parameters())
    average = [it.detach().clone() for it in model.parameters()]
    rows = [(it, torch.arange(5.0).mul(it).sin()) for it in range(42)]
    sampler = DistributedSampler(rows)
    loader = DataLoader(
        rows, 3 if size == 1 else 2, sampler=sampler, num_workers=int(setting("WORKERS", 0))
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for number, (indices, x) in enumerate([*loader] if setting("LISTED") else loader):
            if (rank, f"{epoch} {number}") == (size - 1, setting("KILL_AT")):
                while not os.path.exists(f"run/snapshots/{number // 3 * 3:012}.tbs"):
                    time.sleep(0.01)
                os.kill(os.getpid(), 9)
            loss = model(x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for kept, weight in zip(average, model.parameters()):
                kept.lerp_(weight.detach(), 0.25)
            os.write(1, " ".join(map(str, [epoch, number, *indices.tolist(), "\\n"])).encode())
    bits = b"".join(it.full_tensor().numpy().tobytes() for it in average)
    os.write(1, f"weights {hashlib.md5(bits).hexdigest()}\\n".encode())
"""


def weights_of(done):
    assert done.returncode == 0
    return done.stdout.splitlines()[-1]


def samples_of(done, before=None):
    """Those of the first epoch, up to a step."""
    lines = [[*map(int, it.split())] for it in done.stdout.splitlines() if it[:2] == b"0 "]
    return [index for _, step, *batch in lines if not before or step < before for index in batch]


def killed_at(job, step, **variables):
    """Returns what it has printed, and the step that a restart is to go on from."""
    done = job.train(True, KILL_AT=f"0 {step}", **variables)
    assert done.returncode == 1
    return done, trainback.open(job.folder / "run").snapshots[-1]


def test_a_killed_rank_of_three_ends_on_the_plain_scripts_bits(python, tmp_path):
    job = Warm(python, tmp_path, SCRIPT)
    expected = weights_of(job.execute(*job.words, RANKS=3))
    killed_at(job, 5, RANKS=3)
    assert weights_of(job.train(True, RANKS=3)) == expected
    assert trainback.open(tmp_path / "run").tensors()["model/0.weight"].shape == (7, 5)


@pytest.mark.parametrize(("before", "after", "workers"), cases([(3, 2, 0), (2, 3, 2)], (3, 2, 0)))
def test_other_ranks_share_the_rest_of_the_epoch(python, tmp_path, before, after, workers):
    job = Warm(python, tmp_path, SCRIPT)
    first, step = killed_at(job, 5, RANKS=before, WORKERS=workers)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    rest = job.train(True, RANKS=after, WORKERS=workers)
    assert f"was {before} and is now {after}: no sample is repeated or lost" in job.err
    assert sorted(samples_of(first, step) + samples_of(rest)) == list(range(42))

    # The new share is itself a place to go on from.
    shutil.rmtree(tmp_path / "run")
    shutil.move(tmp_path / "copy", tmp_path / "run")
    assert killed_at(job, 7, RANKS=after, WORKERS=workers)[1] > step
    assert weights_of(job.train(True, RANKS=after, WORKERS=workers)) == weights_of(rest)


def test_other_ranks_stop_if_the_script_shares_the_data_itself(python, tmp_path):
    job = Warm(python, tmp_path, SCRIPT)
    killed_at(job, 5, RANKS=2, LISTED=1)
    assert job.train(True, RANKS=1, LISTED=1).returncode == 1
    assert "so samples may be repeated or lost" in job.err
    assert job.train(True, RANKS=1, LISTED=1, TRAINBACK_ON_CHANGE="accept").returncode == 0
    assert "no sample is repeated" not in job.err
