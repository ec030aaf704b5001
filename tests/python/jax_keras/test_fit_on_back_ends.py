"""Keras's fit on JAX and on PyTorch, without TensorFlow."""

from pathlib import Path

import pytest
import warm
from jax_scripts import expect_exact
from support import SLOW

CASES = Path(__file__).with_name("fit_cases.py").read_text()


@pytest.fixture(params=["jax", "torch"])
def python(request):
    return request.getfixturevalue(f"with_{request.param}")


def run_case(python, folder, *words):
    program = warm.Warm(python, folder, CASES)
    program.words += [folder / "run", *words]
    assert program.execute(*program.words).returncode == 0
    return program


@pytest.mark.parametrize("data", ["arrays", "rationed", "PyDataset", "generator"])
def test_under_record_it_ends_as_it_does_alone(python, tmp_path, data):
    run_case(python, tmp_path, "under_record", data)


@pytest.mark.parametrize("data", ["arrays", pytest.param("PyDataset", marks=SLOW)])
def test_through_a_run_it_resumes(python, tmp_path, data):
    run_case(python, tmp_path, "through_a_run", data)


@pytest.mark.parametrize("way", ["under_record", "through_a_run"])
def test_a_dataloader(with_torch, tmp_path, way):
    run_case(with_torch, tmp_path, way, "loader")


def test_a_replay_names_the_layer_whose_gradient_is_not_finite(python, tmp_path):
    failure = run_case(python, tmp_path, "blame").command("replay", "run")["failure"]
    assert "the gradient of inner (Dense) in step 0 is the first to hold NaN" in failure["message"]


def test_an_unchanged_script_is_killed_and_ends_on_its_own_weights(python, tmp_path):
    text = """
    import keras
    keras.utils.set_random_seed(1)
    x, epochs_ended = np.random.rand(40, 3), []
    model = keras.Sequential([keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: tick(),
        on_epoch_end=lambda epoch, logs: epochs_ended.append(epoch),
    )
    history = model.fit(x, x.sum(1), batch_size=8, epochs=4, callbacks=[watch])
    show(model.get_weights(), history.history, epochs_ended)
    """
    expect_exact(python, tmp_path, text, True)


def test_a_gan_with_its_own_train_step_and_two_optimizers(with_torch, tmp_path):
    text = """
    import keras, torch

    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker, self.judge = (
                keras.Sequential([keras.Input((4,)), keras.layers.Dense(it)]) for it in (4, 1)
            )
            self.built, self.turns = True, 0

        def compile(self):
            super().compile()
            self.for_maker = keras.optimizers.Adam(float(os.environ.get("RATE", 0.1)))
            self.for_judge = torch.optim.Adam(self.judge.parameters())

        def train_step(self, data):
            self.zero_grad()
            self.turns += 1
            loss = (self.judge(self.maker(torch.randn(8, 4)) - data["x"]) ** 2).mean() / self.turns
            loss.backward()
            self.for_judge.step()
            with torch.no_grad():
                weights = self.maker.trainable_weights
                self.for_maker.apply([it.value.grad for it in weights], weights)
            tick()
            return {"loss": loss}

    keras.utils.set_random_seed(1)
    gan = Gan()
    gan.compile()
    gan.fit({"x": np.random.rand(40, 4)}, batch_size=8, epochs=4, verbose=0)
    show(gan.get_weights())
    """
    killed = expect_exact(with_torch, tmp_path, text, True)
    assert killed.train(True, RATE=0.2).returncode == 1
    assert "for_maker/learning_rate was 0.1 and is now 0.2" in killed.err


def test_a_loop_of_the_scripts_own_builds_its_model_in_its_first_step(with_torch, tmp_path):
    text = """
    import keras

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.5)])
            self.head, self.optimizer = keras.layers.Dense(1), keras.optimizers.Adam()

        def call(self, x):
            return self.head(self.body(x, training=True))

    keras.utils.set_random_seed(1)
    net = Net()
    for turn in range(16):
        net.zero_grad()
        (net(np.random.rand(4, 2)) ** 2).mean().backward()
        net.optimizer.apply([it.value.grad for it in net.trainable_weights], net.trainable_weights)
        tick()
    show(net.get_weights())
    """
    expect_exact(with_torch, tmp_path, text, True)
