import copy
import os

import numpy as np
import pytest
from support import bits, command, expect_exact_resumes, script, succeed

import trainback
from trainback.random import Stream, stateless_uniform

RUN_FILE = """
seed = 7
steps = 8

[data]
format = "tokens"
files = "text.bin"
dtype = "uint8"
window = 4
pipeline = [{ op = "shuffle", buffer = 6 }, { op = "batch", size = 4 }]

[validation]
files = "text.bin"

[model]
input = "tokens"
target = "next"
loss = "cross_entropy"
layers = [{ type = "embedding", vocabulary = 64, width = 4 }, { type = "dense", units = 64 }]

[optimizer]
type = "adam"
lr = 1e-3
"""


@pytest.fixture
def run_file(tmp_path):
    (tmp_path / "text.bin").write_bytes(bytes(range(57)))  # 14 windows.
    (tmp_path / "run.toml").write_text(RUN_FILE)
    return tmp_path / "run.toml"


def test_each_epoch_has_every_record_once_with_its_name(run_file):
    pipeline = trainback.data.from_run_file(run_file)
    orders = []
    for _ in range(2):
        orders.append([])
        for tokens, following in pipeline:
            assert bits([following]) == bits([tokens + 1])
            names = [(it.file, it.index, it.offset) for it in pipeline.records]
            assert names == [("text.bin", first // 4, first) for first in tokens[:, 0]]
            orders[-1] += tokens[:, 0].tolist()
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(0, 56, 4))
    assert orders[0] != orders[1]


def test_validation_data_is_in_order_and_always_starts_over(run_file):
    pipeline = trainback.data.from_run_file(run_file, validation=True)
    assert [next(iter(pipeline))[0][:, 0].tolist() for _ in range(2)] == [[0, 4, 8, 12]] * 2


def test_the_pipeline_resumes_from_every_step_and_reads_what_the_engine_reads(tmp_path, run_file):
    def train(run):
        run.track(seen=(seen := []))
        for x, _ in run.steps(trainback.data.from_run_file(run_file), epochs=2):
            seen.append(x.tolist())
        return seen

    seen = expect_exact_resumes(tmp_path, train)
    assert command("train", run_file, "--out", tmp_path / "engine")[0] == 0
    engine, ours = (trainback.open(tmp_path / name) for name in ("engine", "unbroken"))
    assert [it.data for it in engine.journal()] == [it.data for it in ours.journal()]
    assert engine.tensors()["data/position"] == 28
    batch = trainback.Run(tmp_path / "unbroken").batch(6, trainback.data.from_run_file(run_file))
    assert batch[0].tolist() == seen[6]
    with pytest.raises(trainback.Error, match="not recorded from Python"):
        trainback.Run(tmp_path / "engine").track()


@pytest.mark.parametrize("appended", [False, True])
def test_a_replay_reports_changed_data_and_names_an_edited_record(tmp_path, run_file, appended):
    text = f"""
        import trainback
        list(trainback.Run("{tmp_path}/run").steps(trainback.data.from_run_file("{run_file}")))
    """
    succeed(train := script(tmp_path, text))
    (tmp_path / "text.bin").write_bytes(bytes(range(61) if appended else [9, *range(1, 57)]))
    code, result = command("replay", tmp_path / "run", "--from", 0, "--", *train)
    assert (code, result["reproduced"], result["divergence"]["cause"]) == (3, "no", "data")
    if not appended:
        assert result["divergence"]["records"] == [{"file": "text.bin", "index": 0, "offset": 0}]


def test_stateless_uniform_has_tensorflows_bits():
    known = "3f581458 3e44a788 3f7f087c 3e243c98 3e8b424c 3f263b8a"
    values = stateless_uniform([2, 3], seed=(1, 2))
    assert values.shape == (2, 3)
    assert [f"{word:08x}" for word in values.view(np.uint32).flat] == known.split()


@pytest.mark.parametrize("draw", [Stream.uniform, Stream.normal])
def test_a_stream_is_its_counter(draw):
    whole = draw(Stream(1234, "noise"), 11)
    skipped, placed = Stream(1234, "noise"), Stream(1234, "noise")
    skipped.skip(5)
    placed.counter = 5
    for stream in (copy.deepcopy(skipped), skipped, placed):
        assert bits([draw(stream, 6)]) == bits([whole[5:]])
        assert stream.counter == 11
    assert not np.isin(draw(Stream(1234, "other"), 11), whole).any()
    assert not np.isin(draw(Stream(1235, "noise"), 11), whole).any()


def test_a_stream_refuses_what_it_cannot_do_and_does_not_move():
    stream = Stream(0, "a")
    stream.counter = 2**64 - 2
    for call in (lambda: stream.uniform(3), lambda: stream.skip(-1), lambda: stream.normal(1.5)):
        with pytest.raises(trainback.Error):
            call()
    assert stream.counter == 2**64 - 2


def test_bytes_that_are_not_utf8_are_escaped_in_messages(tmp_path):
    (tmp_path / "run.toml").write_text("""
        data = { format = "csv", files = "*.csv", pipeline = [{ op = "batch", size = 1 }] }
        model = { input = "x", target = "y" }
    """)
    table = tmp_path / os.fsdecode(b"caf\xe9.csv")
    table.write_bytes(b"x,y\n1,2\n3,5 \x80\n")
    with pytest.raises(trainback.data.RecordError, match=r'"5 \\x80".*caf\\xe9.csv') as raised:
        list(trainback.data.from_run_file(tmp_path / "run.toml"))
    assert [it.index for it in raised.value.records] == [1]
    table.write_bytes(b"x,\xff\n1,2\n")
    with pytest.raises(trainback.Error, match=r"only x, \\xff .that is not UTF-8"):
        trainback.data.from_run_file(tmp_path / "run.toml")
