"""Unchanged scripts that read TFRecords through plain tf.data, under `trainback record`."""

import os
import textwrap
import time

import numpy as np
import pytest
import tensorflow as tf
from tf_scripts import expect_exact, line_of, whole_text
from warm import Warm

import trainback

SHARD, INDEX, RECORD_BYTES = 1, 13, 12 + 6 * 4 + 4
DATA = """
import keras
keras.utils.set_random_seed(3)
tf.config.experimental.enable_op_determinism()
def parse(record):
    x = tf.reshape(tf.io.decode_raw(record, tf.float32), [6])
    return tf.image.random_brightness(x, 0.3), tf.reduce_sum(x, keepdims=True)
files = tf.data.Dataset.list_files("../shards/*.tfrecord")
records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE)
data = records.shuffle(8).map(parse, tf.data.AUTOTUNE).batch(6).prefetch(tf.data.AUTOTUNE)
"""
STEP = """
weights = tf.Variable(tf.zeros([6, 1]))
@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.nn.dropout(x, 0.2) @ weights - y) ** 2)
    weights.assign_sub(0.01 * tape.gradient(loss, weights))
    return loss
"""
GRAPH = """
batches = tf.compat.v1.data.make_initializable_iterator(data)
x, y = batches.get_next()
weights = tf.Variable(tf.zeros([6, 1]))
loss = tf.reduce_mean((tf.nn.dropout(x, 0.2) @ weights - y) ** 2)
train = tf.compat.v1.train.AdamOptimizer(0.01).minimize(loss)
session = tf.compat.v1.Session()
session.run(tf.compat.v1.global_variables_initializer())
"""
SCRIPTS = {
    "loop": STEP
    + textwrap.dedent("""
        for epoch in range(2):
            for number, (x, y) in enumerate(data):
                loss = step(x, y)
                tick()
        show(weights)
    """),
    "fit": """
        layers = keras.layers.Dropout(0.2), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input([6]), *layers])
        model.compile("sgd", "mse")
        ticks = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: tick())
        if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16):  # See docs/tensorflow.md.
            data = data.apply(tf.data.experimental.assert_cardinality(8))
        model.fit(data, epochs=2, verbose=0, callbacks=[ticks])
        show(*model.get_weights())
    """,
    "session": GRAPH
    + textwrap.dedent("""
        for epoch in range(2):
            session.run(batches.initializer)
            try:
                while True:
                    session.run([train, loss])
                    tick()
            except tf.errors.OutOfRangeError:
                pass
        show(session.run(weights))
    """),
    "a one-shot session": GRAPH.replace(
        "initializable_iterator(data", "one_shot_iterator(data.repeat()"
    )
    + textwrap.dedent("""
        for _ in range(16):
            session.run(train)
            tick()
        show(session.run(weights))
    """),
    "an iterator within the function": STEP
    + textwrap.dedent("""
        @tf.function
        def train(batches):
            return step(*next(batches))
        batches = iter(data.repeat())
        for _ in range(16):
            loss = train(batches)
            tick()
        show(weights)
    """),
    "a dataset for each epoch": STEP
    + textwrap.dedent("""
        rows = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(40)
        for epoch in range(3):
            for x, y in rows.shuffle(9).batch(8).as_numpy_iterator():
                loss = step(x, y)
                tick()
            for x, y in data.take(1):
                weights.assign_add(0.01 * tf.reduce_mean(x) + tf.zeros([6, 1]))
        show(weights)
    """),
}


def text_of(kind):
    start = "tf.compat.v1.disable_v2_behavior()" if "session" in kind else ""
    return start + DATA + textwrap.dedent(SCRIPTS[kind])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "shards").mkdir()
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def write_shards(folder, bad=None):
    rows = np.random.default_rng(0).normal(size=(3, 16, 6)).astype("float32")
    for shard, each in enumerate(rows):
        with tf.io.TFRecordWriter(str(folder.parent / "shards" / f"{shard}.tfrecord")) as writer:
            for index, row in enumerate(each):
                writer.write(bad if bad and (shard, index) == (SHARD, INDEX) else row.tobytes())


def named_in(failure):
    return [(os.path.basename(it["file"]), it["index"], it["offset"]) for it in failure["records"]]


NAMED = [(f"{SHARD}.tfrecord", INDEX, INDEX * RECORD_BYTES)]


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_ends_on_its_plain_bits_after_kills(tf_python, plain_python, folder, kind):
    write_shards(folder)
    expected = plain_python(folder.parent / "plain", whole_text(text_of(kind)))
    expect_exact(tf_python, folder, text_of(kind), expected, kills=(11,))


@pytest.mark.parametrize("kind", ["loop", "fit", "session"])
def test_a_misshapen_record_is_named_replayed_and_skipped(tf_python, folder, kind):
    write_shards(folder, bad=bytes(20))
    script = Warm(tf_python, folder, whole_text(text_of(kind)))
    assert script.train(under_record=True).returncode == 1
    failure = trainback.open(folder / "run").failure
    assert f"train.py:{line_of(text_of(kind), 'tf.reshape')} " in failure.where
    replayed = script.command("replay", "run")
    assert (replayed["reproduced"], replayed["step"]) == ("identical", failure.step)
    assert replayed["verified_steps"] == 0, script.err
    assert (replayed["failure"]["message"], named_in(replayed["failure"])) == (
        failure.message,
        NAMED,
    )

    options = "--at", 3, "--out", "on", "--skip-record", f"{failure.records[0].file}:{INDEX}"
    assert script.execute("trainback", "fork", "run", *options).returncode == 0
    done = script.execute("trainback", "resume", "on", "--", *script.words)
    assert done.returncode == 0 and trainback.open(folder / "on").snapshots[-1] >= 16


def test_a_bundle_is_minimized_to_the_record_and_holds_no_other(tf_python, folder):
    write_shards(folder, bad=np.full(6, np.nan, "float32").tobytes())
    # So that the snapshots hold a checkpoint, and with it the shuffle's buffer.
    eager = "import trainback._adapters.tensorflow.data.checkpoints as it\n"
    eager += "it.Pace.is_due = lambda *_: True\n"
    script = Warm(tf_python, folder, whole_text(eager + text_of("loop")))
    script.train(under_record=True)
    run = trainback.open(folder / "run")
    assert [it.index for it in run.failure.records] == [INDEX]
    assert any("@shortcut" in it for it in run.tensors())

    made = script.command("bundle", "run", "-o", "bad.tbk", "--minimize")
    assert named_in(made["bundle"])[6:] == NAMED  # After the whole batch of the step before.
    assert not any("@shortcut" in it for it in trainback.open(folder / "bad.tbk").tensors())
    for shard in (folder.parent / "shards").iterdir():
        shard.write_bytes(b"")
    assert script.command("replay", "bad.tbk")["reproduced"] == "identical"


def test_a_restart_leaves_the_temporary_folder_alone(tf_python, folder):
    """AutoGraph makes its temporary files like this."""
    other = folder.parent / "shards" / "another program's"
    text = """
        import tempfile
        tempfile.NamedTemporaryFile(dir="../shards").close()
        if not os.environ["KILL_AT"]:
            os.system('unlink ../shards/another*')  # Unseen, as by that program itself.
        weights = tf.Variable(1.0)
        for _ in range(8):
            with tf.GradientTape() as tape:
                loss = weights**2
            weights.assign_sub(0.1 * tape.gradient(loss, weights))
            tick()
    """
    script = Warm(tf_python, folder, whole_text(text))
    script.train(under_record=True, KILL_AT=7)
    other.write_text("gone by the time that the restart trains")
    time.sleep(0.05)  # So that it is older than the restart.
    assert script.train(under_record=True, KILL_AT="").returncode == 0
    assert "goes on from step" in script.err and not other.exists()
