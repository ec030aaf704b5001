"""Keras scripts with a Run, each start of which is a new process."""

import pytest
from support import SLOW, command, cut_back, example, execute, expect_same_weights_after_kills
from warm import Warm

import trainback

NAN_SCRIPT = """
    import sys
    import keras, numpy as np, tensorflow as tf, trainback

    trainback.seed(0)
    tf.config.threading.set_inter_op_parallelism_threads(1)  # Refused once TensorFlow has started.
    x = np.ones((200, 2), "float32")
    x[150] = 0
    divide = keras.layers.Lambda(lambda x: 1 / x, name="divide")
    noise = keras.layers.GaussianDropout(0.1)
    model = keras.Sequential([keras.Input((2,)), noise, divide, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    trainback.Run(sys.argv[1], every=5).fit(model, x, x[:, 0], batch_size=4, shuffle=False)
"""


MASKS_SCRIPT = """
    import sys
    import keras, numpy as np, trainback

    dropouts = keras.layers.Dropout(0.5, seed=1), keras.layers.Dropout(0.5)
    model = keras.Sequential([keras.Input((64,)), *dropouts])
    run = trainback.Run(sys.argv[1], every=5)
    run.track(model=model)
    for _ in run.steps(range(15)):
        print([layer(np.ones(64), training=True).numpy().tobytes().hex() for layer in dropouts])
"""


def test_seeded_and_unseeded_dropout_go_on_alike_in_a_new_process(tf_python, tmp_path):
    train = Warm(tf_python, tmp_path, MASKS_SCRIPT)
    masks = train.execute(*train.words, "a").stdout.splitlines()
    assert len(set(masks)) == 15
    again = train.execute(*train.words, cut_back(tmp_path / "a", 5, tmp_path / "b"))
    assert again.stdout.splitlines() == masks[5:]


@SLOW
def test_the_example_ends_the_same_after_kills(tmp_path):
    def train(run):
        return example("keras_tfrecords.py", run, tmp_path / "data", "--every", 30, "--epochs", 4)

    expect_same_weights_after_kills(tmp_path, train)


@pytest.mark.parametrize("pipeline", [pytest.param([], marks=SLOW), ["--pipeline"]])
def test_a_misshapen_record_fails_the_replay_at_the_same_step(tmp_path, pipeline):
    run = tmp_path / "run"
    train = example(
        "keras_tfrecords.py", run, tmp_path / "data", "--every", 30, "--bad-record", 1500, *pipeline
    )
    assert execute(train).returncode == 1
    recorded = trainback.open(run).failure
    code, result = command("replay", run, "--", *train)
    failure = result["failure"]
    assert (code, result["reproduced"]) == (1, "identical")
    assert (failure["step"], failure["message"]) == (recorded.step, recorded.message)
    assert failure["step"] > 60
    assert "756" in failure["message"]
    (named,) = failure["records"]
    assert named["file"].endswith("train-3.tfrecord")
    assert (named["index"], named["offset"]) == (1500, 1500 * 838)


def test_replay_names_the_first_layer_that_is_not_finite(tf_python, tmp_path):
    train = Warm(tf_python, tmp_path, NAN_SCRIPT)
    train.words.append("run")
    assert b"NonFiniteError" in train.execute(*train.words).stderr
    result = train.command("replay", "run")
    failure = result["failure"]
    assert (result["code"], result["reproduced"], failure["step"]) == (1, "identical", 37)
    assert (failure["where"], failure["records"]) == ("divide (Lambda)", [{"index": 150}])
