"""Meets a misshapen sample in its third epoch, for bench/record_replay.py.

python misshapen.py loop|trainer|lightning SAMPLES
"""

import sys
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BAD_SAMPLE = 1234


class Images(Dataset[dict[str, Any]]):
    def __init__(self, count: int) -> None:
        self.count, self.is_third_epoch = count, False

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        width = 783 if self.is_third_epoch and index == BAD_SAMPLE else 784
        return {"x": torch.rand(width), "labels": index % 10}


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10)
        self.layers = nn.Sequential(*layers)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": nn.functional.cross_entropy(self.layers(x), labels)}


def train_epoch(model: nn.Module, loader: DataLoader[Any], optimizer: Any) -> None:
    for at, batch in enumerate(loader):
        model(**batch)["loss"].backward()
        if (at + 1) % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()


def with_loop(model: nn.Module, images: Images) -> None:
    loader, optimizer = DataLoader(images, 32, shuffle=True), torch.optim.Adam(model.parameters())
    for epoch in range(4):
        images.is_third_epoch = epoch == 2
        train_epoch(model, loader, optimizer)


def with_trainer(model: nn.Module, images: Images) -> None:
    import transformers

    class Planter(transformers.TrainerCallback):
        def on_epoch_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            images.is_third_epoch = int(state.epoch or 0) == 2

    arguments = transformers.TrainingArguments(
        "trainer",
        num_train_epochs=4,
        per_device_train_batch_size=32,
        gradient_accumulation_steps=4,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    transformers.Trainer(model, arguments, train_dataset=images, callbacks=[Planter()]).train()


def with_lightning(model: nn.Module, images: Images) -> None:
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def on_train_epoch_start(self) -> None:
            images.is_third_epoch = self.current_epoch == 2

        def training_step(self, batch: Any) -> Any:
            return self.model(**batch)["loss"]

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters())

    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(max_epochs=4, accumulate_grad_batches=4, **quiet)
    trainer.fit(Module(), DataLoader(images, 32, shuffle=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    way = {"loop": with_loop, "trainer": with_trainer, "lightning": with_lightning}[sys.argv[1]]
    way(Classifier(), Images(int(sys.argv[2])))
