"""Follows the shell blocks of a page of the manual, as its reader would.

    console  Each command after "$ " has to print the lines under it, in which "..." is anything.
             A line after "(Pdb) " is typed into the debugger.
    sh       Each line has to succeed, or to end on a recorded failure or a difference.

`blocks_with_runners` says what runs each block of a page, in this suite or elsewhere.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import EXAMPLES, TIMEOUT

ROOT = EXAMPLES.parent
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))]
FOLLOW = "manual.follow"
DOCS_TEST = "tests/end_to_end/docs_test.cc"
TEST_INSTALL = "scripts/test-install"
NEEDS_A_GPU = "nothing, since it needs a GPU"
NOT_CODE = "nothing, since it holds formulas"
# Each of these takes every block of that language from that page.
_RUNNERS = {
    ("docs/python.md", "python"): "tests/python/pytorch/test_manual.py",
    ("docs/jax.md", "python"): "tests/python/jax_keras/test_jax_run.py",
    ("docs/tensorflow.md", "python"): "tests/python/keras_tf/test_tf_page.py",
    ("docs/cpp.md", "cpp"): "tests/project/installed",
    ("docs/cpp.md", "cmake"): "tests/project/installed and tests/project/fetched",
    ("docs/operators.md", "text"): "tests/python/portable/test_portable_mode.py",
    ("docs/format.md", "text"): NOT_CODE,
    ("docs/numerics.md", "text"): NOT_CODE,
}
# The warm Python is outside the command's private view of the files, and has no launcher.
_SHELL = """
trainback() {
  local words=()
  for word; do
    [[ $word == -- && $1 != record && $1 != resume && $WARM ]] && words+=(--allow-writes)
    words+=("$word")
  done
  "$COMMAND" "${words[@]}"
}
"""
# What a command may exit with 1 for.
_FINDINGS = r"[Ss]tep \d+ failed|The runs diverge at state|cannot go on from step"
_TORCHRUN = '#!/bin/sh\nexport RANKS=$2; shift 2; exec python "$@"\n'


def _blocks_in(markdown):
    found = re.findall(r"^```(\S*)\n(.*?)^```", markdown, re.S | re.M)
    fences = re.findall(r"^[ \t>]*(?:```|~~~)", markdown, re.M)
    assert len(fences) == 2 * len(found), "only an unindented ``` block can be run"
    return found


def blocks(page, *languages):
    found = _blocks_in((ROOT / page).read_text())
    return [text for language, text in found if language in languages]


def blocks_with_runners(page, markdown):
    """Yields each block's text with what runs it, or with None.

    Shell blocks are for Python from one that names `python` up to one that names a run file.
    DOCS_TEST takes the others by the same rule, but of an sh block only the lines of trainback.
    """
    is_for_python = False
    for language, text in _blocks_in(markdown):
        if language not in ("sh", "console"):
            yield text, DOCS_TEST if language == "toml" else _RUNNERS.get((page, language))
            continue
        is_for_python |= "python " in text or "torchrun " in text
        is_for_python &= ".toml" not in text
        if language == "console":
            yield text, (FOLLOW if is_for_python else DOCS_TEST) if text.startswith("$ ") else None
        else:
            yield text, _runner_of_lines(page, text.splitlines(), is_for_python)


def _runner_of_lines(page, lines, is_for_python):
    def all_start_with(*words):
        return all(it.startswith(words) for it in lines)

    if page == "docs/install.md" or (page == "README.md" and all_start_with("pip ", "scripts/")):
        return TEST_INSTALL
    if page == "docs/cuda.md" and all_start_with("bench/gpu-kit ", "./gpu-check "):
        return NEEDS_A_GPU
    if is_for_python:
        return FOLLOW
    return DOCS_TEST if all_start_with("trainback ", "mpirun ") else None


def shell_blocks(page):
    found = blocks_with_runners(page, (ROOT / page).read_text())
    return [text for text, runner in found if runner == FOLLOW]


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
    variables = {"PATH": path, "COMMAND": shutil.which("trainback"), "WARM": "1" if warm else ""}
    done = subprocess.run(
        ["bash", "-c", _SHELL + command],
        input="".join(f"{it}\n" for it in typed or ["q"]),
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT,
    )
    is_expected = done.returncode == 1 and re.search(_FINDINGS, done.stdout)
    assert done.returncode == 0 or is_expected, f"{command}\n{done.stdout}"
    return done.stdout
