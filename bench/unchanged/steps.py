"""Trains a workload in turns, for bench/record_overhead.py. It knows nothing of trainback.

After each turn it prints the turn's seconds and those of threads that are not PyTorch's, and waits
for a line.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1]))
from recording_overhead import TURN, make_data
from thread_time import seconds_beside
from torch_workloads import make_workload


def main(workload: str, kind: str, megabytes: int) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model, x, y = make_workload(workload)
    is_gpt = workload == "gpt"
    optimizer = (torch.optim.AdamW if is_gpt else torch.optim.Adam)(model.parameters(), fused=True)
    data, count, total = make_data(kind, x, y), 0, 0.0
    corpus, cache = np.random.rand(megabytes << 16), torch.zeros(megabytes << 17)
    model(x).sum().backward()
    frameworks_threads = list(Path("/proc/self/task").iterdir())
    start = time.perf_counter()
    for epoch in itertools.count():
        if epoch == 0:
            cache.uniform_()
        for inputs, targets in data:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())
            loss.backward()
            if is_gpt:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            count, total = count + 1, total + loss.item() + len(corpus) + len(cache)
            if count % TURN[workload] == 0:
                print(time.perf_counter() - start, seconds_beside(frameworks_threads), flush=True)
                if not sys.stdin.readline():
                    return
                start = time.perf_counter()


main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
