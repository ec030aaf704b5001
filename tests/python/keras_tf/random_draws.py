"""Every kind of stateful random op that trainback covers, in every place where one can run.

As a script, it prints their bits in a process that has never imported trainback.
"""

import hashlib
import json

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
CALLS = 4


def all_ops(size, seed=None):
    """`size` is a tensor, and differs from call to call."""
    rows = tf.reshape(tf.range(size * 2), [size, 2])
    box = tf.image.sample_distorted_bounding_box([40, 50, 3], [[[0.1, 0.1, 0.9, 0.9]]], seed=5)
    classes = tf.constant([[3]], tf.int64)
    return [
        tf.nn.dropout(tf.ones([size, 3]), 0.5, seed=seed),
        *(
            tf.random.uniform([size], dtype=it, seed=seed)
            for it in (tf.half, tf.bfloat16, tf.double)
        ),
        *(tf.random.uniform([size], -3, 900, it, seed=seed) for it in (tf.int32, tf.int64)),
        *(tf.random.normal([size], dtype=it, seed=seed) for it in (tf.float32, tf.double)),
        tf.random.normal([], seed=seed),
        tf.random.truncated_normal([size, 7], seed=seed),
        tf.random.gamma([size], [0.5, 2.0], seed=seed),
        tf.random.shuffle(rows, seed=seed),
        tf.random.shuffle(rows[:, 0], seed=seed),
        tf.random.categorical(tf.zeros([2, 5]), size, seed=seed),
        tf.random.poisson([size], [3.0, 30.0], seed=seed),
        tf.random.log_uniform_candidate_sampler(classes, 1, 4, True, 50, seed=seed)[0],
        box[0],
    ]


def nested(size):
    inner = tf.function(lambda: tf.random.uniform([2]))
    branch = tf.cond(size > 3, lambda: tf.random.normal([2]), lambda: inner() * 2)
    _, looped = tf.while_loop(
        lambda at, _: at < size,
        lambda at, total: (at + 1, total / 2 + tf.random.uniform([2])),
        (0, tf.zeros([2])),
        parallel_iterations=1,
    )
    return [inner(), inner(), branch, looped]


def eager():
    return lambda size: [*all_ops(tf.constant(size)), *all_ops(tf.constant(size), seed=7)]


def function():
    compiled = tf.function(lambda size: [*all_ops(size), *all_ops(size, 7), *nested(size)])
    return lambda size: compiled(tf.constant(size))


def retraced_and_taped():
    compiled, weight = tf.function(lambda x: tf.nn.dropout(x * x, 0.5)), tf.Variable(2.0)

    def call(size):
        with tf.GradientTape() as tape:
            y = compiled(weight * tf.ones([8 + size % 2]))
        return [y, tape.gradient(y, weight), compiled(tf.ones([8]))]

    return call


def session(new_control_flow=True):
    (v1.enable_control_flow_v2 if new_control_flow else v1.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        v1.set_random_seed(3)
        given = v1.placeholder(tf.int32, [])
        outputs = all_ops(given) if new_control_flow else [tf.random.normal([given], name="a/b")]
        (running := v1.Session()).run(outputs, {given: 1})
        outputs += nested(given)  # The graph grows after the Session has run it.
        outputs.append(tf.random.uniform([2]) if new_control_flow else tf.add(given, 1, name="a"))
    v1.enable_control_flow_v2()
    graph.finalize()
    return lambda size: running.run(outputs, {given: size})


PLACES = {
    "eager": eager,
    "function": function,
    "retraced and taped": retraced_and_taped,
    "session": session,
    "session with frames": lambda: session(new_control_flow=False),
}


def made(place):
    tf.random.set_seed(11)
    return PLACES[place]()


def bits(call, number):
    outputs = call((5, 1, 6, 3)[number])
    return [hashlib.md5(np.asarray(it).tobytes()).hexdigest()[:8] for it in outputs]


if __name__ == "__main__":
    calls = ((it, made(it)) for it in PLACES)
    print(json.dumps({name: [bits(it, at) for at in range(CALLS)] for name, it in calls}))
