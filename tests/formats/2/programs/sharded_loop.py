"""FSDP2 or ZeRO on several ranks, with rows that do not divide and an empty shard.
Usage: sharded_loop.py FOLDER fsdp|zero [STEP to stop at] [STEP that fails on rank 1]"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.data import DataLoader, DistributedSampler

import trainback

folder, way, last, failing = [*sys.argv[1:], -1, -1][:4]
dist.init_process_group("gloo")
trainback.seed(dist.get_rank())
rows = torch.arange(96.0).reshape(24, 4) % 7
loader = DataLoader(rows, 2, sampler=DistributedSampler(rows))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = torch.nn.Parameter(torch.ones(3, 4))
        self.narrow = torch.nn.Parameter(torch.ones(1, 4))

    def forward(self, x):
        return (x @ self.wide.T).sum() + (x @ self.narrow.T).sum()


if way == "fsdp":
    model = fully_shard(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
else:
    model = torch.nn.parallel.DistributedDataParallel(Model())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.5, momentum=0.5)
with trainback.Run(folder, every=4) as run:
    run.track(model=model, optimizer=optimizer)
    for x in run.steps(loader, epochs=2, until=None if int(last) < 0 else int(last)):
        loss = model(x * torch.randint(2, x.shape))
        if (run.step, dist.get_rank()) == (int(failing), 1):
            raise ValueError(f"a loss of {loss.item()}")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(loss=loss)
