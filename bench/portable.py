"""A portable step's time over a stock one's.

    portable.py [WORKLOAD...]

A process of each kind has the same model, and the two take turns. The ratio is that of their best
rounds.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
from torch_workloads import on_one_batch

import trainback

TARGETS = {"mlp": 1.6, "cnn": 1.0, "gpt": 1.15, "llama": None, "resnet18": None}
ROUNDS = 7
SECONDS_A_ROUND = 0.3


def library_step(workload: str) -> Callable[[], None]:
    import transformers

    if workload == "llama":
        config = transformers.LlamaConfig(
            vocab_size=4096,
            hidden_size=256,
            intermediate_size=688,
            num_hidden_layers=4,
            num_attention_heads=8,
        )
        model, ids = transformers.LlamaForCausalLM(config), torch.randint(4096, (8, 128))
        batch = {"input_ids": ids, "labels": ids}
    else:
        config = transformers.ResNetConfig(
            hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic"
        )
        model = transformers.ResNetForImageClassification(config)
        batch = {"pixel_values": torch.randn(16, 3, 112, 112), "labels": torch.randint(2, (16,))}
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

    return step


def serve(workload: str, is_portable: bool, pipe: Connection) -> None:
    if is_portable:
        trainback.portable()
    step = library_step(workload) if TARGETS[workload] is None else on_one_batch(workload)
    step()
    while pipe.recv():
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS_A_ROUND:
            step()
            steps += 1
        seconds = (time.perf_counter() - start) / steps
        time.sleep(0.25)  # OpenMP's threads spin this long, and would slow the other process.
        pipe.send(seconds)


def best_times(workload: str) -> list[float]:
    context, pipes = multiprocessing.get_context("spawn"), []
    for is_portable in (False, True):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(workload, is_portable, theirs), daemon=True).start()
        pipes.append(ours)
    rounds = [[it.send(True) or it.recv() for it in pipes] for _ in range(ROUNDS)]
    for pipe in pipes:
        pipe.send(False)
    return [min(it) for it in zip(*rounds, strict=True)]


def main() -> bool:
    missed = False
    for workload in sys.argv[1:] or TARGETS:
        stock, portable = best_times(workload)
        target = TARGETS[workload]
        is_over = target is not None and portable / stock > target
        note = f"  MISSED the target of {target}" if is_over else ""
        times = f"stock {stock * 1e3:.2f} ms, portable {portable * 1e3:.2f} ms"
        print(f"{workload:9}{times}, ratio {portable / stock:.2f}{note}", flush=True)
        missed |= is_over
    return missed


if __name__ == "__main__":
    sys.exit(main())
