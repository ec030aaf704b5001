"""As steps.py, for the cnn in TensorFlow: in a tf.function, or with `session` in a v1 Session.

Its batches come from tf.data, and its dropout is a stateful op.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parents[1]))
from thread_time import seconds_beside

TURN = 2
SHAPES = [3, 3, 1, 32], [32], [3, 3, 32, 64], [64], [1600, 10], [10]
v1 = tf.compat.v1


def loss_of(weights, x, y):
    for kernel, bias in (weights[0:2], weights[2:4]):
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "VALID") + bias), 2, 2, "VALID")
    logits = tf.nn.dropout(tf.reshape(x, [-1, 1600]), 0.5) @ weights[4] + weights[5]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))


def main(in_session: bool) -> None:
    if in_session:
        v1.disable_eager_execution()
    tf.random.set_seed(0)
    made = np.random.default_rng(0)
    rows = made.random((1280, 28, 28, 1), np.float32), made.integers(10, size=1280)
    data = tf.data.Dataset.from_tensor_slices(rows).shuffle(1280).repeat().batch(128).prefetch(1)
    weights = [tf.Variable(tf.random.normal(it, stddev=0.05)) for it in SHAPES]
    if in_session:
        loss = loss_of(weights, *v1.data.make_one_shot_iterator(data).get_next())
        update, session = v1.train.AdamOptimizer().minimize(loss), v1.Session()
        session.run(v1.global_variables_initializer())
        session.run(loss)
        batches = itertools.repeat(None)
    else:
        optimizer, batches = tf.keras.optimizers.Adam(), iter(data)

        @tf.function
        def train_step(x, y):
            with tf.GradientTape() as tape:
                loss = loss_of(weights, x, y)
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return loss

        train_step(*next(batches))
    frameworks_threads = list(Path("/proc/self/task").iterdir())
    start, total = time.perf_counter(), 0.0
    for count, batch in enumerate(batches, 1):
        total += session.run([update, loss])[1] if in_session else float(train_step(*batch))
        if count % TURN == 0:
            print(time.perf_counter() - start, seconds_beside(frameworks_threads), flush=True)
            if not sys.stdin.readline():
                return
            start = time.perf_counter()


main(sys.argv[2] == "session")
