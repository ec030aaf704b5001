"""Prints the milliseconds of a workload's step in PyTorch on a GPU, or why it cannot.

DEVICE=cpu tries it out where there is no GPU.
"""

import importlib.util
import os
import sys
import time

ROUNDS = 5
STEPS = 50


def measure(workload: str, device: str) -> str:
    if importlib.util.find_spec("torch") is None:
        return "is not installed"
    import torch
    from torch_workloads import on_one_batch

    if workload not in ("mlp", "cnn", "gpt"):
        return "has no such model among the workloads"
    if device == "cuda" and not torch.cuda.is_available():
        return "sees no GPU"
    torch.set_default_device(device)
    wait = getattr(torch, device).synchronize
    step = on_one_batch(workload)
    seconds = []
    for _ in range(ROUNDS + 1):  # The first warms up.
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        wait()
        seconds.append(time.perf_counter() - start)
    return f"{1e3 * min(seconds[1:]) / STEPS:.3f} ({torch.__version__}, {device})"


if __name__ == "__main__":
    print(measure(sys.argv[1], os.environ.get("DEVICE", "cuda")))
