"""The engine trains on no data that is damaged, or other than the run's, without a word."""

import gzip
import io
import os

import numpy as np
import pytest
from support import command

TOKENS = """
    steps = 12
    [data]
    format = "tokens"
    dtype = "uint8"
    window = 4096
    files = "ids"
    pipeline = [{ op = "batch", size = 2 }]
    [model]
    input = "tokens"
    target = "next"
    loss = "mean_squared_error"
    layers = [{ type = "layer_norm" }]
    [optimizer]
    type = "sgd"
    lr = 1e-3
"""
ARRAYS = """
    epochs = 2
    [data]
    format = "npy"
    files = %s
    on_bad_record = "skip"
    pipeline = [{ op = "batch", size = 4 }]
    [model]
    input = "x"
    target = "x"
    loss = "mean_squared_error"
    layers = [{ type = "dense", units = 2 }]
    [optimizer]
    type = "sgd"
    lr = 1e-3
"""
ROWS = np.arange(40, dtype=np.float32).reshape(20, 2) / 40


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_resume_finds_a_change_between_the_hashed_blocks(tmp_path):
    def write(byte):
        with open("ids", "r+b") as file:
            file.seek(70_000)  # In the second block, and every other one is hashed.
            file.write(byte)

    (tmp_path / "run.toml").write_text(TOKENS)
    (tmp_path / "ids").touch()
    os.truncate("ids", 512 << 20)
    assert command("train", "run.toml", "--out", "run", "--until", 10)[0] == 0
    write(b"\1")
    code, result = command("resume", "run")
    assert (code, "the data changed at step 8" in result["message"]) == (2, True)
    write(b"\0")
    assert (
        command("resume", "run")[1]["digest"]
        == command("train", "run.toml", "--out", "whole")[1]["digest"]
    )


@pytest.mark.parametrize("name", ["x.npz", "x.npy.gz"])
def test_damage_that_only_a_files_checksum_shows_is_refused_before_training(tmp_path, name):
    if name.endswith("npz"):
        np.savez(name, x=ROWS)
    else:
        np.save(plain := io.BytesIO(), ROWS)
        (tmp_path / name).write_bytes(gzip.compress(plain.getvalue(), 0))
    (tmp_path / "run.toml").write_text(ARRAYS % f'{{ x = "{name}" }}')
    assert command("train", "run.toml", "--out", "whole")[0] == 0
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content.replace(ROWS[3].tobytes(), ROWS[4].tobytes()))
    code, result = command("train", "run.toml", "--out", "run")
    assert (code, f"{name} is damaged" in result["message"]) == (2, True)
    assert not (tmp_path / "run").exists()


def test_validation_counts_the_records_that_it_skips(tmp_path):
    np.savez("train.npz", x=ROWS)
    np.savez("test.npz", x=np.where(np.isin(np.arange(20), [0, 9, 19])[:, None], np.nan, ROWS))
    (tmp_path / "run.toml").write_text(ARRAYS % '"train.npz"' + '[validation]\nfiles = "test.npz"')
    for words in ("train", "run.toml", "--out", "run"), ("resume", "run"):
        assert command(*words)[1]["metrics"]["val_skipped_records"] == 3
