"""What `trainback record` costs a PyTorch script on a GPU: for each step, and for each snapshot.

Usage: gpu_overhead.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 2
BLOCKS = 9

# Times blocks of steps, and waits for the GPU only at the end of each.
SCRIPT = """
import json, sys, time, torch
from torch import nn

width, depth, tokens, steps, blocks = map(int, sys.argv[1:])
layers = (nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
          for _ in range(depth))
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
data = torch.randn(8, 16, tokens, width, device="cuda")
ends = []
for step in range(steps * blocks):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(data[step % 8]).float().pow(4).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % steps == steps - 1:
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
size = 12 * sum(it.numel() for it in model.parameters())
print(json.dumps([size, [later - sooner for sooner, later in zip(ends, ends[1:])]]))
"""

# Width, layers, tokens in each of 16 sequences, and steps in a block.
MODELS = {"small": (128, 2, 64, 100), "large": (768, 12, 1024, 10)}


def seconds_a_block(model: str, every: int | None) -> tuple[int, float]:
    """The state's bytes, and the median. Without `every` the script runs plainly."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        record = ["trainback", "record", "--every", every, "--keep", 2, "--"] if every else []
        words = [*record, sys.executable, "train.py", *MODELS[model], BLOCKS]
        done = subprocess.run([*map(str, words)], cwd=folder, capture_output=True, text=True)
    if done.returncode != 0 or (every and "recording to" not in done.stderr):
        sys.exit(done.stderr)
    size, seconds = json.loads(done.stdout)
    return size, statistics.median(seconds)


def main() -> None:
    for model, (*_, steps) in MODELS.items():
        rounds = [[seconds_a_block(model, it) for it in (None, 10**9)] for _ in range(ROUNDS)]
        plain, recorded = (min(it[side][1] for it in rounds) for side in range(2))
        size, saving = seconds_a_block(model, steps)
        print(
            f"{model}: a step takes {1e3 * plain / steps:.2f} ms plainly and "
            f"{1e3 * recorded / steps:.2f} ms under record ({recorded / plain - 1:+.1%}); "
            f"a snapshot of {size / 1e6:,.0f} MB every {steps} steps adds "
            f"{1e3 * (saving - recorded):.0f} ms"
        )


if __name__ == "__main__":
    main()
