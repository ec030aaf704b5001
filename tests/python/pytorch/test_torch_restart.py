"""What a restart checks of PyTorch's objects, and what it does when a change is accepted."""

import contextlib
import itertools
import os

import pytest
import torch
from support import cut_back, execute, expect_exact_resumes, files_in, script, succeed
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset
from torch_support import torchrun, weights_of

import trainback

USUAL = {"lr": 0.1, "momentum": 0.5, "length": 40, "batch": 4, "rows": 32, "data": 1, "drop": 0.1}


def parts(**changed):
    it = USUAL | changed
    trainback.seed(0)
    points = torch.randn(it["rows"], 4, generator=torch.Generator().manual_seed(it["data"]))
    loader = DataLoader(TensorDataset(points), it["batch"], shuffle=True)
    model = torch.nn.Sequential(torch.nn.Dropout(it["drop"]), torch.nn.Linear(4, 1))
    model[1].bias.requires_grad_(not it.get("frozen"))
    optimizer = torch.optim.SGD(model.parameters(), it["lr"], it["momentum"])
    warm_up = lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3)
    decay = lr_scheduler.CosineAnnealingLR(optimizer, it["length"])
    return loader, model, optimizer, lr_scheduler.SequentialLR(optimizer, [warm_up, decay], [3])


def learn(run, model, optimizer, x):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    run.log(loss=loss, lr=optimizer.param_groups[0]["lr"])


def train(folder, until, on_change="stop", scheduled=True, **changed):
    loader, model, optimizer, scheduler = parts(**changed)
    if not scheduled:
        optimizer = torch.optim.SGD(model.parameters(), (USUAL | changed)["lr"])
    with trainback.Run(folder, every=4, on_change=on_change) as run:
        run.track(
            model=model, optimizer=optimizer, **({"scheduler": scheduler} if scheduled else {})
        )
        for (x,) in run.steps(loader, epochs=None, until=until):
            learn(run, model, optimizer, x)
            if scheduled:
                scheduler.step()
    return [it.metrics["lr"] for it in trainback.open(folder).journal()], model, optimizer


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lr": 0.01}, "optimizer/param_groups/0/lr was 0.1 and is now 0.01"),
        ({"momentum": 0.9}, "momentum was 0.5 and is now 0.9"),
        ({"length": 80}, "T_max was 40 and is now 80"),
        ({"batch": 8}, "the batch size was 4 and is now 8"),
        ({"rows": 40}, "the dataset's length was 32 and is now 40"),
        ({"data": 2}, "the dataset holds other values"),
        ({"drop": 0.2}, r"was Dropout\(p=0.1, inplace=False\) and is now Dropout\(p=0.2"),
        ({"frozen": True}, r"frozen parameters was \[\] and is now \['1.bias'\]"),
    ],
)
def test_another_setting_stops_a_restart_that_has_no_step_to_compare(tmp_path, change, words):
    train(tmp_path, 10)
    before = files_in(tmp_path)
    with pytest.raises(trainback.Error, match=words):
        train(tmp_path, 14, **change)
    assert files_in(tmp_path) == before
    _, model, optimizer = train(tmp_path, 14, "accept", **change)
    assert optimizer.param_groups[0]["momentum"] == (USUAL | change)["momentum"]
    assert model[1].bias.requires_grad == ("frozen" not in change)
    assert len(train(tmp_path, 16, **change)[0]) == 16


@pytest.mark.parametrize("change", [{"lr": 0.01}, {"length": 80}, {"lr": 0.01, "scheduled": False}])
def test_an_accepted_rate_or_schedule_is_the_one_that_trains(tmp_path, change):
    old = train(tmp_path / "a", 10, scheduled=change.get("scheduled", True))[0]
    new = train(tmp_path / "b", 20, **change)[0]
    assert train(tmp_path / "a", 20, "accept", **change)[0] == old + new[10:]


@pytest.mark.parametrize("kind", ["optimizer", "scheduler", "scaler", "batches"])
def test_what_steps_untracked_stops_the_first_run_with_its_name(tmp_path, kind):
    loader, model, optimizer, scheduler = parts()
    scaler, batches = torch.amp.GradScaler("cpu"), itertools.cycle(loader)
    tracked = {"optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    run = trainback.Run(tmp_path)
    run.track(model=model, **{name: it for name, it in tracked.items() if name != kind})
    with pytest.raises(trainback.Error, match=f"`{kind}`"), run:
        for (x,) in run.steps(loader):
            x = next(batches)[0] if kind == "batches" else x
            scaler.scale(model(x).mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
    assert trainback.open(tmp_path).snapshots == [0]


@pytest.mark.parametrize(
    ("cores", "on_change", "kept"), [(8, "stop", 1), (8, "accept", 2), (4, "stop", 2)]
)
def test_a_restart_on_more_cores_keeps_its_threads(tmp_path, monkeypatch, cores, on_change, kept):
    before = torch.get_num_threads()
    try:
        for until, threads, count in (3, 1, 4), (5, 2, cores):
            monkeypatch.setattr(os, "sched_getaffinity", lambda _, count=count: range(count))
            torch.set_num_threads(threads)
            train(tmp_path, until, on_change)
        assert torch.get_num_threads() == kept
    finally:
        torch.set_num_threads(before)


def test_an_average_of_the_weights_that_nobody_tracks_stops_the_restart(tmp_path):
    def train(until):
        loader, model, optimizer, _ = parts()
        head, average = model[1], torch.optim.swa_utils.AveragedModel(model)
        with trainback.Run(tmp_path) as run:
            run.track(model=model, optimizer=optimizer)
            for (x,) in run.steps(loader, until=until):
                learn(run, head, optimizer, x)
                average.update_parameters(model)

    train(3)
    with pytest.raises(trainback.Error, match=r"step 3: `average` has lost its value"):
        train(6)


class Meter:
    def __init__(self):
        self.sum = self.count = 0

    def update(self, value):
        self.sum += value
        self.count += 1
        self.average = self.sum / self.count


def test_meters_and_optimizers_that_keep_nothing_are_not_stopped(tmp_path):
    def validate(model):
        scores = Meter()
        scores.update(model[1].weight.sum().item())
        return scores.average

    def train(run):
        loader, model, _, _ = parts()
        plain, watch = torch.optim.SGD(model.parameters(), 0.1), {"best": 9.0}
        run.track(model=model, watch=watch)
        for _ in range(run.epoch, 2):
            losses = Meter()
            for i, (x,) in enumerate(run.steps(loader)):
                nudge = torch.zeros(4, requires_grad=True)
                attack = torch.optim.Adam([nudge])
                model(x + nudge).sum().backward()
                attack.step()
                if i % 2:
                    learn(run, model, plain, x + nudge.detach())
                losses.update(x.sum().item())
            watch["best"] = min(watch["best"], validate(model))
        return weights_of(model), watch

    expect_exact_resumes(tmp_path, train, steps=[3, 8, 11])


class OnDevice(torch.Tensor):
    is_dead = False

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if cls.is_dead and function.__name__ in ("item", "cpu", "to", "tolist", "numpy"):
            raise RuntimeError("the device has failed an assertion")
        return super().__torch_function__(function, types, args, kwargs or {})


@pytest.mark.parametrize("read", ["the loss", "the batch"])
def test_an_error_that_makes_every_later_read_raise_is_recorded(tmp_path, monkeypatch, read):
    with pytest.raises(RuntimeError, match="assertion"), trainback.Run(tmp_path, every=2) as run:
        for x in run.steps([torch.ones(2).as_subclass(OnDevice)] * 9):
            monkeypatch.setattr(OnDevice, "is_dead", run.step == 5)
            run.log(loss=x.sum() if read == "the loss" else x.cpu().sum())
    failure = trainback.open(tmp_path).failure
    assert (failure.step, failure.message) == (
        5,
        "RuntimeError: the device has failed an assertion",
    )


RANKS = """
    import contextlib, os, signal, sys
    import torch, torch.distributed as dist, trainback

    dist.init_process_group("gloo")
    rank, scale, state = dist.get_rank(), float(sys.argv[2]), {"w": torch.zeros(1)}
    with trainback.Run(sys.argv[1], every=4) as run:
        run.track(state=state)
        for x in run.steps(range(10)):
            state["w"] += x * (scale if rank == 1 else 1)
            if (run.step, rank) == (5, 1):
                os.kill(os.getpid(), signal.SIGUSR1)
            with contextlib.suppress(trainback.NonFiniteError):
                run.log(loss=float("nan") if (run.step, rank) == (2, 1) else state["w"].sum())
"""


def test_two_ranks_verify_a_restart_and_record_what_one_of_them_catches(tmp_path):
    path = script(tmp_path, RANKS)[1]
    succeed(torchrun(2, path, tmp_path / "a", 1))
    recorded = trainback.open(tmp_path / "a")
    assert recorded.snapshots == [0, 4, 6, 8, 10]
    assert [it.message for it in recorded.past_failures] == ["rank 1: the loss of step 2 is nan"]
    assert trainback.Run(tmp_path / "a").batch(2) == 2

    before = files_in(again := cut_back(tmp_path / "a", 6, tmp_path / "b"))
    errors = execute(torchrun(2, path, again, 2)).stderr
    assert errors.count("trainback.Error: ") == errors.count("result changed at step 6") >= 2
    assert files_in(again) == before
    assert "verified 4 repeated steps" in execute(torchrun(2, path, again, 1)).stderr
    assert trainback.open(again).digest() == recorded.digest()


def test_persistent_workers_on_the_scripts_own_streams_resume_after_an_epoch(tmp_path):
    def train(folder, stop_at=None):
        trainback.seed(0)
        loader = DataLoader(range(4), 2, shuffle=True, num_workers=1, persistent_workers=True)
        with (
            contextlib.suppress(KeyboardInterrupt),
            trainback.Run(folder, keep_streams=True) as run,
        ):
            run.track(seen=(seen := []))
            for _ in run.epochs(3):
                for x in run.steps(loader):
                    if run.step == stop_at:
                        raise KeyboardInterrupt
                    seen.append([*x.tolist(), torch.rand(()).item()])
        return seen

    train(tmp_path / "parts", stop_at=2)
    assert train(tmp_path / "parts") == train(tmp_path / "whole")
