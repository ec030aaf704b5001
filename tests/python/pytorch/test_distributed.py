"""DistributedDataParallel under the real torchrun, with gloo on the loopback interface."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    EXAMPLES,
    SLOW,
    command,
    execute,
    script,
    started,
    steps_done,
    succeed,
    wait_for_step,
)
from torch_support import torchrun

import trainback

SCRIPT = """
    import contextlib, ctypes, json, os, signal, sys
    from pathlib import Path
    import torch, torch.distributed as dist, trainback
    from torch import nn
    from torch.utils.data import DataLoader, DistributedSampler
    sys.path.insert(0, os.environ["TESTS"])
    from support import cut_back

    dist.init_process_group("gloo")
    rank, folder, setting = dist.get_rank(), Path(sys.argv[1]), os.environ.get

    class Rows:
        fault = ""
        def __len__(self):
            return 24
        def __getitem__(self, index):
            row = torch.randn(8)  # Sample 18 is rank 1's, in step 3 of two ranks.
            return index, eval(self.fault) if self.fault and index == 18 else row

    def train(where, fault="", do="", until=None, size=2, **options):
        trainback.seed(rank)
        inner = nn.Sequential(nn.Linear(8, 40), nn.BatchNorm1d(40), nn.Dropout(), nn.Linear(40, 9))
        model = nn.parallel.DistributedDataParallel(inner, **options)
        rows, seen = Rows(), []
        rows.fault = fault
        loader = DataLoader(rows, size, sampler=DistributedSampler(rows))
        with trainback.Run(where, every=int(setting("EVERY", 1))) as run:
            run.track(model=inner, seen=seen)
            for epoch in range(run.epoch, 2):
                loader.sampler.set_epoch(epoch)
                for indices, x in run.steps(loader, until=until):
                    if (run.step, rank) == (3, 1):
                        exec(do)
                    updates = run.step % 3 != 2 or "static_graph" in options
                    with contextlib.nullcontext() if updates else model.no_sync():
                        loss = model(torch.cat([x, -x])).square().mean()
                        loss.backward()
                    if updates:
                        for weight in inner.parameters():
                            weight.data -= 0.1 * weight.grad
                        inner.zero_grad(set_to_none=False)
                    seen.append([run.step, epoch, indices.tolist(), x[0, 0].item()])
                    run.log(loss=loss)
                if until:
                    break
        (folder / f"{where.name}.{rank}.json").write_text(json.dumps(seen))
        return [it.tolist() for it in inner.state_dict().values()], seen

    def copy_of(name, step, new_name):
        if rank == 0:
            cut_back(folder / name, step, folder / new_name)
        dist.barrier()
        return folder / new_name

    exec(setting("JOB"))
"""


@pytest.fixture(autouse=True)
def _with_support(monkeypatch):
    monkeypatch.setenv("TESTS", str(Path(__file__).parents[1]))


@pytest.fixture
def launch(tmp_path):
    return lambda processes: torchrun(processes, script(tmp_path, SCRIPT)[1], tmp_path)


def seen_in(folder, name):
    return [it for path in folder.glob(f"{name}.*.json") for it in json.loads(path.read_text())]


def test_the_state_of_a_communication_hook_is_restored(launch):
    job = """if True:
        from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power
        def compressed(where):
            trainback.seed(rank)
            model = nn.parallel.DistributedDataParallel(nn.Linear(16, 16))
            state = power.PowerSGDState(None, start_powerSGD_iter=3, warm_start=False)
            model.register_comm_hook(state, power.powerSGD_hook)
            with trainback.Run(where, every=1) as run:
                run.track(model=model)
                for _ in run.steps(range(8)):
                    model.zero_grad()
                    model(torch.randn(4, 16)).square().sum().backward()
                    model.module.weight.data -= 0.01 * model.module.weight.grad
            return model.module.weight.tolist(), state.iter
        whole = compressed(folder / "whole")
        for step in (2, 5):
            assert compressed(copy_of("whole", step, f"at{step}")) == whole
    """
    succeed(launch(2), {"JOB": job})


def test_ranks_go_through_the_code_after_each_epoch_once(tmp_path, launch):
    job = """if True:
        def run_epochs(where, epochs, stop_at=None):
            trainback.seed(rank)
            model, ends = nn.parallel.DistributedDataParallel(nn.Linear(8, 1)), []
            with contextlib.suppress(KeyboardInterrupt), trainback.Run(where) as run:
                run.track(model=model, rate=(rate := [0.1]))
                for epoch in run.epochs(epochs):
                    for _ in run.steps(range(3)):
                        if run.step == stop_at:
                            raise KeyboardInterrupt
                        model(torch.randn(2, 8)).square().sum().backward()
                        model.module.weight.data -= rate[0] * model.module.weight.grad
                    rate[0] *= 0.5
                    torch.rand(())
                    ends.append(epoch)
            dist.barrier()
            return ends, (model.module.weight.tolist(), rate, torch.rand(()).item())

        ends, unbroken = run_epochs(folder / "whole", 3)
        assert run_epochs(folder / "parts", 2, stop_at=3)[0] == [0]
        assert run_epochs(folder / "parts", 2)[0] == [1]
        assert run_epochs(folder / "parts", 3) == ([2], unbroken)
        assert run_epochs(folder / "parts", 3) == ([], unbroken)
    """
    succeed(launch(2), {"JOB": job})


def test_three_ranks_resume_from_every_step_and_two_take_over_from_them(tmp_path, launch):
    # From three ranks on, the order of a sum shows, and DDP's buckets decide that.
    job = """if True:
        kinds = ["broadcast_buffers", "gradient_as_bucket_view", "static_graph"]
        for name in [*kinds, "find_unused_parameters"]:
            unbroken = train(folder / name, **{name: True})
            for step in range(9) if name == kinds[0] else (1, 3, 4):
                resumed = copy_of(name, step, f"{name}{step}")
                assert train(resumed, **{name: True}) == unbroken, (name, step)
                assert trainback.open(resumed).digest() == trainback.open(folder / name).digest()
        for step in (1, 4):
            copy_of(kinds[0], step, f"resized{step}")
    """
    succeed(launch(3), {"JOB": job})
    unbroken = seen_in(tmp_path, "broadcast_buffers")
    assert len({noise for *_, noise in unbroken}) == 3 * 8
    paths = trainback.open(tmp_path / "broadcast_buffers").tensors(2)
    assert {"model/0.weight", "@ranks/2/model/1.running_mean", "@ranks/2/@random/torch"} <= {*paths}
    assert "@ranks/2/model/0.weight" not in paths

    job = """if True:
        train(folder / "resized4")
        unbroken = train(folder / "resized1")
        assert train(copy_of("resized1", 3, "again")) == unbroken
    """
    done = execute(launch(2), {"JOB": job})
    assert done.returncode == 0, done.stderr
    assert (
        "was 3 and is now 2: no sample is repeated or lost, but the bits will differ" in done.stderr
    )
    for stop in (1, 4):
        steps = [it for it in unbroken if it[0] < stop]
        steps += [it for it in seen_in(tmp_path, f"resized{stop}") if it[0] >= stop]
        for epoch in (0, 1):
            samples = [index for it in steps if it[1] == epoch for index in it[2]]
            assert sorted(samples) == list(range(24))


def test_two_ranks_and_one_read_the_steps_of_four_with_the_same_global_batch(tmp_path, launch):
    job = """if True:
        train(folder / "of4")
        for ranks in (2, 1):
            copy_of("of4", 1, f"of{ranks}")
        for ranks in (2, 1):
            dist.destroy_process_group()
            if rank >= ranks:
                break
            store = f"file://{folder}/store{ranks}"
            dist.init_process_group("gloo", store, world_size=ranks, rank=rank)
            train(folder / f"of{ranks}", size=8 // ranks)
    """
    done = execute(launch(4), {"JOB": job})
    assert done.returncode == 0, done.stderr

    def samples(ranks):
        seen = seen_in(tmp_path, f"of{ranks}")
        return sorted((it[0], index) for it in seen if it[0] >= 1 for index in it[2])

    assert samples(4) == samples(2) == samples(1)
    assert len(samples(4)) == 5 * 8
    assert all(f"was 4 and is now {ranks}: no sample" in done.stderr for ranks in (2, 1))


def test_a_failure_on_one_rank_is_recorded_with_its_sample_and_replayed(tmp_path, launch):
    fault = {"JOB": "train(folder / 'run', fault='row[9]')", "EVERY": 2}
    assert "torchrun --nproc-per-node 2" in execute(launch(2), fault).stderr
    code, result = command("replay", tmp_path / "run", "--", *launch(2), variables=fault)
    assert (code, result["reproduced"]) == (1, "identical")
    assert result["failure"]["records"] == [{"index": 18}]
    assert result["failure"]["message"].startswith("rank 1: IndexError")


def test_a_nan_a_signal_and_a_crash_on_one_rank_end_all_of_them(tmp_path, launch):
    job = """if True:
        with contextlib.suppress(trainback.RankEnded if rank == 0 else trainback.NonFiniteError):
            train(folder / "nan", fault="row / 0")
        with contextlib.suppress(SystemExit):
            train(folder / "signal", do="signal.raise_signal(signal.SIGTERM)")
        train(folder / "crash", do="ctypes.string_at(1)")
    """
    execute(launch(2), {"JOB": job, "EVERY": 100})
    failure = trainback.open(tmp_path / "nan").failure
    assert (failure.kind, [it.index for it in failure.records]) == ("nonfinite", [18])
    assert 18 in trainback.Run(tmp_path / "nan").batch(failure.step)[0]
    stopped = trainback.open(tmp_path / "signal")
    assert (stopped.failure, stopped.snapshots) == (None, [0, 4])
    failure = trainback.open(tmp_path / "crash").failure
    assert (failure.kind, failure.step, failure.message[:6]) == ("signal", 3, "rank 1")
    its_batch = stopped.tensors(4)["@ranks/1/seen/3/2"]
    assert [it.index for it in failure.records] == its_batch.tolist()


@SLOW
def test_the_example_ends_the_same_after_a_rank_is_killed(tmp_path):
    def train(name):
        words = EXAMPLES / "pytorch_ddp.py", tmp_path / name, "--every", 7, "--samples", 1000
        return torchrun(2, *words)

    unbroken = succeed(train("unbroken"))
    assert unbroken.startswith("weights ")
    chance = random.SystemRandom()
    step, victim = chance.randrange(2, steps_done(tmp_path / "unbroken") // 2), chance.randrange(2)
    print("killing rank", victim, "after step", step)
    with started(train("killed"), stdout=subprocess.DEVNULL) as launcher:
        wait_for_step(launcher, tmp_path / "killed", step)
        ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        os.kill(int(ranks[victim]), signal.SIGKILL)
        assert launcher.wait(timeout=25) != 0  # torchrun itself kills a rank that hangs after 30 s.
    assert succeed(train("killed")) == unbroken
    assert trainback.open(tmp_path / "killed").failure is None
