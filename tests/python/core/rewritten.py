"""Runs pytest with every module of the working folder rewritten in the most intrusive way.

Each statement has its guard, and each loop goes through a callback at every turn.
Usage: python rewritten.py [--plain] PYTEST_ARGUMENTS...
"""

import collections
import os
import sys

import pytest

from trainback import _core
from trainback._record import imports
from trainback._record.options import Options
from trainback._record.source import runtime
from trainback._script import sites

counts = collections.Counter()


class Everything:
    def __contains__(self, key):
        return True


class Observer:
    def enter(self, site, iterable, frame):
        turns = _core.Turns(site, iterable)
        turns.advance = self.advance
        return turns

    def advance(self, turns):
        counts["turns"] += 1
        return next(turns.iterator)

    def end_while(self, site, frame):
        counts["whiles"] += 1


class Outcomes:
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or report.outcome != "passed":
            print(f"\noutcome {report.nodeid} {report.outcome}")


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    arguments = [it for it in sys.argv[1:] if it != "--plain"]
    if "--plain" not in sys.argv:
        imports.rewrite_own_modules(Options(None, "", {}, None, None), None)
        imports._finder.guarded, runtime.observer = Everything(), Observer()
    pytest.main(["-q", "--assert=plain", "-p", "no:cacheprovider", *arguments], [Outcomes()])
    print("watched", len(sites.loops), counts["turns"], counts["whiles"])
