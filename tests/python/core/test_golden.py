"""What a release stored opens, resumes and replays to the same bits."""

import runpy
import shutil

import pytest
from golden import DIGESTS, GOLDEN, copy_of, expect_replays, expect_resumes_and_replays, program
from support import command, execute


@pytest.mark.parametrize(("name", "start", "end"), [("loop", 0, 18), ("loop-fork", 9, 16)])
def test_a_python_loop_and_its_fork(tmp_path, name, start, end):
    expect_resumes_and_replays(name, "numpy_loop.py", tmp_path, start, end)


def test_a_python_bundle(tmp_path):
    words = program("numpy_loop.py", tmp_path / "failing", "fail", 10)
    code, result = command("replay", GOLDEN / "loop.tbk", "--", *words)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 1)
    assert result["failure"]["message"] == "ValueError: a planted fault"


def test_an_engine_bundle():
    code, result = command("replay", GOLDEN / "engine.tbk")
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 2)
    assert result["failure"]["records"][0]["index"] == 777


def test_an_engine_fork(tmp_path):
    letters = "ooXXooXXooXXooXXoo"
    rows = (f"{letters[i % 2 * 2 :][: 12 if i == 777 else 16]},{i % 2}\n" for i in range(1000))
    (tmp_path / "pictures.csv").write_text("image,label\n" + "".join(rows))
    run = copy_of("engine-fork", tmp_path)
    assert command("resume", run, "--data", tmp_path)[1]["digest"] == DIGESTS["engine-fork"]
    expect_replays(run, [], 70, 200)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Data that edition 1 reads in its own way, and that later editions refuse."""
    monkeypatch.chdir(tmp_path)
    runpy.run_path(GOLDEN / "programs" / "table_data.py")
    shutil.copy(GOLDEN / "programs" / "table.toml", tmp_path)
    return tmp_path


def test_an_engine_run_keeps_its_edition_in_forks_and_bundles(table):
    assert "ignore = " in command("train", "table.toml", "--out", "new")[1]["message"]
    assert command("replay", GOLDEN / "table.tbk")[1]["reproduced"] == "identical"
    run = copy_of("table", table)
    assert command("resume", run, "--data", table)[1]["digest"] == DIGESTS["table"]
    expect_replays(run, [], 0, 12)
    assert command("fork", run, "--at", 4, "--out", "fork")[0] == 0
    assert command("resume", "fork")[1]["digest"] == DIGESTS["table"]
    assert command("bundle", "fork", "-o", "fork.tbk", "--from", 4, "--to", 9)[0] == 0
    expect_replays("fork.tbk", [], 4, 9)
    as_before = command("train", "table.toml", "--out", "old", "--set", "edition=1")
    assert as_before[1]["digest"] == DIGESTS["table"]


def test_a_python_pipeline_follows_the_edition_of_its_run(table):
    expect_resumes_and_replays("table-loop", "table_loop.py", table, 0, 12)
    assert "ignore = " in execute(program("table_loop.py", "new")).stderr
