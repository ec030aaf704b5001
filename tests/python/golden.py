"""The runs and bundles in tests/formats, which released versions wrote."""

import json
import shutil
import sys
from pathlib import Path

from support import command, succeed

import trainback

GOLDEN = Path(__file__).parents[1] / "formats" / "1"
DIGESTS = json.loads((GOLDEN / "digests.json").read_text())


def program(name, *arguments, launcher=(sys.executable,)):
    return [*launcher, GOLDEN / "programs" / name, *arguments]


def copy_of(name, folder):
    assert command("verify", GOLDEN / name)[0] == 0
    return shutil.copytree(GOLDEN / name, folder / name)


def expect_replays(run, words, start, end):
    code, result = command("replay", run, "--from", start, "--to", end, *words)
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", end - start)


def expect_resumes_and_replays(name, script, folder, start, end, **options):
    """The resumed run ends as the release's unbroken one did, and replays across the restart."""
    run = copy_of(name, folder)
    words = program(script, run, **options)
    succeed(words)
    assert trainback.open(run).digest() == DIGESTS[name]
    expect_replays(run, ["--", *words], start, end)
