"""One rank of a job. It runs $JOB, which trains small models in the ways that `lay_out` knows."""

import contextlib
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler

import trainback

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import cut_back

dist.init_process_group("gloo")
rank, size, folder = dist.get_rank(), dist.get_world_size(), Path(sys.argv[1])
__all__ = ["shutil", "signal", "time"]  # For the jobs.


class Net(nn.Module):
    """Few of its sizes divide by the ranks, and `head` has fewer rows than there are."""

    def __init__(self, width):
        super().__init__()
        self.embed, self.drop = nn.Linear(5, 7), nn.Dropout(0.1)
        self.up, self.down = nn.Linear(7, width), nn.Linear(width, 7)
        self.head, self.tied = nn.Linear(7, 1), nn.Linear(7, 1)
        self.tied.weight = self.head.weight
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += x.sum()
        x = self.drop(self.embed(x))
        x = x + self.down(self.up(x).relu())
        return self.head(x) + self.tied(x.square())


def mesh_of(made={}, **sizes):  # noqa: B006
    if (key := str(sizes)) not in made:
        made[key] = init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    return made[key]


def lay_out(model, way):
    """Returns what to call, and how many ranks in a row read the same batches."""
    if way in ("ddp", "zero"):
        return nn.parallel.DistributedDataParallel(model), 1
    if way == "plain":
        return model, 1
    split = {"tp": size, "2d": 2}.get(way, 1)
    mesh = mesh_of(dp=size // split, tp=split)
    if split > 1:
        parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if way != "tp":
        options = {"mesh": mesh_of(copies=2, shards=size // 2) if way == "hsdp" else mesh["dp"]}
        if way == "mixed":
            options["mp_policy"] = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for part in (model.up, model.down, model):
            fully_shard(part, **options)
    return model, split


class Average:
    """A class of the script's own, which keeps what it is given."""

    def __init__(self, model):
        self.weights = [it.detach().clone() for it in model.parameters()]

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def train(
    name,
    way="fsdp",
    until=None,
    do="",
    width=12,
    accumulates=False,
    rate=0.01,
    optimizer_class=torch.optim.Adam,
    **options,
):
    """Returns all of its state at the start and at the end, as whole tensors."""
    trainback.seed(0)
    inner = Net(width)
    model, split = lay_out(inner, way)
    trainback.seed(rank // split)
    if way == "zero":
        optimizer = ZeroRedundancyOptimizer(inner.parameters(), optimizer_class, lr=rate)
    else:
        optimizer = optimizer_class(inner.parameters(), lr=rate, foreach=False)
    schedule, average = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9), Average(inner)
    rows = [(it, torch.arange(5.0).mul(it).sin()) for it in range(24)]
    sampler = DistributedSampler(rows, size // split, rank // split)
    loader = DataLoader(rows, 6 * split // size, sampler=sampler)

    def values():
        found = {f"model/{key}": whole(it) for key, it in inner.state_dict().items()}
        found |= {f"average/weights/{at}": whole(it) for at, it in enumerate(average.weights)}
        for at, weight in enumerate(inner.parameters()):
            slots = getattr(optimizer, "optim", optimizer).state.get(weight, {})
            found |= {f"optimizer/state/{at}/{key}": whole(it) for key, it in slots.items()}
        return {path: it.tolist() for path, it in found.items()}

    with trainback.Run(folder / name, **{"every": 1} | options) as run:
        run.track(model=inner, optimizer=optimizer, schedule=schedule, average=average)
        first = values()
        for indices, x in run.steps(loader, epochs=2, until=until):
            exec(do, globals(), locals())
            updates = not accumulates or run.step % 3 == 2
            if way == "hsdp":
                inner.set_requires_gradient_sync(updates or run.step % 3 == 1)
                inner.set_requires_all_reduce(updates)
            elif accumulates:
                inner.set_requires_gradient_sync(updates)
            loss = model(x).float().square().mean()
            loss.backward()
            if updates:
                optimizer.step()
                schedule.step()
                optimizer.zero_grad(set_to_none=run.step % 2 == 0)
                for kept, weight in zip(average.weights, inner.parameters(), strict=True):
                    kept.lerp_(weight.detach(), 0.25)
            run.log(loss=loss)
            with (folder / f"{name}.samples").open("a") as samples:
                samples.write(
                    f"{json.dumps([run.step, size, indices.tolist()])}\n" * (rank % split == 0)
                )
    dist.all_gather(draws := [torch.zeros(()) for _ in range(size)], torch.rand(()))
    assert len({it.item() for it in draws}) == size // split
    return first, values()


def copy_of(name, step, new_name):
    if rank == 0:
        cut_back(folder / name, step, folder / new_name)
    dist.barrier()
    return new_name


def expect_stored(name, step, values):
    stored = trainback.open(folder / name).tensors(step)
    stored["model/tied.weight"] = stored["model/head.weight"]
    own = {path: stored.get(f"@ranks/{rank}/{path}", stored[path]).tolist() for path in values}
    assert own == values, [path for path in values if own[path] != values[path]]


def expect_exact_resumes(name, steps, **options):
    unbroken = train(name, **options)[1]
    expect_stored(name, None, unbroken)
    for step in steps:
        resumed = copy_of(name, step, f"{name}{step}")
        assert train(resumed, **options)[1] == unbroken, (name, step)
        assert trainback.open(folder / resumed).digest() == trainback.open(folder / name).digest()


def expect_same_values(name, step, new_name, **options):
    """From a snapshot that was written in another layout."""
    first, last = train(copy_of(name, step, new_name), **options)
    assert any("exp_avg" in it for it in first)
    expect_stored(name, step, first)
    expect_stored(new_name, None, last)
    assert first != last


@contextlib.contextmanager
def raises(words, kind=trainback.Error):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"nothing has raised {words}")


exec(os.environ["JOB"])
