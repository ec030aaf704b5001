"""A snapshot's description of the variables comes from a stranger, and runs nothing."""

import os
import subprocess

import numpy as np
import pytest

from trainback._heap.baseline import Baseline
from trainback._heap.restore import Restore
from trainback._state import tree

NEW = {"is": "new", "label": "it"}
COMMAND = {"is": "leaf", "leaf": "command"}


def restored(stored, live=None):
    saved = tree.SavedState(tree.encode({"command": ["true"]}))
    restore = Restore(Baseline([], [os.system], None), saved.read, {"it": stored})
    return restore.value(NEW, live, ""), restore.problems


def test_no_object_of_a_librarys_class_is_made():
    name = f"subprocess:{subprocess.Popen.__name__}"
    value, problems = restored(
        {"is": "object", "class": name, "form": {"class": name}, "fields": {}}
    )
    assert value is None and "a restart cannot" in problems["it"]


def test_no_function_is_chosen_for_an_iterator_to_call():
    function = {"is": "known", "path": "<iterable>[0]"}
    stored = {"is": "iterator", "maker": "map", "arguments": [function, COMMAND], "state": []}
    assert list(restored(stored, map(len, []))[0]) == [4]
    with pytest.raises(IndexError):
        restored(stored)
    with pytest.raises(KeyError):
        restored(stored | {"maker": "eval"})


def test_a_view_stays_within_its_array():
    saved = tree.SavedState(tree.encode({"array": np.zeros(4)}))
    table = {"it": {"is": "view", "base": {"is": "leaf", "leaf": "array"}, "layout": [[9], [8], 0]}}
    with pytest.raises(ValueError, match="strides"):
        Restore(Baseline([], None, None), saved.read, table).value(NEW, None, "")
