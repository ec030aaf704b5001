"""TensorFlow's stateful random ops keep their own bits, and their counters can be read and set."""

import gc
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import random_draws
import tensorflow as tf
from random_draws import CALLS, PLACES, bits, made
from surface import expect_surface

import trainback
from trainback.tensorflow import get_random_state, op_counters, set_random_state


@pytest.fixture(scope="module")
def own_bits(plain_python, tmp_path_factory):
    script = Path(random_draws.__file__).read_text()
    return json.loads(plain_python(tmp_path_factory.mktemp("draws"), script))


@pytest.mark.parametrize("place", PLACES)
def test_the_bits_are_tensorflows_own_and_go_on_from_a_saved_state(place, own_bits):
    call, expected = made(place), own_bits[place]
    assert [bits(call, at) for at in range(2)] == expected[:2]
    state = pickle.dumps(get_random_state())
    assert [bits(call, at) for at in range(2, CALLS)] == expected[2:]
    set_random_state(pickle.loads(state))
    assert bits(call, 2) == expected[2]
    del call
    gc.collect()
    call = made(place)  # As a new process makes it.
    set_random_state(pickle.loads(state))
    assert [bits(call, at) for at in range(2, CALLS)] == expected[2:]


def test_a_counter_is_read_set_and_skipped():
    tf.random.set_seed(4)

    @tf.function
    def noise():
        return tf.random.normal([5], seed=9)

    draws = [noise().numpy().tobytes() for _ in range(4)]
    (counter,) = (it for name, it in op_counters().items() if name.startswith("noise."))
    assert (counter.counter, counter.seeds) == (20, (4, 9))
    counter.counter = 5
    assert noise().numpy().tobytes() == draws[1]
    counter.skip(5)
    assert noise().numpy().tobytes() == draws[3]
    tf.random.set_seed(4)
    assert noise().numpy().tobytes() == draws[0]
    with pytest.raises(trainback.Error, match="counter"):
        counter.counter = -1
    with pytest.raises(trainback.Error, match="not what get_random_state"):
        set_random_state(get_random_state() | {"generators": {}})
    assert counter.counter == 5


def test_functions_that_differ_in_their_seeds_keep_their_counters_in_any_order():
    def functions():
        return [tf.function(lambda it=it: tf.random.uniform([3], seed=it + 1)) for it in range(2)]

    first, second = functions()
    first(), second(), second()
    state, expected = get_random_state(), [first().numpy().tolist(), second().numpy().tolist()]
    del first, second
    gc.collect()
    first, second = functions()
    set_random_state(state)
    assert [second().numpy().tolist(), first().numpy().tolist()] == expected[::-1]


def test_errors_and_exports_hold_nothing_of_trainbacks(tmp_path):
    module = tf.Module()
    module.noise = tf.function(tf.random.normal, input_signature=[tf.TensorSpec([1], tf.int32)])
    module.noise([2])
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        module.noise([-2])
    assert "trainback_" not in caught.value.message
    with pytest.raises(tf.errors.InvalidArgumentError, match="RandomUniformInt"):
        tf.random.uniform([2], 5, 1, tf.int32)
    tf.saved_model.save(module, str(tmp_path))
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert b"RandomStandardNormal" in saved and b"trainback_" not in saved


def _queue():
    with tf.Graph().as_default():
        queue = tf.queue.FIFOQueue(2, tf.float32)
        ops, session = [queue.enqueue(1.0), queue.dequeue()], tf.compat.v1.Session()
    return lambda: session.run(ops)


UNCOVERED = {
    "a RandomUniform, since XLA": lambda: tf.function(
        lambda: tf.random.uniform([2]), jit_compile=True
    ),
    "a FractionalMaxPool": lambda: tf.function(
        lambda: tf.raw_ops.FractionalMaxPool(
            value=np.ones([1, 6, 6, 1], "f"), pooling_ratio=[1, 1.4, 1.4, 1]
        )
    ),
    "QueueDequeueV2": _queue,
}


@pytest.mark.parametrize("name", UNCOVERED)
def test_what_cannot_be_saved_is_named_at_once_and_stops_a_restart(name, tmp_path, capfd):
    tf.random.set_seed(1)
    step = UNCOVERED[name]()
    with trainback.Run(tmp_path) as run:
        for _ in run.steps(range(2)):
            step()
            assert capfd.readouterr().err.count(name) == (run.step == 0)
    with pytest.raises(trainback.Error, match=name), trainback.Run(tmp_path) as run:
        next(run.steps(range(2), epochs=2))


def test_the_public_names():
    expected = [
        "OpCounter: counter seeds skip(count)",
        "get_random_state()",
        "op_counters()",
        "set_random_state(state)",
    ]
    expect_surface(trainback.tensorflow, expected)
