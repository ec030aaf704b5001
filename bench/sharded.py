"""Saves 1 GB that FSDP2 has sharded over four ranks, beside torch.distributed.checkpoint.

Each saver has processes of its own, so that neither finds memory that the other has touched.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RANKS, LAYERS, WIDTH, SAVES = 4, 20, 2048, 3


def memory(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10


def as_rank(saver: str, folder: Path) -> None:
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict
    from torch.distributed.fsdp import fully_shard

    import trainback

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{folder}/{saver}.store", rank=rank, world_size=RANKS)
    trainback.seed(0)
    layers = [fully_shard(torch.nn.Linear(WIDTH, WIDTH)) for _ in range(LAYERS)]
    model = fully_shard(torch.nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    trainback.seed(rank)

    def update() -> None:
        """With random gradients: the passes would take the time, and hide the peak of a save."""
        for weight in model.parameters():
            weight.grad = torch.empty_like(weight)
            weight.grad.to_local().normal_(std=1e-3)
            optimizer.step()
            weight.grad = None

    def timed(save: Any) -> float:
        dist.barrier()
        start = time.perf_counter()
        save()
        return time.perf_counter() - start

    update()
    share = 3 * sum(it.to_local().nbytes for it in model.parameters())
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before, stalls = memory("VmRSS"), []
    if saver == "trainback":
        with trainback.Run(folder / saver, every=1) as run:
            run.track(model=model, optimizer=optimizer)
            steps = run.steps(range(SAVES + 1))
            next(steps)
            for step in range(1, SAVES + 1):
                update()
                stalls.append(timed(lambda: next(steps)))
                while step not in trainback.open(folder / saver).snapshots:
                    time.sleep(0.05)
            peak = memory("VmHWM")
            next(steps, None)
    else:
        pending: list[Any] = []

        def save() -> None:
            weights, slots = get_state_dict(model, optimizer)
            place = folder / saver / str(len(pending) + 1)
            pending.append(
                dcp.async_save({"model": weights, "optimizer": slots}, checkpoint_id=place)
            )

        for _ in range(SAVES):
            update()
            stalls.append(timed(save))
            pending[-1].result()
        peak = memory("VmHWM")
    print(json.dumps({"stalls": stalls, "memory": (peak - before) / share, "share": share}))
    dist.destroy_process_group()


def measure(saver: str, folder: Path, first_files: str) -> dict[str, float]:
    words = [sys.executable, __file__, "--rank-of", saver, "--folder", str(folder)]
    # Without the threshold, the C library keeps the memory of tensors that have been freed.
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "MALLOC_MMAP_THRESHOLD_": "131072",
    }
    processes = [
        subprocess.Popen(
            words, env=os.environ | variables | {"RANK": str(it)}, stdout=subprocess.PIPE
        )
        for it in range(RANKS)
    ]
    ranks = [json.loads(it.communicate()[0]) for it in processes]
    size = sum(it.stat().st_size for it in (folder / saver).glob(first_files))
    shutil.rmtree(folder / saver)
    return {
        "stall": statistics.median(map(max, zip(*(it["stalls"] for it in ranks), strict=True))),
        "bytes": size / 1e6,
        "memory": max(it["memory"] for it in ranks),
        "state": sum(it["share"] for it in ranks) / 1e6,
    }


def show(what: str, value: float, most: float | None = None) -> bool:
    """Returns whether it misses its target."""
    verdict = "" if most is None else f"  (at most {most:.4g}{', MISSED' * (value > most)})"
    print(f"{what:<62}{value:10.4g}{verdict}", flush=True)
    return most is not None and value > most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifest-program", default=ROOT / "build/bench/bench_manifest")
    parser.add_argument("--rank-of", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    options = parser.parse_args()
    if options.rank_of:
        as_rank(options.rank_of, options.folder)
        return 0
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        theirs = measure("async_save", folder, "1/*")
        ours = measure("trainback", folder, "snapshots/000000000000.tbs*")
        many = json.loads(
            subprocess.check_output([options.manifest_program, folder / "many", "1024"])
        )
    missed = [
        show("the state, MB", ours["state"]),
        show("async_save: the slowest rank's stall, s", theirs["stall"]),
        show("trainback: the same", ours["stall"], theirs["stall"]),
        show("async_save: a checkpoint, MB", theirs["bytes"]),
        show("trainback: a snapshot without a base, MB", ours["bytes"], theirs["bytes"]),
        show("async_save: a rank's extra memory, in its shares", theirs["memory"]),
        show("trainback: the same", ours["memory"], 1.2),
        show("1,024 ranks: the manifest, kB", many["bytes"] / 1e3),
        show("1,024 ranks: opening it, ms", many["open_ms"]),
        show(
            "1,024 ranks: one rank's slice file, nearly all its table, kB", many["part_bytes"] / 1e3
        ),
        show("1,024 ranks: opening both, and finding that rank's slices, ms", many["read_ms"]),
    ]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
