"""Follows the shell blocks of a page of the manual, as its reader would.

    console  Each command after "$ " has to print the lines under it, in which "..." is anything.
             A line after "(Pdb) " is typed into the debugger.
    sh       Each line has to succeed, or to end on a recorded failure.

A page's blocks are for Python from one that names `python` up to one that names a run file. The
others are followed by tests/end_to_end/docs_test.cc, and installing by scripts/test-install.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import EXAMPLES, TIMEOUT

ROOT = EXAMPLES.parent
PAGES = [
    "README.md",
    *sorted(f"docs/{it.name}" for it in (ROOT / "docs").glob("*.md") if it.stem != "install"),
]
# The warm Python is outside the command's private view of the files, and has no launcher.
_SHELL = """
trainback() {
  local words=()
  for word; do
    [[ $word == -- && $1 != record && $1 != resume && $WARM ]] && words+=(--allow-writes)
    words+=("$word")
  done
  command trainback "${words[@]}"
}
"""
_TORCHRUN = '#!/bin/sh\nexport RANKS=$2; shift 2; exec python "$@"\n'


def blocks(page, *languages):
    found = re.findall(r"^```(\S*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    return [text for language, text in found if language in languages]


def shell_blocks(page):
    is_for_python = False
    for text in blocks(page, "sh", "console"):
        is_for_python = ("python " in text or "torchrun " in text or is_for_python) and not (
            ".toml" in text or text.startswith(("pip ", "scripts/", "bench/"))
        )
        if is_for_python:
            yield text


def follow(page, folder, python=None, bucket="s3://bucket"):
    """`python` is a warm one."""
    (folder / "examples").symlink_to(EXAMPLES)
    if python:
        (launcher := python.with_name("torchrun")).write_text(_TORCHRUN)
        launcher.chmod(0o755)
    for block in (it.replace("s3://bucket", bucket) for it in shell_blocks(page)):
        is_transcript = block.startswith("$ ")
        for part in re.split(r"(?m)^\$ ", block)[1:] if is_transcript else block.splitlines():
            command, *shown = part.splitlines()
            typed = [it.removeprefix("(Pdb) ") for it in shown if it.startswith("(Pdb) ")]
            # Only a real one has the reader's keyboard.
            output = _run(command, typed, folder, None if "--pdb" in command else python)
            for line in (it for it in shown if not it.startswith("(Pdb) ")):
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(pattern, output), f"{command}\nprints no {line!r} in\n{output}"
            assert is_transcript or "trainback.Error" not in output, f"{command}\n{output}"


def _run(command, typed, folder, warm):
    path = f"{Path(warm or sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", _SHELL + command],
        input="".join(f"{it}\n" for it in typed or ["q"]),
        cwd=folder,
        env=os.environ | {"PATH": path, "WARM": "1" if warm else ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode < 2, f"{command}\n{done.stdout}"
    return done.stdout
