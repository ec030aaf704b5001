"""The jobs of bench/growth.py. Each prints the time and its peak memory at a few marks.

    python growing.py tensors COUNT | weights MEGABYTES | samples COUNT SHUFFLES WORKERS

The variable WAY is "run" for trainback.Run, "save" or "load" for PyTorch's own checkpoint, or
"plain", which is also for `trainback record`.
"""

import gc
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WAY = os.environ["WAY"]


def mark(name: str) -> None:
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print("mark", name, time.monotonic(), time.process_time(), int(peak) * 1024, flush=True)


class Numbers(Dataset):
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.full((4,), index / self.count)


class Blocks(nn.Module):
    """Blocks of small layers, as in a mixture of experts."""

    def __init__(self, tensors: int) -> None:
        super().__init__()
        width = tensors // 2 if os.environ.get("FLAT") else 50
        self.blocks = nn.ModuleList(
            nn.ModuleList(nn.Linear(4, 4) for _ in range(width))
            for _ in range(tensors // 2 // width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([layer(x) for block in self.blocks for layer in block])


class Wide(nn.Module):
    """Its weights, their gradients and Adam's two slots take that many megabytes together."""

    def __init__(self, megabytes: int) -> None:
        super().__init__()
        self.rows = nn.ParameterList(torch.randn(10**6, 4) for _ in range(megabytes // 64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([(it * x).sum() for it in self.rows])


def jump(batches: int) -> None:
    """Moves trainback's place in the epoch, since taking so many steps would take minutes."""
    for it in gc.get_objects():
        if type(it).__name__ == "RandomAccessLoader":
            it.leave()
            it.taken += batches
        elif type(it).__name__ == "BatchOrder":
            it.taken += batches
            it._indices.calls += batches


def limit_address_space(spare: int) -> None:
    size = Path("/proc/self/status").read_text().partition("VmSize:")[2].split()[0]
    resource.setrlimit(resource.RLIMIT_AS, (int(size) * 1024 + spare, resource.RLIM_INFINITY))


def main(job: str, size: int, shuffles: int = 0, workers: int = 0) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    model = {"tensors": Blocks, "weights": Wide, "samples": lambda _: nn.Linear(4, 1)}[job](size)
    optimizer = torch.optim.Adam(model.parameters())
    data = Numbers(size if job == "samples" else 100)
    loader = DataLoader(data, batch_size=1, shuffle=bool(shuffles), num_workers=workers)
    if "SPARE" in os.environ:
        limit_address_space(int(os.environ["SPARE"]))
    if WAY == "run":
        from trainback import Run
    mark("built")
    if WAY == "run":
        run = Run("run", every=int(os.environ["EVERY"]))
        run.track(model=model, optimizer=optimizer)
        loader = run.steps(loader)
    if WAY == "load":
        saved = torch.load("checkpoint.pt")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for step, x in enumerate(loader):
        mark("batch")
        if "LAST" not in os.environ:
            os.killpg(0, signal.SIGKILL)
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        mark("trained")
        if step == int(os.environ["LAST"]):
            if WAY == "save":
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(saved, "checkpoint.pt")
            if "JUMP" in os.environ:
                jump(int(os.environ["JUMP"]))
            os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
