"""The rewriting changes no behaviour, and a loop can be moved, on whichever Python runs this.

scripts/test-pythons runs it on each that the wheel supports.
"""

import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import IS_THOROUGH, execute, script, succeed

import trainback

SOME = ["algorithms/traversal", "algorithms/components", "algorithms/shortest_paths", "utils"]


def test_a_pure_python_test_suite_has_the_same_results(tmp_path):
    installed = Path(importlib.util.find_spec("networkx").origin).parent
    shutil.copytree(installed, tmp_path / "networkx", ignore=shutil.ignore_patterns("__pycache__"))
    parts = [f"networkx/{it}" for it in (["algorithms", "classes"] if IS_THOROUGH else SOME)]
    driver = [sys.executable, Path(__file__).with_name("rewritten.py"), *parts]
    results = []
    for options in ([], ["--plain"]):
        lines = execute(
            [*driver, *options], {"PYTHONHASHSEED": 1}, cwd=tmp_path
        ).stdout.splitlines()
        results.append(([it for it in lines if it.startswith("outcome ")], lines[-1]))
    (rewritten, watched), (plain, _) = results
    print(len(plain), "tests;", watched)
    assert rewritten == plain and sum(it.endswith(" passed") for it in plain) > 300
    assert all(int(it) > 100 for it in watched.split()[1:])


PRELUDE = """\
import contextlib, itertools, os, random, sys
import numpy as np
random.seed(1); np.random.seed(2)
weights = np.zeros(3)
def step(*values):
    weights[:] = weights * 0.9 + random.random() + np.sum(values)
    print("tick", flush=True)
    if os.path.exists("kill") and len(open("kill").read()) == 1:
        os.kill(os.getpid(), 9)
    elif os.path.exists("kill"):
        os.truncate("kill", os.path.getsize("kill") - 1)
"""
SHAPES = {
    "nested statements, a closure and a walrus": """
def main(*, scale=2):
    '''Stays the docstring.'''
    total = turn = 0
    def add(value):
        nonlocal total
        total += value
    while (turn := turn + 1) < 5:
        with contextlib.suppress(KeyError), contextlib.nullcontext(turn) as held:
            try:
                match turn:
                    case 0: pass
                    case _:
                        if total < 0: pass
                        elif random.random() < 2:
                            for at, (a, *b) in enumerate(zip(range(9), "abcdefghi")):  # STEPS
                                add(a * scale); step(at, total, held, ord(b[0]))
                                if at == 7: continue
                            else:
                                add(1)
            finally:
                add(0.5)
    else:
        print(main.__doc__, total)
main()
""",
    "generators, expressions and phases": """
def drawn(count):
    order = np.random.permutation(count)
    for at in range(count):
        yield order[at] + random.random()
def endless():
    while True:
        yield from drawn(5)
        yield -1
def train(values, extra):
    for value in values:  # STEPS
        step(value, next(extra))
    return value
extra = endless()
first = train((it * 2 for it in [random.random() for _ in range(9)]), extra)
for epoch in reversed(range(4)): last = train(map(abs, drawn(7)), extra)
print(first, last)
""",
    "values of every kind": """
import collections, dataclasses, datetime, decimal, enum, fractions, pathlib, types, zlib
Mood = enum.Enum("Mood", "calm wild")
@dataclasses.dataclass
class Node:
    value: float
    links: list
def made(at):
    ring, grid = Node(at / 3, []), np.arange(12.0).reshape(3, 4) + at
    ring.links.append(ring)
    return types.SimpleNamespace(
        plain=(None, True, 2**80 + at, -0.0, 1j, "\\udc80", b"x", bytearray(b"y"), np.float16(at)),
        own=[Mood(1 + at % 2), pathlib.Path(f"a/{at}"), range(at, 9, 2), slice(at), np.dtype("u2")],
        exact=[decimal.Decimal(at) / 7, fractions.Fraction(at, 7), datetime.timedelta(at, 5)],
        dated={datetime.date(2001, 2, 1 + at % 9): {at}, (at, "key"): frozenset([at])},
        counts=collections.Counter("aab" * at), lists=collections.defaultdict(list, a=[at]),
        recent=collections.deque(range(at), 3), ring=ring, grid=grid, row=grid[1, ::2],
        odd=np.array([at, None, "x"], object), random=np.random.default_rng(at),
        rows=[(it, None if it % 3 else np.full(2, at), {"a": str(it)}) for it in range(200)],
        nodes=[Node(it + at, None) for it in range(200)], ragged=[[at] * it for it in range(150)],
    )
held = made(0)
for at in range(1, 37):  # STEPS
    held.row += 1; held.recent.append(at); held.lists["b"].append(held.random.random())
    text = ascii({**vars(held), "random": None})
    step(zlib.crc32(text.encode()), held.ring.links[0] is held.ring)
    if at % 4 == 0:
        held = made(at)
""",
    "itertools": """
for epoch in itertools.count():
    if epoch == 4: break
    for value in itertools.islice(itertools.cycle(range(epoch, 5)), 9):  # STEPS
        step(value)
""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_loop_is_moved(tmp_path, shape):
    text = PRELUDE + SHAPES[shape] + "print(weights.tobytes().hex())\n"
    line = text[: text.index("# STEPS")].count("\n") + 1
    words = script(tmp_path, text)
    expected = execute(words, cwd=tmp_path).stdout.replace("tick\n", "")
    record = ["trainback", "record", "--out", "run", "--every", 3, "--loop", f"train.py:{line}"]
    for ticks in (8, 12, 13, 12):
        (tmp_path / "kill").write_text("x" * ticks)
        done = execute([*record, "--", *words], cwd=tmp_path)
        assert done.returncode == -signal.SIGKILL and "will stop" not in done.stderr, done.stderr
    (tmp_path / "kill").unlink()
    done = execute([*record, "--", *words], cwd=tmp_path)
    assert done.stdout.replace("tick\n", "") == expected and "verified" in done.stderr
    assert "identical" in succeed(
        ["trainback", "replay", tmp_path / "run", "--from", 0, "--", *words]
    )


ENDINGS = {
    "an exception": "raise KeyError(value) from ValueError(1)",
    "an exit status": "sys.exit(7)",
    "a message": "sys.exit('no more')",
    "Ctrl-C": "raise KeyboardInterrupt",
    "SIGTERM": "os.kill(os.getpid(), 15); sys.stdout = open(os.devnull, 'w')",
    "its own for SIGUSR1": "signal.signal(10, lambda *_: sys.exit(5)); os.kill(os.getpid(), 10)",
    "its own handler": "signal.signal(15, lambda *_: sys.exit(5)); os.kill(os.getpid(), 15)",
}
PROCESS = """\
import os, signal, sys
print(sys.argv, sys.orig_argv[1:], sys.path[0], __name__, __file__, __spec__ and __spec__.name)
print("numpy" in sys.modules, "TRAINBACK_RECORD" in os.environ)
def train():
    value = 0
    while abs(
        value
    ) < 99:
        print(value := value + 1, flush=True)
        if value == 5:
            {}
train()
"""


@pytest.mark.parametrize("start", [["train.py"], ["-m", "train"]], ids=["file", "module"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_behaves_as_without_trainback(tmp_path, start, ending):
    script(tmp_path, PROCESS.format(ENDINGS[ending]))
    words = [sys.executable, *start, "--flag", "a b"]
    record = ["trainback", "record", "--out", "run", "--loop", "train.py:6", "--"]
    plain, recorded = execute(words, cwd=tmp_path), execute([*record, *words], cwd=tmp_path)
    errors = [it for it in recorded.stderr.splitlines() if not it.startswith("trainback: ")]
    assert (recorded.returncode, recorded.stdout) == (plain.returncode, plain.stdout)
    assert errors == plain.stderr.splitlines()
    run = trainback.open(tmp_path / "run")
    assert len(run.journal()) >= 4
    assert (run.failure is not None) == (ending not in ("Ctrl-C", "SIGTERM"))
    assert (5 in run.snapshots) == (ending == "SIGTERM")


@pytest.mark.parametrize("to_whom", ["os.getpid()", "os.getppid()"], ids=["record", "resume"])
def test_sigusr1_saves_and_the_script_goes_on(tmp_path, to_whom):
    text = f"""
        import os, select, signal, sys
        def signal_and_wait():
            heard, told = os.pipe2(os.O_NONBLOCK)
            signal.set_wakeup_fd(told)
            os.kill({to_whom}, signal.SIGUSR1)
            select.select([heard], [], [], 30)
        total = 0
        for step in range(10):
            if step == 3 and sys.argv[1:]: os.kill(os.getpid(), 9)
            total += step
            if step == 6:
                signal_and_wait()
        print(total)
    """
    words = script(tmp_path, text.lstrip("\n"))
    start = ["trainback", "record", "--out", "run", "--every", 4, "--loop", "train.py:8", "--"]
    if to_whom == "os.getppid()":
        execute([*start, *words, "killed"], cwd=tmp_path)
        start = ["trainback", "resume", "run", "--"]
    assert execute([*start, *words], cwd=tmp_path).stdout.startswith("45\n")
    assert 7 in trainback.open(tmp_path / "run").snapshots


def test_a_debugger_steps_through_the_same_lines(tmp_path):
    text = "def f(it):\n    return it\nfor a in range(3):\n    if a == 1: breakpoint()\n    b = 0\n"
    words = script(tmp_path, text + "    while f(b) < 2:\n        b += 1\nprint('end')\n")
    record = ["trainback", "record", "--out", "run", "--loop", "train.py:3", "--"]
    typed = "n\n" * 12 + "p a, b\nc\n"
    plain, recorded = (execute([*it, *words], cwd=tmp_path, input=typed) for it in ([], record))
    assert recorded.stdout == plain.stdout and "(2, " in plain.stdout


def test_a_script_without_a_training_loop_is_told_so(tmp_path):
    words = script(tmp_path, "for it in range(3):\n    print(complex(it))\n")
    done = execute(["trainback", "record", "--out", tmp_path / "run", "--", *words])
    assert (done.returncode, done.stdout) == (0, "0j\n(1+0j)\n(2+0j)\n")
    assert "no training loop was found" in done.stderr and not (tmp_path / "run").exists()


def test_a_missing_script_is_not_blamed_on_its_loops(tmp_path):
    done = execute(
        ["trainback", "record", "--out", "run", "--", sys.executable, "x.py"], cwd=tmp_path
    )
    assert done.returncode == 2 and "can't open file" in done.stderr
    assert "nothing was recorded" in done.stderr and "loop" not in done.stderr.splitlines()[-1]


def test_a_script_with_a_run_of_its_own_is_left_to_it(tmp_path):
    text = (
        "import trainback\nrun = trainback.Run('own')\nfor it in run.steps(range(5)):\n    pass\n"
    )
    done = execute(
        ["trainback", "record", "--out", "run", "--", *script(tmp_path, text)], cwd=tmp_path
    )
    assert "a Run of its own" in done.stderr and not (tmp_path / "run").exists()
    assert len(trainback.open(tmp_path / "own").journal()) == 5


def test_the_order_of_sets_and_all_entropy_come_back(tmp_path):
    words = script(
        tmp_path,
        """
        import random, numpy as np
        drawn = random.random(), np.random.rand(), np.random.default_rng().random()
        print(list(set("abcdefghij")), *drawn)
        for it in range(9):
            print(random.Random().random())
        """.lstrip("\n"),
    )

    def first_line(folder):
        record = ["trainback", "record", "--out", tmp_path / folder, "--loop", "train.py:4", "--"]
        return succeed([*record, *words]).splitlines()[0]

    first, other = first_line("a"), first_line("b")
    assert first_line("a") == first
    assert all(a != b for a, b in zip(first.split()[-3:], other.split()[-3:], strict=True))


def test_a_package_from_pip_install_target_is_a_library(tmp_path):
    (target := tmp_path / "target").mkdir()
    for name in "installed", "own":
        (target / f"{name}.py").write_text("def f(items):\n    for it in items:\n        it.f()\n")
    (target / "installed-1.dist-info").mkdir()
    (target / "installed-1.dist-info" / "RECORD").write_text("installed.py,,\n")
    words = script(
        tmp_path,
        "import installed, own\nfor it in installed, own:\n    print(hash(it.f.__code__.co_code))",
    )
    variables = {"PYTHONPATH": os.pathsep.join([str(target), *sys.path]), "PYTHONHASHSEED": 1}
    plain = succeed(words, variables).split()
    recorded = succeed(["trainback", "record", "--out", tmp_path / "run", "--", *words], variables)
    assert [a == b for a, b in zip(plain, recorded.split(), strict=True)] == [True, False]
