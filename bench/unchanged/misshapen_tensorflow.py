"""Trains on sharded TFRecords through plain tf.data, for bench/record_replay_tensorflow.py.

python misshapen_tensorflow.py function|fit|session
"""

import sys

import tensorflow as tf

v1 = tf.compat.v1


def parse(record):
    features = {"image": tf.io.FixedLenFeature([], tf.string)}
    example = tf.io.parse_single_example(
        record, features | {"label": tf.io.FixedLenFeature([], tf.int64)}
    )
    image = tf.cast(tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [28, 28, 1]), "float")
    image = tf.image.random_brightness(tf.image.random_flip_left_right(image / 255), 0.1)
    return tf.reshape(image, [784]), example["label"]


def dataset():
    files = tf.data.Dataset.from_tensor_slices(sorted(tf.io.gfile.glob("*.tfrecord")))
    records = files.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=tf.data.AUTOTUNE)
    return records.shuffle(1000).map(parse, tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)


def make_weights():
    return [tf.Variable(tf.random.normal(it, stddev=0.05)) for it in ([784, 128], [128, 10])]


def loss_of(weights, x, y):
    logits = tf.nn.dropout(tf.nn.relu(x @ weights[0]), 0.2) @ weights[1]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))


def with_function():
    tf.random.set_seed(0)
    weights, optimizer = make_weights(), tf.keras.optimizers.Adam()

    @tf.function
    def train_step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(weights, x, y)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    for x, y in dataset():
        train_step(x, y)


def with_fit():
    keras = tf.keras
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(128, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(10)
    model = keras.Sequential([keras.Input([784]), *layers])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(dataset(), verbose=0)


def with_session():
    v1.disable_v2_behavior()
    v1.set_random_seed(0)
    batches = v1.data.make_initializable_iterator(dataset())
    loss = loss_of(make_weights(), *batches.get_next())
    update = v1.train.AdamOptimizer().minimize(loss)
    with v1.Session() as session:
        session.run([v1.global_variables_initializer(), batches.initializer])
        while True:
            try:
                session.run([update, loss])
            except tf.errors.OutOfRangeError:
                break


{"function": with_function, "fit": with_fit, "session": with_session}[sys.argv[1]]()
