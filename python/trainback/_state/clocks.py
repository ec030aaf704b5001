"""Tells a clock's reading, which never repeats, from a number that should."""

import os
import time
from pathlib import Path


def _process_start() -> float:
    """In seconds since the machine started."""
    ticks = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]
    return int(ticks) / os.sysconf("SC_CLK_TCK")


_START = _process_start()


def is_clock_reading(value: object) -> bool:
    """Whether it is a time that this process has lived through."""
    if type(value) is not float:
        return False
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - _START
    return any(0 <= clock() - value <= age for clock in (time.time, time.monotonic))


def is_precise_reading(value: object) -> bool:
    """Soon after a machine has started, a round number such as 100.0 looks like a reading too."""
    return type(value) is float and round(value, 3) != value and is_clock_reading(value)
