"""What `trainback record` hands to the script. A stand-in for Python shows it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import execute, files_in, script, succeed

STAND_IN = """
    import json, os, signal, sys

    print(json.dumps({
        "words": sys.argv[1:],
        "told": json.loads(os.environ["TRAINBACK_RECORD"]),
        "seed": os.environ["PYTHONHASHSEED"],
        "process": os.getpid(),
        "ignores": signal.getsignal(signal.SIGINT) == signal.SIG_IGN,
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    }))
    sys.exit(int(os.environ.get("EXIT", 0)))
"""


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    words = script(tmp_path, STAND_IN, "stand_in.py")
    (tmp_path / "python").write_text(f'#!/bin/bash\nexec {words[0]} {words[1]} "$@"\n')
    (tmp_path / "python").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


def record(*options):
    return ["trainback", "record", *options, "--", "./python", "-u", "train.py", "--out", "x"]


def test_the_script_is_told_the_options(tmp_path):
    options = "--out", "a/", "--seconds", "0.5", "--keep", 3, "--budget", "2kB", "--loop", "t.py:7"
    seen = json.loads(succeed(record(*options)))
    assert seen["words"] == ["-u", "-m", "trainback._record", "train.py", "--out", "x"]
    assert len(bytes.fromhex(seen["told"].pop("entropy"))) == 16
    assert seen["told"] == {
        "folder": str(tmp_path / "a"),
        "every": None,
        "seconds": 0.5,
        "keep": 3,
        "budget": 2000,
        "loop": "t.py:7",
        "route": None,
    }


def test_a_folder_may_have_any_name(tmp_path):
    name = os.fsdecode(b'"\\\n\xff \xc3\xa9')
    assert json.loads(succeed(record("--out", name)))["told"]["folder"] == str(tmp_path / name)


def test_the_script_takes_the_process_with_its_signals_and_its_exit_status():
    def as_a_scheduler_might():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    process = subprocess.Popen(
        record(),
        stdout=subprocess.PIPE,
        env=os.environ | {"EXIT": "7"},
        preexec_fn=as_a_scheduler_might,
    )
    seen = json.loads(process.communicate()[0])
    assert (process.returncode, seen["process"]) == (7, process.pid)
    assert (seen["ignores"], seen["blocked"]) == (True, [signal.SIGUSR2])


def test_calls_at_once_get_their_own_folders_entropy_and_hash_seeds():
    processes = [subprocess.Popen(record(), stdout=subprocess.PIPE) for _ in range(4)]
    seen = [json.loads(it.communicate()[0]) for it in processes]
    assert {Path(it["told"]["folder"]).name for it in seen} == {"1", "2", "3", "4"}
    assert len({it["told"]["entropy"] for it in seen}) == len({it["seed"] for it in seen}) == 4
    assert json.loads(succeed(record(), {"PYTHONHASHSEED": 0}))["seed"] == "0"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (record("--out", "notes"), "is not a run"),
        (record("--out", "python"), "is a file"),
        (record("--out", "by_run"), "did not make"),
        (record("--out", "az://bucket/run"), "begins a URL"),
        (record("--every", 0), "from 1 up"),
        (record("--every", 1, "--seconds", 1), "choose one"),
        (record("--seconds", "nan"), "above 0"),
        (record("--budget", "much"), "expected a size"),
        (record("--loop", "train.py"), "FILE:LINE"),
        (["trainback", "record", "--", "bash", "run.sh"], "`python FILE`"),
        (["trainback", "record", "--", "absent/python", "train.py"], "cannot start"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, words, message):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo").write_text("keep")
    if "by_run" in words:
        code = "import trainback; list(trainback.Run('by_run').steps(range(2)))"
        succeed([sys.executable, "-c", code])
    before = files_in(tmp_path), sorted(tmp_path.rglob("*"))
    done = execute(words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert (files_in(tmp_path), sorted(tmp_path.rglob("*"))) == before
