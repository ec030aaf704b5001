"""What a restart checks of Keras's objects, and what it does when a change is accepted."""

import keras
import numpy as np
import pytest

import trainback


def fit(folder, epochs, on_change="stop", rate=0.1, momentum=0.5, drop=0.1, batch=4):
    trainback.seed(1)
    layers = [keras.Input([3]), keras.layers.Dropout(drop), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(rate, momentum), "mse", run_eagerly=True)
    x = np.linspace(0, 1, 24, dtype="float32").reshape(8, 3)
    trainback.Run(folder, on_change=on_change).fit(model, x, x[:, :1], batch, epochs, verbose=0)
    return model.optimizer


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rate": 0.01}, "learning_rate was 0.1 and is now 0.01"),
        ({"momentum": 0.9}, "momentum was 0.5 and is now 0.9"),
        ({"drop": 0.2}, r"rate=0\.1.* and is now Dropout\(.*rate=0\.2"),
        ({"batch": 2}, "the batch size was 4 and is now 2"),
    ],
)
def test_another_setting_stops_a_restart_and_applies_once_accepted(tmp_path, change, words):
    fit(tmp_path, 1)
    with pytest.raises(trainback.Error, match=words):
        fit(tmp_path, 2, **change)
    optimizer = fit(tmp_path, 2, "accept", **change)
    assert optimizer.learning_rate.numpy() == np.float32(change.get("rate", 0.1))
    assert optimizer.iterations.numpy() >= 4


def test_the_callbacks_see_the_end_of_each_epoch_once(tmp_path):
    ends = []

    def fit(folder, epochs, stop_at=None):
        def stop(batch, logs):
            if run.step == stop_at:
                raise KeyboardInterrupt

        trainback.seed(1)
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)
        x, run = np.linspace(0, 1, 24, dtype="float32").reshape(8, 3), trainback.Run(folder)
        noting = keras.callbacks.LambdaCallback(
            on_train_batch_begin=stop, on_epoch_end=lambda epoch, logs: ends.append(epoch)
        )
        callbacks = [noting, keras.callbacks.CSVLogger(f"{folder}.csv")]
        return run.fit(model, x, x[:, :1], 4, epochs, verbose=0, callbacks=callbacks).history

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "parts", 2, stop_at=2)
    histories = [fit(tmp_path / "parts", epochs) for epochs in (2, 3, 3)]
    assert ends == [0, 1, 2]
    assert histories[1] == histories[2] == fit(tmp_path / "whole", 3)
    assert (tmp_path / "parts.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_an_optimizer_that_nobody_tracks_stops_a_loop_of_the_scripts_own(tmp_path):
    weight, optimizer = keras.Variable([1.0]), keras.optimizers.Adam()
    run = trainback.Run(tmp_path)
    run.track(weight=weight)
    with pytest.raises(trainback.Error, match=r"`optimizer`, a keras.Adam, changes"), run:
        for _ in run.steps(range(9)):
            optimizer.apply([keras.ops.ones(1)], [weight])
