"""The models of workloads/ in PyTorch, each with one batch of random values."""

from collections.abc import Callable, Sequence

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_input = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 3 * 128))
        self.attention_output = nn.Linear(128, 128)
        wide = nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)
        self.feed_forward = nn.Sequential(nn.LayerNorm(128), *wide)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.attention_input(x).unflatten(-1, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.attention_output(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Embedding(nn.Embedding):
    def __init__(self) -> None:
        super().__init__(256, 128)
        self.positions = nn.Parameter(torch.zeros(128, 128))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return super().forward(tokens) + self.positions


def make_workload(name: str) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    if name == "gpt":
        layers = [Embedding(), *(Block() for _ in range(4)), nn.LayerNorm(128), nn.Linear(128, 256)]
        return nn.Sequential(*layers), *torch.randint(256, (2, 16, 128))
    x, y = torch.rand(128, 28, 28, 1).permute(0, 3, 1, 2), torch.randint(10, (128,))
    if name == "mlp":
        layers = [nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10)]
        return nn.Sequential(*layers), x, y
    layers = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last), x, y


def make_optimizer(name: str, model: nn.Module) -> torch.optim.Optimizer:
    torch.set_flush_denormal(True)  # Adam's moments would slow the later steps.
    return (torch.optim.AdamW if name == "gpt" else torch.optim.Adam)(
        model.parameters(), fused=True
    )


def make_step(
    name: str, model: nn.Module, optimizer: torch.optim.Optimizer
) -> Callable[[Sequence[torch.Tensor]], torch.Tensor]:
    """The step takes a batch's inputs and targets, and returns its loss."""

    def step(batch: Sequence[torch.Tensor]) -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())
        loss.backward()
        if name == "gpt":
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


def on_one_batch(name: str) -> Callable[[], object]:
    model, *batch = make_workload(name)
    step = make_step(name, model, make_optimizer(name, model))
    return lambda: step(batch)
