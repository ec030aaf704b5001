"""Prints the milliseconds of a workload's step in PyTorch on a GPU, or why it cannot.

Runs beside the peers' train_step.py. DEVICE=cpu tries it out where there is no GPU.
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
    import train_step

    if workload not in train_step.STEPS:
        return "has no such model in the peers' script"
    if device == "cuda" and not torch.cuda.is_available():
        return "sees no GPU"
    torch.set_default_device(device)
    wait = getattr(torch, device).synchronize
    run = train_step.torch_steps(workload)
    seconds = []
    for _ in range(ROUNDS + 1):  # The first warms up.
        start = time.perf_counter()
        run(STEPS)
        wait()
        seconds.append(time.perf_counter() - start)
    return f"{1e3 * min(seconds[1:]) / STEPS:.3f} ({torch.__version__}, {device})"


if __name__ == "__main__":
    print(measure(sys.argv[1], os.environ.get("DEVICE", "cuda")))
