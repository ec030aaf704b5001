"""Saves and loads the state of workloads/wide.toml in PyTorch's ways, and prints figures as JSON.

For each way they are the seconds that training stalls, those until the bytes are on the disk,
those to load from a warm page cache, and the size over the state's. Each is its best of the rounds.
"""

import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import safetensors.torch
import torch
from make_data import fashion_mnist
from torch import nn
from torch.distributed import checkpoint

ROUNDS = 4
STEPS, BATCH = 40, 64
State = dict[str, torch.Tensor]


def trained_state() -> State:
    """Real weights and moments, since their values decide how well a state compresses."""
    torch.manual_seed(0)
    model = nn.Sequential()
    for inputs, units in itertools.pairwise([784, 4096, 4096, 4096]):
        model.extend([nn.Linear(inputs, units), nn.GELU()])
    model.append(nn.Linear(4096, 10))
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    images, labels = (torch.tensor(part[: STEPS * BATCH]) for part in fashion_mnist("train"))
    for x, y in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        nn.functional.cross_entropy(model(x / 255), y.long()).backward()
        adam.step()
        adam.zero_grad()
    state = {}
    for name, weight in model.named_parameters():
        state[name] = weight.detach()
        state[f"{name}/m"] = adam.state[weight]["exp_avg"]
        state[f"{name}/v"] = adam.state[weight]["exp_avg_sq"]
    return state


def one_round(
    save: Callable[[Path], object], load: Callable[[Path], object], raw_bytes: int
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "state")
        started = time.perf_counter()
        pending = save(path)
        returned = time.perf_counter()
        if isinstance(pending, Future):
            pending.result()
        size = 0
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            with file.open("rb") as opened:
                os.fsync(opened)
            size += file.stat().st_size
        durable = time.perf_counter()
        load(path)
        return {
            "stall_s": returned - started,
            "durable_s": durable - started,
            "load_s": time.perf_counter() - durable,
            "size": size / raw_bytes,
        }


def main() -> None:
    state = trained_state()
    live = {name: tensor.clone() for name, tensor in state.items()}

    def restore(loaded: State) -> None:
        for name, tensor in live.items():
            tensor.copy_(loaded[name])

    ways = {
        "memcpy": (lambda _: restore(state), lambda _: None),
        "torch.save": (
            lambda path: torch.save(state, path),
            lambda path: restore(torch.load(path, mmap=True)),
        ),
        "safetensors": (
            lambda path: safetensors.torch.save_file(state, path),
            lambda path: restore(safetensors.torch.load_file(path)),
        ),
        "dcp.async_save": (
            lambda path: checkpoint.async_save(state, checkpoint_id=path, no_dist=True),
            lambda path: checkpoint.load(live, checkpoint_id=path, no_dist=True),
        ),
    }
    raw_bytes = sum(tensor.nbytes for tensor in state.values())
    best = {}
    for name, way in ways.items():
        rounds = [one_round(*way, raw_bytes) for _ in range(ROUNDS)]
        best[name] = {figure: min(one[figure] for one in rounds) for figure in rounds[0]}
    print(json.dumps(best))


if __name__ == "__main__":
    main()
