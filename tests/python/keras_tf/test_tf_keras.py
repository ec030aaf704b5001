"""tf_keras's fit and its layers in a loop of the script's, under `record` and through a Run."""

import pytest
from support import SLOW
from tf_scripts import expect_exact, whole_text
from warm import Warm

START = """
    import tf_keras as keras
    from tf_keras import callbacks, layers, optimizers
    keras.utils.set_random_seed(1)
    class Counting(callbacks.Callback):
        seen = 0
        def on_train_batch_end(self, batch, logs):
            self.seen += 1
            tick()
    class Noisy(keras.utils.Sequence):
        def __init__(self): self.rows = np.arange(40)
        def __len__(self): return 5
        def __getitem__(self, at):
            rows = self.rows[8 * at : 8 * at + 8]
            return X[rows], Y[rows]
        def on_epoch_end(self): np.random.shuffle(self.rows)
    def endless():
        own = np.random.default_rng(1)
        while True:
            yield X[(rows := own.integers(40, size=5))], Y[rows]
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(40).batch(9)
    model = keras.Sequential([
        layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.2),
        layers.GaussianNoise(0.1, seed=4), layers.Dropout(0.1, seed=5), layers.Reshape((2, 3, 1)),
        layers.RandomFlip(), layers.Flatten(), layers.Dense(1),
    ])
    counting = Counting()
"""
FIT = """
    model.compile(optimizers.{optimizer}, "mse", ["mae"], run_eagerly={eager})
    fit = model.fit
    if "RUN" in os.environ:
        import trainback
        fit = lambda *args, **kwargs: trainback.Run("run", every=3).fit(model, *args, **kwargs)
    plateau = callbacks.ReduceLROnPlateau("loss", 0.5, 1, min_delta=9)
    called = [counting, plateau, callbacks.CSVLogger("log")]
    history = fit({data}, epochs=3, verbose=0, callbacks=called)
    show(*model.get_weights(), counting.seen, *history.history.values(), *open("log"))
"""
LOOP = """
    optimizer, attention = optimizers.{optimizer}, layers.MultiHeadAttention(1, 2, dropout=0.1)
    @{compile}
    def step(x, y):
        with tf.GradientTape() as tape:
            x = attention(x[None], x[None], training=True)[0]
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.minimize(loss, model.trainable_weights + attention.weights, tape=tape)
        return loss
    for epoch in range(3):
        for at in range(0, 40, 8):
            step(X[at : at + 8], Y[at : at + 8])
            tick()
    show(*model.get_weights())
"""


def fit(data, optimizer="Adam(0.01)", eager=False):
    return START + FIT.format(data=data, optimizer=optimizer, eager=eager)


def case(name, text, under_record=True, marks=SLOW):
    return pytest.param(text, under_record, id=name, marks=marks)


CASES = [
    case("arrays", fit("X, Y, batch_size=7, validation_split=0.2"), marks=()),
    case("a dataset", fit("data, validation_data=(X, Y)", "legacy.Adam(0.01)"), False),
    case("a Sequence", fit("Noisy()", "legacy.RMSprop(0.01)", eager=True)),
    case("a Sequence through a Run", fit("Noisy(), validation_data=Noisy()"), False),
    case("a generator", fit("endless(), steps_per_epoch=5")),
    case("a stream", fit("data.repeat(), steps_per_epoch=6")),
    case(
        "class weights",
        fit("X, (Y > 0) * 1.0, batch_size=6, steps_per_epoch=5, class_weight={0: 2, 1: 1}"),
    ),
    case(
        "an eager loop",
        START + LOOP.format(optimizer="legacy.Adam()", compile="(lambda it: it)"),
        marks=(),
    ),
    case("a compiled loop", START + LOOP.format(optimizer="AdamW()", compile="tf.function")),
]


@pytest.mark.parametrize(("text", "under_record"), CASES)
def test_a_killed_script_ends_on_its_plain_bits(
    text, under_record, tf_python, plain_python, tmp_path
):
    expected = plain_python(tmp_path / "plain", whole_text(text))
    expect_exact(tf_python, tmp_path, text, expected, kills=(8,), under_record=under_record)


def test_what_fit_cannot_record_is_named(tf_python, tmp_path):
    text = START + '    model.compile("sgd", "mse", steps_per_execution=2); model.fit(X, Y)'
    script = Warm(tf_python, tmp_path, whole_text(text))
    assert script.train(under_record=True).returncode == 0
    assert "is not recorded" in script.err and "steps_per_execution is above 1" in script.err
