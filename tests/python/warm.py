"""A `python` for the command to start, which forks a process that has imported the frameworks.

A search starts its program many times, and would spend nearly all its time on those imports.
With RANKS=N among its variables, it starts so many ranks.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import forked_ranks

_CLIENT = """#!/bin/sh
env -0 > {0}/variables; printf '%s\\0' "$PWD" "$@" > {0}/words; echo > {0}/go
read code < {0}/done; cat {0}/out; cat {0}/err >&2; exit $code
"""


class Warm:
    """Runs train.py in a folder, by itself and under the command."""

    def __init__(self, python, folder, text):
        self.folder, self.words = folder, [str(python), "train.py"]
        (folder / "train.py").write_text(textwrap.dedent(text))
        self.err = ""

    def execute(self, *words, **variables):
        environment = os.environ | {name: str(it) for name, it in variables.items()}
        done = subprocess.run(
            [*map(str, words)], cwd=self.folder, env=environment, capture_output=True, timeout=600
        )
        self.err = done.stderr.decode()
        print(self.err)
        return done

    def train(self, under_record, **variables):
        """Into the folder `run`. Without `record`, the script is to make a Run of $RUN."""
        if not under_record:
            self.words = ["env", "RUN=run", *self.words]
        start = ["trainback", "record", "--out", "run", "--every", 3, "--"] if under_record else []
        return self.execute(*start, *self.words, **variables)

    def command(self, *words, **variables):
        """The result of `trainback WORDS -- python train.py`, with its exit code as "code"."""
        # The fork is outside the command's private view of the files anyway.
        options = ["--json", "--allow-writes", "--", *self.words]
        done = self.execute("trainback", *words, *options, **variables)
        return json.loads(done.stdout) | {"code": done.returncode}


@contextlib.contextmanager
def warm_python(folder, *modules, own=("trainback._run", "trainback._record.finder")):
    """With `own=()`, the script runs in a process that has not imported trainback."""
    for name in ("go", "done"):
        os.mkfifo(folder / name)
    (python := folder / "python").write_text(_CLIENT.format(folder))
    python.chmod(0o755)
    words = [sys.executable, __file__, folder, *modules, *own]
    server = subprocess.Popen(words, start_new_session=True, stdout=subprocess.PIPE)
    try:
        assert server.stdout.readline() == b"ready\n"
        yield python
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


def _run(folder):
    directory, *words = (folder / "words").read_text().split("\0")[:-1]
    os.chdir(directory)
    os.environ.update(
        it.split("=", 1) for it in (folder / "variables").read_text().split("\0")[:-1]
    )
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    if (size := os.environ.get("RANKS")) and (code := forked_ranks.launch(int(size))) is not None:
        return code
    sys.path[0] = directory
    try:
        if words[0] == "-m":
            sys.argv = ["-m", *words[2:]]
            runpy.run_module(words[1], run_name="__main__")
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else int(bool(end.code))
    except Exception as error:
        sys.last_type, sys.last_value = type(error), error
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _serve(folder, modules):
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # Else each fork copies the pages of every object.
    print("ready", flush=True)
    while (folder / "go").read_text():
        if (child := os.fork()) == 0:
            code = 1
            try:
                code = _run(folder)
                atexit._run_exitfuncs()
            except BaseException:
                traceback.print_exc()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        (folder / "done").write_text(f"{code if code >= 0 else 128 - code}\n")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2:])
