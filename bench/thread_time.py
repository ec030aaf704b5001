"""The processor time of the threads that recording adds."""

import time
from pathlib import Path


def seconds_beside(threads: list[Path]) -> float:
    """The processor time of all other threads, including those that have ended."""
    theirs = sum(int((it / "schedstat").read_text().split()[0]) / 1e9 for it in threads)
    return time.process_time() - theirs
