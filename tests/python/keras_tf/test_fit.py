import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import bits, cut_back, expect_exact_resumes

import trainback
from trainback._adapters.keras.private_api import is_before_3_16

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).random((22, 4, 4, 1))
Y = np.arange(22) % 3


def make_model(optimizer="adam", seed=6):
    keras.utils.clear_session(free_memory=False)
    trainback.seed(seed)
    body = layers.RandomFlip(), layers.Flatten(), layers.Dropout(0.2, seed=1), layers.Dense(5)
    head = layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((4, 4, 1)), *body, *head])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def rows():
    return tf.data.Dataset.from_tensor_slices((X.astype("float32"), Y))


def noisy(x, y):
    return x + tf.random.normal(tf.shape(x)), y


def augmented():
    flip = layers.RandomFlip(seed=3)
    return rows().shuffle(9).batch(8).map(lambda x, y: (flip(x), y)).prefetch(2)


def mapped():
    scale = tf.constant(2.0)
    doubled = rows().shuffle(9).map(lambda x, y: (x * scale, y), num_parallel_calls=2).batch(4)
    return doubled.map(lambda x, y: (x - 1, y)).with_options(tf.data.Options()).prefetch(2)


class Batches(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order = np.arange(22)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        chosen = self.order[8 * index : 8 * index + 8]
        return X[chosen] + np.random.normal(), Y[chosen]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def endless():
    while True:
        chosen = np.random.choice(22, 8)
        yield X[chosen], Y[chosen]


INPUTS = {
    "arrays": lambda: {
        "x": X,
        "y": Y,
        "batch_size": 6,
        "validation_split": 0.25,
        "class_weight": {0: 2.0},
    },
    "shuffled": lambda: {"x": rows().shuffle(9).batch(8).prefetch(2)},
    "mapped": lambda: {"x": mapped()},
    "unknown length": lambda: {"x": rows().filter(lambda x, y: y >= 0).shuffle(9).batch(8)},
    "random ops": lambda: {"x": rows().shuffle(9).map(noisy, num_parallel_calls=2).batch(8)},
    "augmented": lambda: {"x": augmented()},
    "repeated": lambda: {"x": rows().shuffle(9).repeat().batch(8), "steps_per_epoch": 3},
    "rationed": lambda: {"x": rows().shuffle(9).batch(4), "steps_per_epoch": 3},
    "PyDataset": lambda: {"x": Batches()},
    "generator": lambda: {"x": endless(), "steps_per_epoch": 3},
}


@pytest.mark.parametrize("kind", INPUTS)
def test_fit_resumes_in_the_middle_of_an_epoch(tmp_path, kind, capsys):
    def train(run):
        model = make_model()
        history = run.fit(model, epochs=3, verbose=0, **INPUTS[kind]())
        return bits(model.get_weights()), history.history, history.epoch

    steps = {"arrays": [0, 2, 3, 7, 9], "mapped": [10]}.get(kind, [7])
    assert expect_exact_resumes(tmp_path, train, steps)[2] == [0, 1, 2]
    assert "not an exact resume" not in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["shuffled", "unknown length", "repeated"])
def test_fit_on_tf_data_gives_the_bits_of_kerass_own(tmp_path, capsys, kind):
    results = []
    for fit in (keras.Model.fit, trainback.Run(tmp_path).fit):
        model = make_model()
        # An older Keras fails on a class beyond the last one given.
        weights = {1: 3.0, 3: 1.0} if is_before_3_16() else {1: 3.0}
        arguments = INPUTS[kind]() | {"validation_data": (X, Y), "class_weight": weights}
        history = fit(model, epochs=3, verbose=0, **arguments)
        results.append((bits(model.get_weights()), history.history))
    if kind == "unknown length" and is_before_3_16():
        assert "runs part of one more step" in capsys.readouterr().err
    else:
        assert results[0] == results[1]


class Denoiser(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = keras.Sequential([keras.Input((4, 4, 1)), layers.Dense(1)])
        self.error = keras.metrics.Mean(name="error")

    def train_step(self, x):
        with tf.GradientTape() as tape:
            error = tf.reduce_mean((self.inner(x + self.noise(tf.shape(x))) - x) ** 2)
        self.optimizer.apply(tape.gradient(error, self.trainable_weights), self.trainable_weights)
        return {"error": self.error(error)}

    def noise(self, shape):
        return tf.random.get_global_generator().normal(shape)


def test_a_model_that_has_only_a_train_step(tmp_path):
    def train(run):
        trainback.seed(1)
        model = Denoiser()
        model.compile("adam")
        history = run.fit(model, X, batch_size=8, epochs=2, verbose=0)
        return bits(model.get_weights()), history.history

    expect_exact_resumes(tmp_path, train, [4])


class FirstSight(keras.callbacks.Callback):
    """Notes the optimizer as each step finds it."""

    def __init__(self):
        self.seen = []

    def on_train_batch_begin(self, batch, logs):
        self.seen.append(bits(self.model.optimizer.variables))


def test_a_new_model_of_another_seed_has_adams_slots_and_its_frozen_layer_at_once(tmp_path):
    def train(folder, seed):
        model, sight = make_model(seed=seed), FirstSight()
        model.layers[3].trainable = False
        trainback.Run(folder, every=2).fit(model, X, Y, 6, verbose=0, callbacks=[sight])
        return sight.seen[-2:], bits(model.get_weights())

    unbroken = train(tmp_path / "a", 1)
    assert train(cut_back(tmp_path / "a", 2, tmp_path / "b"), 2) == unbroken


class Scores(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["score"] = [5, 1, 2, 3, 4, 5, 6, 7][epoch]


def test_callbacks_remember_their_best_and_their_patience(tmp_path):
    def train(run):
        model = make_model(keras.optimizers.Adam(use_ema=True))
        watching = {"monitor": "score", "mode": "min"}
        best = tmp_path / "best.weights.h5"
        callbacks = [
            Scores(),
            keras.callbacks.ReduceLROnPlateau(patience=2, **watching),
            keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True, **watching),
            keras.callbacks.ModelCheckpoint(
                best, save_best_only=True, save_weights_only=True, **watching
            ),
        ]
        history = run.fit(model, X, Y, batch_size=11, epochs=8, callbacks=callbacks, verbose=0)
        return bits(model.get_weights()), history.history, best.stat().st_mtime_ns

    history = expect_exact_resumes(tmp_path, train, [5, 8, 12])[1]
    assert history["learning_rate"] == pytest.approx([1e-3] * 4 + [1e-4] * 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_tape_loop_with_every_global_generator(tmp_path, compiled):
    def train(run):
        model, optimizer, mean = make_model(), keras.optimizers.Adam(), keras.metrics.Mean()
        count = tf.Variable(0)

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(
                    keras.losses.sparse_categorical_crossentropy(y, model(x, training=True))
                )
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            mean(loss)
            count.assign_add(1)
            return loss

        step = tf.function(step) if compiled else step
        run.track(model=model, optimizer=optimizer, mean=mean, count=count)
        for x, y in run.steps(rows().shuffle(9).batch(11), epochs=3):
            noise = (
                tf.random.normal([])
                + keras.random.normal([])
                + tf.random.get_global_generator().normal([])
            )
            run.log(loss=step(x + noise, y))
        return bits([*model.get_weights(), mean.result()]), int(count), int(optimizer.iterations)

    assert expect_exact_resumes(tmp_path, train, [0, 3, 6])[1:] == (6, 6)


def test_stateless_uniform_is_tensorflows():
    for seed in ((1, 2), (-5, 2**40)):
        theirs = tf.random.stateless_uniform([3, 7], seed=tf.constant(seed, tf.int64))
        assert bits([trainback.random.stateless_uniform([3, 7], seed)]) == bits([theirs])


def test_what_fit_cannot_do_is_refused(tmp_path):
    run = trainback.Run(tmp_path)
    with pytest.raises(trainback.Error, match="compile the model"):
        run.fit(keras.Sequential([layers.Dense(1)]), X, Y)
    with pytest.raises(trainback.Error, match=r"one number of rows.*\[3, 22\]"):
        run.fit(make_model(), X, Y[:3])
    run.fit(make_model(), X, Y, verbose=0)
    with pytest.raises(trainback.Error, match="one fit"):
        run.fit(make_model(), X, Y)
    wider = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), layers.Dense(3)])
    wider.compile("adam", "sparse_categorical_crossentropy")
    with pytest.raises(trainback.Error, match="cannot restore model"):
        trainback.Run(tmp_path).fit(wider, X, Y)
