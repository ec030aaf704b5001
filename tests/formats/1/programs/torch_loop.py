"""A DataLoader, an optimizer and a scheduler, in one process or in several.
Usage: torch_loop.py FOLDER [STEP to stop at]"""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import trainback

folder, last = [*sys.argv[1:], -1][:2]
shared = "RANK" in os.environ
if shared:
    dist.init_process_group("gloo")
trainback.seed(dist.get_rank() if shared else 0)
rows = torch.arange(96.0).reshape(24, 4) % 7
sampler = DistributedSampler(rows) if shared else None
loader = DataLoader(rows, 2 if shared else 4, shuffle=not shared, sampler=sampler)
model = torch.nn.Linear(4, 1, bias=False)
torch.nn.init.ones_(model.weight)
if shared:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 8, 0.5)
with trainback.Run(folder, every=4) as run:
    run.track(model=model, optimizer=optimizer, scheduler=scheduler)
    for x in run.steps(loader, epochs=2):
        if run.step == int(last):
            raise KeyboardInterrupt
        loss = model(x * torch.randint(2, x.shape)).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        run.log(loss=loss)
