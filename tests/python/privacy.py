"""Looks for markers in what a run gives to other people."""

import shutil
import tempfile
from pathlib import Path

from support import command, execute

import trainback

MARKER = b"HUSH"


def decompressed(bundle, run):
    """Every entry with its path. A bundle is a snapshot file, so a run's reader can open it."""
    step = command("inspect", bundle)[1]["bundle"]["from"]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(run / "run.info", folder)
        Path(folder, "snapshots").mkdir()
        shutil.copy(bundle, Path(folder, "snapshots", f"{step:012}.tbs"))
        entries = trainback.open(folder).tensors(step)
        return b"".join(path.encode() + array.tobytes() for path, array in entries.items())


def make_bundle(source, bundle, *words, variables=None):
    done = execute(["trainback", "bundle", source, "-o", bundle, *words], variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def expect_private_and_exact(run, train, start, marker=MARKER, variables=None):
    """The marker is in an ordinary bundle, and in none without data, which starts at `start`."""
    bundle = run.with_name("failure.tbk")
    make_bundle(run, bundle)
    assert marker in decompressed(bundle, run)
    listing = make_bundle(run, bundle, "--no-data", "--", *train, variables=variables)
    assert MARKER.decode() not in listing
    held = decompressed(bundle, run)
    assert marker not in held
    assert MARKER not in held
    assert command("inspect", bundle)[1]["bundle"]["from"] == start
    code, result = command("replay", bundle, "--", *train, variables=variables)
    assert (code, result["reproduced"]) == (1, "identical")
    assert result["failure"]["message"] == trainback.open(run).failure.message
    assert result["digest"] == trainback.open(run).digest(result["step"])
    return listing
