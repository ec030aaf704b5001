"""Keras's fit on whichever back end is loaded. Usage: fit_cases.py FOLDER FUNCTION [ARGUMENT]"""

import contextlib
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
from keras import layers
from support import bits, expect_exact_resumes
from unasked import expect_plain_result, later_draws, recording

import trainback
from trainback._adapters.keras import private_api, unasked

X = np.random.default_rng(0).normal(size=(20, 6))
Y = (X.sum(1) > 0).astype("int32")
ON_TORCH = keras.backend.backend() == "torch"
if ON_TORCH:
    import torch


class Noisy(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.rows = np.arange(20)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.rows[5 * index : 5 * index + 5]
        return X[rows] + np.random.rand(5, 6), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.rows)


def endless():
    while True:
        rows = np.random.randint(20, size=5)
        yield X[rows], Y[rows]


def loader():
    rows = torch.utils.data.TensorDataset(torch.tensor(X).float(), torch.tensor(Y))
    return torch.utils.data.DataLoader(rows, 5, shuffle=True)


DATA = {
    "arrays": lambda: {
        "x": X,
        "y": Y,
        "batch_size": 5,
        "validation_split": 0.25,
        "class_weight": {0: 0.3},
    },
    "rationed": lambda: {"x": X, "y": Y, "batch_size": 5, "steps_per_epoch": 3},
    "PyDataset": lambda: {"x": Noisy(), "validation_data": Noisy(), "steps_per_epoch": 4},
    "generator": lambda: {"x": endless(), "steps_per_epoch": 3},
    "loader": lambda: {"x": loader(), "validation_data": loader()},
}


class Averaging(keras.callbacks.Callback):
    """It has no state_dict. A compiled step never sees the new rate, and an eager one does."""

    def on_train_begin(self, logs):
        self.average, self.seen = None, []

    def on_train_batch_end(self, batch, logs):
        weights = self.model.get_weights()
        self.average = [(a + b) / 2 for a, b in zip(self.average or weights, weights, strict=True)]
        self.seen.append(logs["loss"])

    def on_epoch_end(self, epoch, logs):
        self.model.get_layer("drop").rate /= 2


def fitted(fit, data):
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(5)
    hidden = [layers.Dense(4), layers.Dropout(0.4, name="drop")]
    if ON_TORCH:
        own = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.2))
        hidden.append(layers.TorchModuleWrapper(own, output_shape=(None, 4)))
    model = keras.Sequential([*hidden, layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy")
    averaging = Averaging()
    plateau = keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=0.5)
    history = fit(model, epochs=3, verbose=2, callbacks=[averaging, plateau], **DATA[data]())
    more = [torch.rand(1), own[0].running_mean] if ON_TORCH else []
    arrays = [*model.get_weights(), *averaging.average, *more]
    return bits(arrays), history.history, averaging.seen, model.get_layer("drop").rate


def under_record(folder, data):
    def record(where):
        return recording(where, unasked, keras, keras.Model, "fit")

    def train():
        return fitted(lambda model, **given: model.fit(**given), data), later_draws()

    if data in ("PyDataset", "generator") and private_api.reads_ahead():
        expected = train()
        with record(folder):
            assert train() == expected
        assert not list(folder.glob("snapshots/*"))
    else:
        expect_plain_result(folder, record, train, steps=[-3])


def through_a_run(folder, data):
    expect_exact_resumes(folder, lambda run: fitted(run.fit, data), [-3])


def blame(folder):
    """The forward pass is finite, and the square root's gradient at 0 is not."""

    def root(x):
        return keras.ops.sqrt(keras.ops.relu(x) * 0)

    dense = layers.Dense(2, name="inner")
    model = keras.Sequential([keras.Input((6,)), dense, layers.Lambda(root), layers.Dense(1)])
    model.compile("sgd", "mse")
    with contextlib.suppress(trainback.NonFiniteError):
        trainback.Run(folder).fit(model, X, Y, batch_size=5, verbose=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
