"""A bundle of a Keras fit, which stands in for its tf.data pipeline."""

from warm import Warm

SCRIPT = """
    import os, sys
    import keras
    import tensorflow as tf
    import trainback

    trainback.seed(0)
    offset = float(os.environ.get("OFFSET", 21))

    def example(number):
        x = tf.random.normal([3]) / (tf.cast(number, "float32") - offset)
        return x, tf.ones([1])

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = tf.data.Dataset.range(32).map(example).batch(4)
    trainback.Run(sys.argv[1], every=100).fit(model, data, epochs=2, verbose=0)
"""


def test_a_random_augmentations_nan_comes_back_whatever_the_dataset_now_gives(tf_python, tmp_path):
    train = Warm(tf_python, tmp_path, SCRIPT)
    train.words.append("run")
    train.execute(*train.words)
    assert train.command("bundle", "run", "-o", "failure.tbk")["bundle"]["from"] == 4
    result = train.command("replay", "failure.tbk", OFFSET=0.5)
    assert (result["code"], result["step"], result["reproduced"]) == (1, 5, "identical")
    assert result["explanation"]["made"] == "batch/0"
