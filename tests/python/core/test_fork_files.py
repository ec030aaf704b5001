"""A fork's script loses none of the files that its parent run has written."""

import pytest
from support import execute, script, succeed

START = """\
import os, shutil, sys
{imports}
name, steps = sys.argv[1], int(sys.argv[2])
os.makedirs("old", exist_ok=True); open("rows", "a").close()
log, totals = open("log", "w"), dict(total=0)
{loop}
    totals["total"] += step
    print(name, step, file=log, flush=True)
    with open("rows", "a") as file: file.write(name)
    with open("new", "w") as file: file.write(name)
    os.replace("new", "best")
    if name == "parent":
        for path in ("old/tree", "removed", "by a shell", "untouched"):
            with open(path, "w") as file: file.write(name)
    elif step == 4 and os.path.exists("removed"):
        shutil.rmtree("old"), os.remove("removed"), os.system("rm 'by a shell'")
    with open(name, "w") as file: file.write(str(step))
"""
WITH_RUN = START.format(
    imports="import trainback",
    loop='run = trainback.Run("run", every=2); run.track(totals=totals)\n'
    "for step in run.steps(range(9), until=steps):",
)
PLAIN = START.format(imports="", loop="for step in range(steps):")


def recording(folder):
    return ["trainback", "record", "--out", folder, "--every", 2, "--loop", "train.py:6", "--"]


def texts_in(folder):
    return {str(it.relative_to(folder)): it.read_text() for it in folder.rglob("*") if it.is_file()}


@pytest.mark.parametrize(
    "text, first, second",
    [
        (WITH_RUN, [], ["trainback", "resume", "b", "--"]),
        (PLAIN, recording("run"), ["trainback", "resume", "b", "--"]),
        (PLAIN, recording("run"), recording("b")),
    ],
    ids=["Run", "record and resume", "record twice"],
)
def test_the_parents_files_are_kept_beside_the_fork(tmp_path, monkeypatch, text, first, second):
    monkeypatch.chdir(tmp_path)
    words = script(tmp_path, text)
    succeed([*first, *words, "parent", 4])
    changed = ("log", "rows", "best", "old/tree", "removed", "by a shell")
    parents = {it: (tmp_path / it).read_text() for it in changed}
    succeed(["trainback", "fork", "run", "--at", 2, "--out", "b"])
    done = execute([*second, *words, "fork", 6])
    assert done.returncode == 0 and f"kept in {tmp_path}/b.before" in done.stderr, done.stderr
    kept = tmp_path / "b.before" / tmp_path.relative_to("/")
    assert texts_in(kept) == parents and (tmp_path / "best").read_text() == "fork"
    if not first:  # A later start leaves the fork's own files out.
        succeed([*second, *words, "fork", 8])
        assert texts_in(kept) == parents


def test_a_fork_stops_before_it_changes_a_file_that_cannot_be_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = script(tmp_path, WITH_RUN)
    succeed([*words, "parent", 4])
    log = (tmp_path / "log").read_text()
    succeed(["trainback", "fork", "run", "--at", 2, "--out", "b"])
    (tmp_path / "b.before").touch()
    done = execute(["trainback", "resume", "b", "--", *words, "fork", 6])
    assert done.returncode != 0 and "rows is older than this fork" in done.stderr
    assert (tmp_path / "log").read_text() == log
