"""Stands in for torchrun under a warm python: `forked_ranks.py RANKS SCRIPT ARGUMENTS...`.

The ranks meet through the file that $STORE names, and all are killed once one has failed.
"""

import atexit
import os
import runpy
import signal
import sys
import tempfile
import time
import traceback

WARM = (
    "torch.distributed.fsdp",
    "torch.distributed.tensor.parallel",
    "torch.distributed.optim",
    "torch._dynamo",
)


def _run_rank(words):
    code = 1
    try:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")
        code = 0
    except SystemExit as end:
        code = end.code if isinstance(end.code, int) else int(bool(end.code))
    except BaseException as error:
        sys.last_type, sys.last_value = type(error), error
        sys.excepthook(type(error), error, error.__traceback__)
    try:
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _launch(count, words, folder):
    ranks = set()
    for rank in range(count):
        if (child := os.fork()) == 0:
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count}
            os.environ.update(
                {k: str(it) for k, it in place.items()}, STORE=f"file://{folder}/store"
            )
            _run_rank(words)
        ranks.add(child)
    code, deadline = 0, float("inf")
    while ranks:
        child, status = os.waitpid(-1, os.WNOHANG if code else 0)
        ranks.discard(child)
        if status and not code:
            code, deadline = 1, time.monotonic() + float(os.environ.get("GRACE", 20))
        for it in ranks if time.monotonic() > deadline else ():
            os.kill(it, signal.SIGKILL)
        time.sleep(0.02 if child == 0 else 0)
    return code


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        result = _launch(int(sys.argv[1]), sys.argv[2:], store)
    sys.exit(result)
