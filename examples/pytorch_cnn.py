"""A PyTorch loop with most of what makes resuming hard: shuffling and augmentation in workers,
batch norm, dropout, bf16 autocast, gradient accumulation, a schedule and an averaged model.

Kill it at any moment and start it again: it ends with the same weights. With --bad-sample it fails,
and `trainback replay RUN -- python pytorch_cnn.py RUN --bad-sample N` names the sample.
"""

import random

import common
import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

import trainback

ACCUMULATED = 3


class Pictures(Dataset):
    def __init__(self, count: int, bad_sample: int | None) -> None:
        self.images, self.labels = common.pictures(count, seed=0)
        self.bad_sample = bad_sample

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = np.roll(self.images[index], np.random.randint(-2, 3), axis=1) / np.float32(255)
        pixels = torch.from_numpy(image)[None] + 0.05 * torch.randn(1, 28, 28)
        pixels = pixels.flip(2) if random.random() < 0.5 else pixels
        return pixels[:, :27] if index == self.bad_sample else pixels, self.labels[index]


def make_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(
        *block(1, 8), *block(8, 16), nn.Flatten(), nn.Dropout(), nn.Linear(400, 10)
    )


def main() -> None:
    parser = common.options(__doc__, epochs=3)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--bad-sample", type=int)
    options = parser.parse_args()

    trainback.seed(1234)
    dataset = Pictures(options.samples, options.bad_sample)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=options.workers)
    images, labels = map(torch.from_numpy, common.pictures(256, seed=1))
    model = make_model()
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)

    run = trainback.Run(options.run, every=options.every)
    run.track(model=model, averaged=averaged, optimizer=optimizer, scheduler=scheduler)
    for epoch in run.epochs(options.epochs):
        model.train()
        for x, y in run.steps(loader):
            with torch.autocast("cpu", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(x), y)
            (loss / ACCUMULATED).backward()
            if (run.step + 1) % ACCUMULATED == 0:
                optimizer.step()
                optimizer.zero_grad()
                averaged.update_parameters(model)
            run.log(loss=loss)
        scheduler.step()

        model.eval()
        with torch.no_grad():
            accuracy = (model(images[:, None] / 255).argmax(1) == labels).float().mean()
        run.log(val_accuracy=accuracy)
        print(f"epoch {epoch}: accuracy {accuracy:.3f}", flush=True)

    common.print_weights_hash([*model.state_dict().values(), *averaged.state_dict().values()])


if __name__ == "__main__":
    main()
