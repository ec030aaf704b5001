"""The values that the pipeline reads are those that TensorFlow, NumPy and Pillow read."""

import gzip
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file

TRAINBACK = os.environ.get("TRAINBACK", "trainback")
# Files that other projects have published. They are not ours to ship.
PUBLIC = Path(os.environ.get("TRAINBACK_PUBLIC_SAMPLES", "/nonexistent"))
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="set TRAINBACK_PUBLIC_SAMPLES")
RANDOM = np.random.default_rng(0)

RUN_FILE = """
steps = 1
optimizer = {{ type = "sgd", lr = 0.1 }}
[model]
input = "{field}"
target = "{field}"
loss = "mean_squared_error"
layers = [{{ type = "flatten" }}, {{ type = "layer_norm" }}]
[data]
format = "{format}"
files = {files}
pipeline = [{stages} {{ op = "batch", size = 10000 }}]
{keys}
"""


@pytest.fixture
def read(tmp_path_factory):
    """All records' values of one field, by way of the export of a batch."""

    def read(format, files, field, stages="", keys=""):
        folder = tmp_path_factory.mktemp("read")
        (folder / "run.toml").write_text(
            RUN_FILE.format(
                format=format, files=json.dumps(str(files)), field=field, stages=stages, keys=keys
            )
        )
        for words in ("train run.toml --out run --until 0", "export run --step 0 --batch -o out"):
            done = subprocess.run(
                [TRAINBACK, *words.split()], cwd=folder, capture_output=True, check=False
            )
            assert done.returncode == 0, done.stderr
        return load_file(folder / "out")[f"batch.{field}"]

    return read


def only(index, field):
    """Stages that keep one record. With a filter among them, the shapes are taken from it alone."""
    return f"""{{ op = "skip", count = {index} }}, {{ op = "take", count = 1 }},
        {{ op = "filter", field = "{field}", min_length = 0 }},"""


def assert_same_bits(ours, theirs):
    theirs = np.ascontiguousarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecords(read, tmp_path, compression):
    floats = RANDOM.normal(size=(9, 5)).astype("f4")
    integers = RANDOM.integers(-(2**62), 2**62, size=(9, 3))
    with tf.io.TFRecordWriter(str(tmp_path / "a"), compression) as writer:
        for x, n in zip(floats, integers, strict=True):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(x)
            example.features.feature["n"].int64_list.value.extend(n)
            writer.write(example.SerializeToString())
    assert_same_bits(read("tfrecord", tmp_path / "a", "x"), floats)
    assert_same_bits(read("tfrecord", tmp_path / "a", "n"), integers)


@needs_public
def test_public_tfrecords(read):
    path = PUBLIC / "sequence_example.tfrecord"
    examples = [
        tf.train.SequenceExample.FromString(r.numpy()) for r in tf.data.TFRecordDataset(path)
    ]
    for index, example in enumerate(examples):
        steps = example.feature_lists.feature_list["x_float_seq"].feature
        theirs = np.array([[step.float_list.value for step in steps]], "f4")
        assert_same_bits(read("tfrecord", path, "x_float_seq", only(index, "x_float_seq")), theirs)

    path = PUBLIC / "example.tfrecord"
    spec = {"x_int": tf.io.FixedLenFeature([10], tf.int64)}
    theirs = [tf.io.parse_single_example(r, spec)["x_int"] for r in tf.data.TFRecordDataset(path)]
    assert_same_bits(read("tfrecord", path, "x_int"), theirs)

    path = PUBLIC / "test_reads.fastq.tfrecord.gz"
    stages = '{ op = "decode_raw", field = "value", dtype = "uint8" },'
    for index, record in enumerate(tf.data.TFRecordDataset(path, "GZIP")):
        ours = read("tfrecord", path, "value", only(index, "value") + stages)
        assert ours.tobytes() == record.numpy()


@needs_public
def test_public_idx_and_webdataset(read):
    path = PUBLIC / "t10k-labels-idx1-ubyte.gz"
    theirs = np.frombuffer(gzip.decompress(path.read_bytes()), "u1", offset=8)
    assert_same_bits(read("idx", path, "label"), theirs)

    path = PUBLIC / "sample.tgz"
    with tarfile.open(path) as archive:
        files = [(m.name, archive.extractfile(m).read()) for m in archive]
    images = [
        Image.open(io.BytesIO(data)).convert("RGB") for name, data in files if name.endswith("png")
    ]
    assert_same_bits(
        read("webdataset", path, "png", '{ op = "decode_image", field = "png" },'), images
    )
    assert read("webdataset", path, "cls").tolist() == [
        int(data) for name, data in files if name.endswith("cls")
    ]


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_tar(read, tmp_path, kind):
    with tarfile.open(tmp_path / "a.tar", "w", format=kind) as archive:
        for label in range(3):
            member = tarfile.TarInfo(f"{'é' * 60}{label}/sample.cls")
            member.size = 1
            archive.addfile(member, io.BytesIO(str(label).encode()))
    assert read("webdataset", tmp_path / "a.tar", "cls").tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["u1", ">i2", "<u4", ">i8", "<f4", ">f8", ">f2", "?"])
@pytest.mark.parametrize("order", "CF")
def test_numpy(read, tmp_path, dtype, order):
    array = np.asarray(RANDOM.uniform(0, 100, (7, 3, 4, 2)), dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "b.npz", value=array, other=np.arange(7), note=3)
    np.savez_compressed(tmp_path / "c.npz", value=array)
    theirs = array.astype({">f2": "f4", "?": "u1"}.get(dtype, dtype.lstrip(">")))
    assert_same_bits(read("npy", tmp_path / "*.np?", "value"), np.concatenate([theirs] * 3))


def test_csv(read, tmp_path):
    table = RANDOM.normal(size=(50, 3)) * 10.0 ** RANDOM.integers(-30, 30, (50, 3))
    np.savetxt(tmp_path / "a.csv", table, "%.11g", ",", header="a,b,c")
    ours = read("csv", tmp_path / "a.csv", "x", keys='fields = { x = ["a", "b", "c"] }')
    assert_same_bits(ours, np.loadtxt(tmp_path / "a.csv", delimiter=","))


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_images_of_many_kinds_in_one_folder(read, tmp_path, channels, mode):
    (tmp_path / "class").mkdir()
    colour = Image.fromarray(RANDOM.integers(0, 256, (21, 19, 4), "u1"))
    for kind in ("1", "L", "LA", "P", "RGB", "RGBA"):
        colour.convert(kind).save(tmp_path / f"class/{kind}.PNG")
    for kind in ("L", "RGB", "CMYK"):
        for sampling in (0, 2):
            colour.convert(kind).save(
                tmp_path / f"class/{kind}{sampling}.jpeg",
                subsampling=sampling,
                progressive=sampling == 0,
            )
    theirs = [
        np.atleast_3d(Image.open(path).convert("RGBA").convert(mode))
        for path in sorted(tmp_path.glob("class/*"))
    ]
    stage = f'{{ op = "decode_image", field = "image", channels = {channels} }},'
    assert_same_bits(read("images", tmp_path, "image", stage), theirs)


def test_16_bit_png_resize_and_normalize(read, tmp_path):
    (tmp_path / "class").mkdir()
    theirs = []
    for channels in (1, 3):
        png = tf.io.encode_png(RANDOM.integers(0, 2**16, (21, 19, channels), "u2")).numpy()
        (tmp_path / f"class/{channels}.png").write_bytes(png)
        theirs.append(tf.io.decode_png(png, channels=3).numpy())
    stages = '{ op = "decode_image", field = "image" },'
    assert_same_bits(read("images", tmp_path, "image", stages), theirs)
    stages += '{ op = "resize", field = "image", size = [8, 31] },'
    resized = tf.image.resize(np.array(theirs), [8, 31]).numpy()
    assert_same_bits(read("images", tmp_path, "image", stages), resized)
    stages += '{ op = "normalize", field = "image", mean = [1, 2, 3], std = 7 },'
    assert_same_bits(
        read("images", tmp_path, "image", stages), (resized - np.float32([1, 2, 3])) / np.float32(7)
    )
