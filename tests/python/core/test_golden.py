"""What a release stored opens, resumes and replays to the same bits."""

import pytest
from golden import DIGESTS, GOLDEN, copy_of, expect_replays, expect_resumes_and_replays, program
from support import command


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
