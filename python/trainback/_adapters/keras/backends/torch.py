"""On PyTorch, the step is Keras's own function."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from torch.utils.data import DataLoader

from trainback._adapters.keras.step import ClassWeights, TrainStep, as_numpy


class _Step(TrainStep):
    _function: Any = None

    def begin_epoch(self) -> None:
        self.model.train()

    def end_epoch(self) -> None:
        self.model.eval()

    def __call__(self, batch: Any) -> Any:
        self._function = self._function or self._make_function()
        return self._function([self.weighted(self.as_tensors(batch))])

    def as_tensors(self, batch: Any) -> Any:
        def convert(part: Any) -> Any:
            is_foreign = hasattr(part, "__array__") and not torch.is_tensor(part)
            return keras.ops.convert_to_tensor(as_numpy(part)) if is_foreign else part

        return keras.tree.map_structure(convert, batch)

    def gradients(self, loss_of: Callable[[], Any], variables: list[Any]) -> list[Any]:
        return list(
            torch.autograd.grad(loss_of(), [it.value for it in variables], allow_unused=True)
        )

    def orders_of(self, adapter: Any) -> Callable[[], Any]:
        return lambda: np.concatenate(list(adapter.get_torch_dataloader().batch_sampler))

    def open_iterator(self, data: Any, is_spare: bool) -> None:
        """Keras reads any data through a DataLoader, and each iterator of one draws a seed."""
        if not isinstance(data, DataLoader):
            torch.empty((), dtype=torch.int64).random_()
        elif is_spare:
            iter(data)


def step_for(model: Any, class_weight: ClassWeights, spec: Any, unasked: bool) -> TrainStep:
    return _Step(model, class_weight)
