"""A Lightning module, recorded by one callback.

Its schedule follows a mean over the epoch, which a resume in the middle of one has to bring back.
"""

from typing import Any

import common
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainback


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        hidden = nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2)
        self.layers = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))

    def loss(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(batch[0] / 255), batch[1])

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = self.loss(batch)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=1e-3)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
        return [optimizer], [{"scheduler": plateau, "monitor": "train_loss"}]


def loader(count: int, seed: int, shuffle: bool) -> DataLoader:
    dataset = TensorDataset(*map(torch.from_numpy, common.pictures(count, seed)))
    return DataLoader(dataset, batch_size=32, shuffle=shuffle)


def main() -> None:
    options = common.options(__doc__, epochs=5).parse_args()
    trainback.seed(1234)
    model = Classifier()
    run = trainback.Run(options.run, every=options.every)
    trainer = lightning.Trainer(
        callbacks=[trainback.lightning.Recorder(run)],
        max_epochs=options.epochs,
        accumulate_grad_batches=2,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(model, loader(2000, 0, shuffle=True), loader(256, 1, shuffle=False))
    common.print_weights_hash(model.state_dict().values())


if __name__ == "__main__":
    main()
