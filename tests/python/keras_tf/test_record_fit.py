"""An unchanged script that calls Keras's fit, under `trainback record`."""

import functools
import runpy
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_THOROUGH, SLOW, bits, execute, script
from unasked import expect_plain_result, later_draws, recording

import trainback
from trainback._adapters.keras import unasked

X = np.random.default_rng(0).normal(size=(22, 6))
Y = (X.sum(1) > 0).astype("int32")


def record(folder):
    return recording(folder, unasked, keras, keras.Model, "fit")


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
    own = np.random.default_rng(1)
    while True:
        rows = own.integers(22, size=5)
        yield X[rows], Y[rows]


def dataset():
    return tf.data.Dataset.from_tensor_slices((X.astype("float32"), Y)).shuffle(22).batch(6)


DATA = {
    "arrays": lambda: {
        "x": X,
        "y": Y,
        "batch_size": 5,
        "validation_split": 0.2,
        "class_weight": {0: 0.3, 1: 2.0},
    },
    "a dataset": lambda: {"x": dataset(), "validation_data": (X, Y)},
    "a PyDataset": lambda: {"x": Noisy(), "validation_data": Noisy()},
    "a generator": lambda: {"x": endless(), "steps_per_epoch": 3},
}


def fit(data, **settings):
    keras.utils.set_random_seed(5)
    layers = keras.layers
    hidden = [layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = keras.Sequential([*hidden, layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", **settings)
    history = model.fit(epochs=3, verbose=0, **DATA[data]()).history
    return bits(model.get_weights()), history, later_draws()


@pytest.mark.parametrize("data", DATA)
def test_fit_ends_as_it_does_alone(tmp_path, data):
    fitted = functools.partial(fit, data)
    expect_plain_result(tmp_path, record, fitted, 1 if IS_THOROUGH else 8)


def test_an_older_keras_has_one_graph_for_the_datasets_shapes(tmp_path, monkeypatch):
    class Watched(keras.layers.Dense):
        def call(self, x):
            traced.add(x.shape[0])
            return super().call(x)

    traced, model = set(), keras.Sequential([Watched(1)])
    model.compile("sgd", "mse")
    monkeypatch.setattr(keras, "__version__", "3.11.3")
    with record(tmp_path / "run"):
        model.fit(dataset(), verbose=0)
    assert trainback.open(tmp_path / "run").snapshots[-1] == 4 and traced == {None}


def test_weights_that_are_lost_end_the_run(tmp_path, monkeypatch):
    monkeypatch.setitem(DATA, "bad", lambda: {"x": np.full_like(X, np.nan), "y": Y})
    with record(tmp_path / "run"):
        assert len(fit("bad", run_eagerly=True)[1]["loss"]) == 3
    assert trainback.open(tmp_path / "run").failure.kind == "nonfinite"


def test_what_cannot_be_recorded_runs_as_ever(tmp_path, capsys):
    with record(tmp_path / "run"):
        assert len(fit("a dataset", steps_per_execution=2)[1]["loss"]) == 3
    assert "Model.fit is not recorded" in capsys.readouterr().err


SCRIPT = """
    import os, signal
    import numpy as np
    from tensorflow import keras

    class Dying(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            if int(self.model.optimizer.iterations) == int(os.environ.get("DIE_AT", -1)):
                os.kill(os.getpid(), signal.SIGKILL)

    keras.utils.set_random_seed(1)
    x = np.random.rand(40, 3)
    model = keras.Sequential([keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, x.sum(1), batch_size=7, epochs=3, verbose=0, callbacks=[Dying()])
    print([it.tolist() for it in model.get_weights()])
"""


@SLOW
def test_a_script_is_killed_and_ends_on_its_own_weights(tmp_path, capsys):
    words = script(tmp_path, SCRIPT)
    runpy.run_path(words[1], run_name="__main__")
    recorded = ["trainback", "record", "--out", tmp_path / "run", "--every", "4", "--", *words]
    killed = execute(recorded, {"DIE_AT": 11})
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL), killed.stderr
    resumed = execute(recorded)
    assert "goes on from step" in resumed.stderr
    assert resumed.stdout == capsys.readouterr().out
