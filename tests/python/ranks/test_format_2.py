"""The runs and the bundle in tests/formats/2 resume and replay to the same bits."""

import json
import shutil
from pathlib import Path

import pytest
from warm import Warm

import trainback

GOLDEN = Path(__file__).parents[2] / "formats" / "2"


def job_for(python, folder, *arguments):
    job = Warm(python, folder, "")
    job.words = [python, GOLDEN / "programs" / "sharded_loop.py", "run", *arguments]
    return job


@pytest.mark.parametrize("way", ["fsdp", "zero"])
def test_a_sliced_run_resumes_and_replays(python, tmp_path, way):
    job, run = job_for(python, tmp_path, way), shutil.copytree(GOLDEN / way, tmp_path / "run")
    assert job.execute("trainback", "verify", run).returncode == 0
    assert job.execute(*job.words, RANKS=2).returncode == 0
    assert trainback.open(run).digest() == json.loads((GOLDEN / "digests.json").read_text())[way]
    replayed = job.command("replay", run, "--from", 4, RANKS=2)
    assert (replayed["reproduced"], replayed["verified_steps"]) == ("identical", 8)


def test_a_ranks_bundle_replays_in_one_process(python, tmp_path):
    replayed = job_for(python, tmp_path, "fsdp", -1, 8).command("replay", GOLDEN / "fsdp.tbk")
    assert replayed["reproduced"] == "identical"
    assert replayed["failure"]["message"] == trainback.open(GOLDEN / "fsdp.tbk").failure.message
