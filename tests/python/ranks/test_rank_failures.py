"""A failure on one of three ranks: recorded by that rank, bundled, and replayed in one process."""

import shutil
from itertools import product

import pytest
from sweeps import cases
from warm import Warm

import trainback

# Sample 41 is rank 2's in step 4 of each epoch, which has 5. It turns bad in step 9.
SCRIPT = """
    import ctypes, os, sys, time
    import torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import fully_shard
    from torch.utils.data import DataLoader, DistributedSampler
    import forked_ranks

    setting = os.environ.get
    dist.init_process_group("gloo")
    rank = int(os.environ["RANK"])

    class Rows:
        def __len__(self):
            return 45
        def __getitem__(self, index):
            if setting("NO_DATA"):
                raise FileNotFoundError("the data stays on the cluster")
            row, label = torch.arange(6.0).add(index).sin() + torch.rand(()), index % 4
            if index == 41 and sampler.epoch == 1:
                if setting("KILL") and not setting("SHARDED"):
                    forked_ranks.kill_others()
                return eval(setting("FAULT", "row, label"))
            return row, label

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 7), nn.Dropout(0.2), nn.Linear(7, 4))
    if setting("SHARDED"):
        fully_shard(model)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(rank)
    optimizer = torch.optim.Adam(model.parameters())
    sampler = DistributedSampler(Rows(), shuffle=False)
    batches = loader = DataLoader(Rows(), 3, sampler=sampler)
    run, epochs = None, range(3)
    if setting("RUN"):
        import trainback
        run = trainback.Run(setting("RUN"), every=3)
        run.track(model=model, optimizer=optimizer)
        epochs = run.epochs(3)
    for epoch in epochs:
        sampler.set_epoch(epoch)
        for x, y in run.steps(loader) if run else loader:
            if 77 in y:
                ctypes.string_at(1)
            scores = model(x)  # Under FSDP2, that takes the other ranks.
            if 9 in y and setting("KILL") and setting("SHARDED"):
                forked_ranks.kill_others()
            loss = nn.functional.cross_entropy(scores, y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if run:
                run.log(loss=loss)
            os.write(1, f"trained {rank} {epoch} {len(x)}\\n".encode())
    dist.barrier()
"""
BAD_LABEL, NAN, MISSHAPEN, CRASH = "row, 9", "row / 0, label", "row[:5], label", "row, 77"
WAYS = (False,), (True,)


def indices_of(failure):
    return [it["index"] for it in failure["records"]]


def failed(python, folder, under_record, **variables):
    job = Warm(python, folder, SCRIPT)
    assert job.train(under_record, RANKS=3, KILL=1, **variables).returncode == 1
    failure = trainback.open(folder / "run").failure
    assert (failure.step, failure.message[:8]) == (9, "rank 2: ")
    assert not (folder / "run" / "failure.info").exists()  # Rank 0 did not live to write it.
    return job, failure


@pytest.mark.parametrize(
    "under_record, sharded", cases(product((False, True), ("", "1")), (False, ""), (True, "1"))
)
def test_a_bad_label_is_minimized_on_the_cluster_and_replayed_alone(
    python, tmp_path, under_record, sharded
):
    same = {"FAULT": BAD_LABEL, "SHARDED": sharded}
    job, failure = failed(python, tmp_path, under_record, **same)
    assert [it.index for it in failure.records] == [38, 41, 44]
    assert trainback.Run(tmp_path / "run").batch(9)[1].tolist() == [2, 9, 0]

    whole = job.command("bundle", "run", "-o", "whole.tbk", RANKS=3, GRACE=0, **same)
    assert (whole["bundle"]["from"], whole["bundle"]["count"]) == (9, 9)
    shutil.rmtree(tmp_path / "run")
    for ranks in ({"RANKS": 3}, {}):
        again = job.command("replay", "whole.tbk", NO_DATA=1, SHARDED=sharded, **ranks)
        assert (again["reproduced"], indices_of(again["failure"])) == ("identical", [38, 41, 44])
        assert again["failure"]["message"].startswith("rank 2: IndexError")

    ranks = {} if sharded else {"RANKS": 3}
    least = job.command("bundle", "whole.tbk", "-o", "least.tbk", "--minimize", **ranks, **same)
    assert (least["bundle"]["count"], indices_of(least["bundle"])) == (1, [41])
    again = job.command("replay", "least.tbk", NO_DATA=1, SHARDED=sharded)
    assert (again["reproduced"], indices_of(again["failure"])) == ("identical", [41])


@pytest.mark.parametrize("under_record", cases(WAYS, (False,)))
def test_a_sample_that_cannot_be_collated_is_named_replayed_and_skipped(
    python, tmp_path, under_record
):
    job, failure = failed(python, tmp_path, under_record, FAULT=MISSHAPEN)
    assert [it.index for it in failure.records] == [41]
    job.command("bundle", "run", "-o", "failure.tbk", RANKS=3, FAULT=MISSHAPEN)
    again = job.command("replay", "failure.tbk", FAULT=MISSHAPEN)
    assert (again["reproduced"], indices_of(again["failure"])) == ("identical", [41])
    assert job.command("replay", "failure.tbk")["reproduced"] == "no"

    # Rank 2 loses its batch with the sample in epoch 1, so all do. Later it loses only the row.
    job.command("fork", "run", "--at", 6, "--out", "fork", "--skip-record", 41)
    done = job.execute("trainback", "resume", "fork", "--", *job.words, RANKS=3, FAULT=MISSHAPEN)
    assert done.returncode == 0
    steps = [it.split()[1:] for it in done.stdout.decode().splitlines() if "trained" in it]
    rows = {rank: "".join(it[2] for it in steps if it[0] == rank) for rank in "012"}
    assert rows == {"0": "33333333", "1": "33333333", "2": "33333332"}
    again = job.command("replay", "fork", "--from", 6, RANKS=3, FAULT=MISSHAPEN)
    assert (again["reproduced"], again["step"]) == ("identical", 14)


def test_a_crash_is_recorded_by_its_rank_and_outlives_a_restart(python, tmp_path):
    job, failure = failed(python, tmp_path, False, FAULT=CRASH)
    assert (failure.kind, failure.message) == ("signal", "rank 2: it died of SIGSEGV")
    assert [it.index for it in failure.records] == [38, 41, 44]
    job.command("bundle", "run", "-o", "crash.tbk", RANKS=3, FAULT=CRASH)
    assert "does not come back" not in job.err
    again = job.command("replay", "crash.tbk", NO_DATA=1)
    assert (again["reproduced"], indices_of(again["failure"])) == ("identical", [38, 41, 44])
    assert job.execute(*job.words, RANKS=3).returncode == 0
    run = trainback.open(tmp_path / "run")
    assert (run.failure, run.past_failures, run.snapshots[-1]) == (None, [failure], 15)
    assert not (tmp_path / "run" / "ranks").exists()


@pytest.mark.parametrize("under_record", cases(WAYS, (True,)))
def test_a_nan_replays_alone_from_a_snapshot_before_its_step(python, tmp_path, under_record):
    job = Warm(python, tmp_path, SCRIPT)
    job.train(under_record, RANKS=3, FAULT=NAN)
    failure = trainback.open(tmp_path / "run").failure
    assert (failure.kind, failure.step, failure.records[0].index) == ("nonfinite", 9, 41)
    assert not (tmp_path / "run" / "ranks").exists()
    (tmp_path / "run" / "snapshots" / "000000000009.tbs").unlink()
    job.execute("trainback", "bundle", "run", "-o", "stored.tbk")
    made = job.command("bundle", "run", "-o", "alone.tbk", FAULT=NAN)
    assert made["bundle"]["from"] == 6
    for name, variables in (("stored.tbk", {"FAULT": NAN}), ("alone.tbk", {"NO_DATA": 1})):
        again = job.command("replay", name, **variables)
        assert (again["reproduced"], indices_of(again["failure"])) == ("same_failure", [41])
        assert "rank 2 takes steps 6 to 8 without the other ranks' gradients" in job.err


@pytest.mark.parametrize("sharded", ["", "1"])
def test_the_operator_behind_a_nan_is_named_on_its_own_rank(python, tmp_path, sharded):
    text = SCRIPT.replace("scores, y)", "scores + (y < 5).mul(2.0).sub(1).log()[:, None], y % 4)")
    job, variables = Warm(python, tmp_path, text), {"FAULT": "row, 5", "SHARDED": sharded}
    job.train(False, RANKS=3, **variables)
    failure = job.command("replay", "run", RANKS=3, GRACE=0, **variables)["failure"]
    assert failure["message"].startswith("rank 2: ") and indices_of(failure) == [41]
    assert failure["where"].startswith("log at train.py:")
