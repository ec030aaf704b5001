"""Passes over plain tf.data pipelines: their batches, their records and their positions."""

import gc
import gzip
import itertools
import os
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_THOROUGH, bits
from tensorflow.python.framework.config import disable_op_determinism

import trainback
from trainback._adapters.tensorflow.data import checkpoints
from trainback._adapters.tensorflow.dataset import DatasetSource
from trainback._base.errors import blame_of
from trainback._state import tree

pytestmark = pytest.mark.filterwarnings("ignore")
Dataset, AUTO = tf.data.Dataset, tf.data.AUTOTUNE
SIZES = 9, 4, 12  # Of the shards. Record i of shard s holds the number 100 s + i.
BAD = 207


def plainly(function):
    return tf.autograph.experimental.do_not_convert(function)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for shard, size in enumerate(SIZES):
        numbers = range(100 * shard, 100 * shard + size)
        for kind in ("", "GZIP", "ZLIB"):
            with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord{kind}"), kind) as writer:
                for it in numbers:
                    writer.write(b"%03d" % it)
        lines = "".join(f"{it:03}\n" for it in numbers)
        (folder / f"{shard}.txt").write_text(lines)
        (folder / f"{shard}.gz").write_bytes(gzip.compress(lines.encode()))
        rows = "".join(f'{it:03},"a\nb"\n' for it in numbers)
        (folder / f"{shard}.csv").write_text("n,text\n" + rows)
        (folder / f"{shard}.bin").write_text("head" + lines.replace("\n", ""))
    return lambda ending: [str(folder / f"{shard}.{ending}") for shard in range(len(SIZES))]


@pytest.fixture(autouse=True)
def own_key(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@plainly
def parse(text):
    return tf.strings.to_number(text, tf.int64)


@plainly
def noisy(number):
    more = tf.cast(tf.random.uniform([], 0, 9, tf.int32), tf.float32)
    return number, tf.random.normal([3]) + tf.random.truncated_normal([]) + more


@plainly
def sometimes_noisy(number):
    noise = tf.cond(number % 3 == 0, lambda: tf.random.uniform([number % 5]), lambda: tf.zeros([1]))
    return number, tf.reduce_sum(noise)


@plainly
def mixed(number):
    return number, tf.random.shuffle(tf.random.gamma([4], 0.3))


def records(files):
    return tf.data.TFRecordDataset(files("tfrecord"))


def shards(files, **options):
    names = Dataset.list_files(files("tfrecord"))
    return names.interleave(plainly(lambda it: tf.data.TFRecordDataset(it)), **options)


def rows():
    return Dataset.from_tensor_slices(np.arange(25))


def with_layer(data):
    layer = keras.layers.GaussianNoise(1.0, seed=3)
    return data.map(plainly(lambda it: (it, layer(tf.zeros([2]), training=True))), AUTO)


def with_table(data):
    pairs = tf.lookup.KeyValueTensorInitializer(np.arange(25), np.arange(25) * 2)
    table = tf.lookup.StaticHashTable(pairs, -1)
    return data.map(plainly(lambda it: (it, table.lookup(it))))


def zipped(files):
    other = tf.data.TFRecordDataset(files("tfrecordGZIP"), "GZIP").map(parse)
    return Dataset.zip(other, Dataset.range(99)).shuffle(5).take(22).skip(1).padded_batch(4)


def csv(files):
    data = tf.data.experimental.make_csv_dataset(files("csv"), 4, num_epochs=1, shuffle_seed=3)
    return data.map(plainly(lambda it: it["n"]))


odd = plainly(lambda number, *_: number % 2 == 1)
# The first part of each batch holds its records' numbers.
PIPELINES = {
    "sharded": lambda files: (
        shards(files, num_parallel_calls=AUTO)
        .shuffle(7)
        .map(parse, AUTO)
        .map(noisy, AUTO)
        .batch(4)
        .prefetch(2)
    ),
    "map first": lambda files: (
        shards(files, cycle_length=2, block_length=3)
        .map(parse)
        .map(noisy)
        .shuffle(7)
        .batch(4, True)
    ),
    "repeated": lambda files: rows().shuffle(9).repeat().map(noisy, 2).batch(16).prefetch(1),
    "repeated late": lambda files: rows().map(noisy).shuffle(9).batch(13).repeat(4).prefetch(1),
    "filtered": lambda files: (
        tf.data.TextLineDataset(files("txt")).map(parse).shuffle(6).filter(odd).repeat(2).batch(4)
    ),
    "branches": lambda files: records(files).shuffle(30).map(parse).map(sometimes_noisy).batch(4),
    "cached": lambda files: rows().shuffle(9).map(noisy).cache().shuffle(5).batch(4),
    "a layer": lambda files: with_layer(rows().shuffle(9)).batch(4).prefetch(2),
}
SLOW_PIPELINES = {
    "gamma": lambda files: rows().shuffle(9).map(mixed, 2).batch(4),
    "a table": lambda files: with_table(rows().shuffle(9, reshuffle_each_iteration=False)).batch(4),
    "zipped": zipped,
    "csv": csv,
    "fixed": lambda files: (
        tf.data.FixedLengthRecordDataset(files("bin"), 3, 4)
        .repeat(2)
        .shuffle(9)
        .batch(8)
        .map(parse)
    ),
    "rebatched": lambda files: (
        tf.data.TFRecordDataset(files("tfrecordZLIB"), "ZLIB")
        .concatenate(tf.data.TextLineDataset(files("gz"), "GZIP").shuffle(4))
        .batch(5)
        .map(parse)
        .unbatch()
        .shard(2, 1)
        .batch(4)
    ),
    "inner": lambda files: (
        Dataset.list_files(files("tfrecord"))
        .interleave(
            plainly(lambda it: tf.data.TFRecordDataset(it).shuffle(3).map(parse).map(noisy)), 2
        )
        .batch(4)
    ),
    "python": lambda files: (
        rows()
        .shuffle(9)
        .map(plainly(lambda it: tf.numpy_function(lambda it: it, [it], tf.int64)))
        .batch(4)
    ),
}
if IS_THOROUGH:
    PIPELINES |= SLOW_PIPELINES
MOST = 7  # Batches of a pass.


def made(make, files, is_deterministic=True):
    trainback.seed(4)
    if not is_deterministic:
        disable_op_determinism()
    return make(files)


def stored(position):
    return tree.SavedState(tree.encode({"it": position}).copy()).read("it")


def batches_of(source, count=MOST):
    return list(itertools.islice(iter(source.fetch, None), count))


def values(batch):
    return bits(tf.nest.flatten(batch))


def number_at(origin):
    """It is read from the file, so the offset is checked too."""
    if not origin.file:
        return origin.index
    path = os.fsdecode(origin.file)
    number = 100 * int(os.path.basename(path)[0]) + origin.index
    if path.endswith(("tfrecord", "txt", "csv", "bin")):
        with open(path, "rb") as file:
            file.seek(origin.offset + 12 * path.endswith("tfrecord"))
            assert int(file.read(3)) == number
    return number


def resumed(dataset, position):
    source, context = DatasetSource(dataset), types.SimpleNamespace(changes=[])
    source.resume(0, position, context)
    return source, context.changes


@pytest.fixture
def eager_checkpoints(monkeypatch):
    """One before every batch."""
    monkeypatch.setattr(checkpoints.Pace, "is_due", lambda *_: True)


@pytest.mark.parametrize("kind", PIPELINES)
def test_batches_records_and_positions(files, kind, eager_checkpoints, capsys):
    make = PIPELINES[kind]
    plain = made(make, files)
    expected = [[values(it) for it in itertools.islice(plain, MOST + 1)] for _ in range(3)]
    is_endless = len(expected[0]) > MOST
    source, positions = DatasetSource(made(make, files)), []
    for epoch in range(1 if is_endless else 3):
        source.start(epoch, None)
        for at, wanted in enumerate(expected[epoch]):
            positions += [(epoch, at, stored(source.position()))] if epoch < 2 else []
            batch = source.fetch()
            assert values(batch.value) == wanted
            batch.name_records()
            numbers = tf.nest.flatten(batch.value)[0].numpy().tolist()
            assert [*map(number_at, batch.records.origins())] == numbers
        assert is_endless or source.fetch() is None

    epoch, at, position = positions[-2]
    has_shortcut = kind not in ("cached", "gamma", "python")
    assert ("@shortcut" in position) == has_shortcut
    for each in (position, position | {"@shortcut": None})[not has_shortcut :]:
        capsys.readouterr()
        source, changes = resumed(made(make, files), each)
        assert not each.get("@shortcut") or "fast-forward" not in capsys.readouterr().err
        batches = batches_of(source, len(expected[epoch]) - at + (not is_endless))
        assert (changes, [values(it.value) for it in batches]) == ([], expected[epoch][at:])
        batches[-1].name_records()
        numbers = tf.nest.flatten(batches[-1].value)[0].numpy().tolist()
        assert [*map(number_at, batches[-1].records.origins())] == numbers
        if not is_endless:
            source.start(epoch + 1, None)
            assert [values(it.value) for it in batches_of(source)] == expected[epoch + 1]


def test_what_tensorflow_leaves_to_chance_is_repeated(files):
    """No seeds, no determinism, and no order."""

    def make():
        tf.random.set_seed(None)
        disable_op_determinism()
        data = shards(files, num_parallel_calls=2, deterministic=False).shuffle(9).map(parse)
        return data.map(sometimes_noisy, 4, deterministic=False).batch(5)

    source, passes = DatasetSource(make()), []
    for epoch in range(2):
        source.start(epoch, None)
        first = batches_of(source, 2)
        position = stored(source.position())
        passes.append([it.value for it in (*first, *batches_of(source))])
    noises = np.concatenate([it[1] for each in passes for it in each])
    assert len(set(noises[noises > 0])) == sum(noises > 0) > 8
    again, changes = resumed(make(), position)
    assert (changes, values([it.value for it in batches_of(again)])) == ([], values(passes[1][2:]))


def test_a_late_position_in_a_repeated_dataset_is_named(files):
    source = DatasetSource(made(lambda _: rows().shuffle(9).batch(10).repeat().map(noisy), files))
    source.start(0, None)
    batch = batches_of(source, 101)[-1]
    batch.name_records()
    assert [it.index for it in batch.records.origins()] == batch.value[0].numpy().tolist()


def test_finding_records_does_not_run_the_collector(files):
    source = DatasetSource(made(lambda _: Dataset.range(30_000).shuffle(30_000).batch(4), files))
    source.start(0, None)
    batch, before = batches_of(source, 4)[-1], gc.get_stats()[0]["collections"]
    assert len(batch.find_records()) == 4
    assert gc.get_stats()[0]["collections"] - before < 10 and gc.isenabled()


def test_a_checkpoint_is_used_only_by_its_own_user_and_for_its_own_data(
    tmp_path, monkeypatch, eager_checkpoints, capsys
):
    def make(text):
        (tmp_path / "0.txt").write_text("".join(f"{it}\n" for it in text))
        return tf.data.TextLineDataset(tmp_path / "0.txt").map(parse).shuffle(4, seed=1).batch(2)

    def outcome(position, text=range(12)):
        source, changes = resumed(make(text), position)
        return "fast-forward" in capsys.readouterr().err, changes, values(source.fetch().value)

    source = DatasetSource(make(range(12)))
    source.start(0, None)
    batches_of(source, 3)
    position, wanted = stored(source.position()), values(source.fetch().value)
    assert outcome(position) == (False, [], wanted)
    forged = position["@shortcut"] | {"iterator": position["@shortcut"]["iterator"][:-9]}
    assert outcome(position | {"@shortcut": forged}) == (True, [], wanted)
    assert "other batches" in outcome(position, range(1, 13))[1][0]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert outcome(position) == (True, [], wanted)
    with pytest.raises(trainback.Error, match="not well formed"):
        outcome(position | {"generators": {"now": [-1]}})
    with pytest.raises(trainback.Error, match="now has fewer"):
        outcome(position, range(3))


@plainly
def picky(number):
    with tf.control_dependencies([tf.debugging.assert_none_equal(number, np.int64(BAD))]):
        return tf.identity(number)


misshapen = plainly(lambda it: tf.fill([1 + tf.cast(it == BAD, tf.int32)], it))
FAILING = {
    "in a map": lambda it: (
        it.shuffle(7).map(parse).map(noisy, 2).map(lambda x, _: picky(x), 2).batch(4)
    ),
    "before the shuffle": lambda it: it.map(parse).map(picky, 2).shuffle(7).batch(4).prefetch(2),
    "after the batch": lambda it: it.shuffle(7).batch(4).map(parse).map(picky),
    "in the batch": lambda it: it.shuffle(7).map(parse).map(misshapen).batch(4),
    "in a filter": lambda it: it.map(parse).filter(lambda it: picky(it) >= 0).batch(4),
}


def failure_of(source):
    numbers = []
    with pytest.raises(tf.errors.OpError) as caught:
        for batch in iter(source.fetch, None):
            numbers += np.ravel(batch.value).tolist()
    return blame_of(caught.value), numbers


@pytest.mark.parametrize("kind", FAILING)
def test_a_bad_record_is_named_and_can_be_left_out(files, kind):
    def make(files):
        return FAILING[kind](shards(files, cycle_length=2))

    source = DatasetSource(made(make, files))
    source.start(0, None)
    blame, numbers = failure_of(source)
    assert [*map(number_at, blame.records.origins())] == [BAD]
    blame.leave_out()
    rest = batches_of(source, 1)
    position = stored(source.position())
    for batch in (rest := rest + batches_of(source)):
        batch.name_records()
        assert [*map(number_at, batch.records.origins())] == np.ravel(batch.value).tolist()
        numbers += np.ravel(batch.value).tolist()
    everything = [100 * shard + it for shard, size in enumerate(SIZES) for it in range(size)]
    assert sorted([*numbers, BAD]) == everything
    if kind == "in a map":
        again, changes = resumed(made(make, files), position)
        later = [it.value for it in batches_of(again)]
        assert (changes, values(later)) == ([], values([it.value for it in rest[1:]]))


def test_a_record_that_cannot_be_read_is_named(tmp_path, files):
    with open(files("tfrecord")[2], "rb") as file:
        content = bytearray(file.read())
    content[7 * 19 + 13] ^= 1
    (tmp_path / "a.tfrecord").write_bytes(content)
    (tmp_path / "b.tfrecord").write_bytes(content[: 5 * 19 + 14])
    (tmp_path / "c.csv").write_text("n\n1\n2\nthree\n4\n")
    for data, wanted in (
        (tf.data.TFRecordDataset(tmp_path / "a.tfrecord"), (7, 7 * 19)),
        (tf.data.TFRecordDataset(tmp_path / "b.tfrecord"), (5, 5 * 19)),
        (tf.data.experimental.CsvDataset(str(tmp_path / "c.csv"), [0], header=True), (2, 6)),
    ):
        source = DatasetSource(data.shuffle(3, seed=1).batch(2))
        source.start(0, None)
        blame, _ = failure_of(source)
        assert [(it.index, it.offset) for it in blame.records.origins()] == [wanted]
        with pytest.raises(trainback.Error, match=r"cannot leave .* out: it fails as its file"):
            blame.leave_out()
