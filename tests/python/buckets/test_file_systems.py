"""File systems without locks, and those that cannot hold a run."""

import os
import sys
from pathlib import Path

import pytest
from machines import Machine, contents, expect_exact_end, unbroken
from support import command, execute, succeed


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    library = tmp_path_factory.mktemp("library") / "lacking.so"
    succeed(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("lacking.c")])
    return lambda calls: {"LD_PRELOAD": library, "LACKS": calls}


def test_without_flock_a_second_writer_is_refused_by_fcntl(tmp_path, lacking):
    machine, run = Machine(tmp_path), tmp_path / "run"
    machine.variables |= {name: str(it) for name, it in lacking("flock").items()}
    with machine.training(run, PAUSE="15"):
        assert "another process is recording" in machine.train(run).stderr
    expect_exact_end(machine, run, 10)


def test_without_any_lock_the_earlier_writer_stops(tmp_path, lacking):
    machine, run = Machine(tmp_path), tmp_path / "run"
    with machine.training(run, PAUSE="15", **lacking("flock fcntl")) as earlier:
        (young := run / "snapshots/000000000099.tbs.partial").touch()
        (old := run / "snapshots/000000000098.tbs.partial").touch()
        os.utime(old, (0, 0))
        assert machine.train(run, **lacking("flock fcntl")).stdout == unbroken()[0]
        assert young.exists() and not old.exists()
        earlier.communicate("\n")
    assert earlier.returncode == 1 and "another process has begun to record" in machine.log()
    assert contents(run) == unbroken()[1] and command("verify", run)[0] == 0


@pytest.mark.parametrize(
    ("call", "cause"), [("rename", "rename a file"), ("mmap", "through memory")]
)
def test_a_file_system_that_cannot_hold_a_run_is_refused(tmp_path, lacking, call, cause):
    done = Machine(tmp_path).train(tmp_path / "run", RAISE=0, **lacking(call))
    message = done.stderr.splitlines()[-1]
    assert cause in message and "s3://BUCKET/run" in message
    assert os.listdir(tmp_path / "run") == []


def test_a_mounted_bucket_is_refused_with_its_url(tmp_path):
    """A file system in a private namespace, under the name that mountpoint-s3 gives its own."""
    (mounted := tmp_path / "my bucket").mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs mountpoint-s3 "$0" && "$@"', mounted]
    if execute([*mount, "true"]).returncode != 0:
        pytest.skip("no mount namespace can be made here")
    machine, run = Machine(tmp_path), mounted / "runs/a"
    for start in ([], ["trainback", "record", "--out", run, "--"]):
        done = machine.execute(*mount, *start, sys.executable, "train.py", run)
        assert done.stderr.endswith("Give the URL instead: s3://BUCKET/runs/a\n")
