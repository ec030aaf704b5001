"""No command lets a script change the user's files, and the script reads back what it wrote."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from own_files import NOBODY, denying, user_for
from support import execute, script, started

EVERY_CASE = ["root-overlay", "root-ptrace", "plain-ptrace", "plain-overlay"]

SCRIPT = """
    import mmap, os, shutil, subprocess, sys
    from pathlib import Path
    import numpy as np
    import trainback

    mark = str(os.getpid())
    log = open("train.log", "w")
    for place in Path.home(), Path(os.environ["MEMORY"]):
        with open(place / "starts", "a") as starts:
            starts.write("|")
        assert (place / "starts").read_text() == "|" * int(os.environ.get("STARTS", 2))
    subprocess.run(["sh", "-c", f"echo {mark} > from_child; ln -sf from_child link"], check=True)
    with open("link", "r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        mapped[0] = ord("m")
    assert Path("from_child").read_text() == f"m{mark[1:]}\\n"
    os.chmod("from_child", 0o600)
    if os.path.exists("out") and not os.environ.get("KEEPS_FOLDER"):
        os.rename("out", "earlier")
        assert len(os.listdir("earlier")) == 2
        shutil.rmtree("earlier")

    weights = np.zeros(4)
    run = trainback.Run(sys.argv[1], every=3)
    run.track(weights=weights)
    for x in run.steps([1.0] * 7 + [float(sys.argv[2])] + [1.0] * 3 + [np.nan]):
        weights += x
        run.log(loss=weights.sum())
        print(run.step, file=log, flush=True)
        folder = Path(f"out/{mark}-{run.step}")
        os.makedirs("out/partial")
        np.save("out/partial/w.npy", weights)
        os.replace("out/partial", folder)
        for old in sorted(Path("out").iterdir(), key=lambda it: it == folder)[:-2]:
            shutil.rmtree(old)
        assert np.load(folder / "w.npy").tobytes() == weights.tobytes()
        assert Path("train.log").read_text().split()[-1] == str(run.step)
"""


@pytest.fixture
def user(request):
    yield from user_for(getattr(request, "param", "plain"))


def under_command(user, shell, *options, **variables):
    """What a shell's command printed. It reaches no loop, so trainback starts it only once."""
    done = user.execute(["trainback", "check", *options, "--", "sh", "-ec", shell], **variables)
    assert "exited with code 0 before" in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
def test_every_command_leaves_the_files_as_they_were(user, request):
    train = script(user.top, SCRIPT)
    a, b, out = (user.temporary / name for name in ("a", "b", "out"))
    if request.node.callspec.id == "plain-overlay":
        user.variables["KEEPS_FOLDER"] = 1  # That overlay cannot rename an old folder.
    for starts, words in enumerate([[a, 1], [b, 2]], 1):
        assert "nan" in user.execute([*train, *words], STARTS=starts).stderr.lower()
    user.variables["STARTS"] = 3  # So no start may see what the one before it wrote.
    before = user.files()

    def result_of(*words, program=("{}", 1)):
        done = user.execute(["trainback", *words, "--json", "--", *train, *program])
        assert "AssertionError" not in done.stderr
        assert user.files() == before
        assert json.loads(done.stdout)["status"] != "error", done.stderr
        return json.loads(done.stdout)

    assert result_of("replay", a, "--from", 0)["reproduced"] == "identical"
    assert result_of("check", "--steps", 6, program=(out, 1))["status"] == "ok"
    if request.node.callspec.id in ("root-overlay", "plain-ptrace"):
        assert result_of("explain", a)["failure"]["step"] == 11
        assert result_of("inspect", a, "--step", 4)["step"] == 4
        assert result_of("bisect", a, b)["step"] == 8
        assert result_of("diff", a, a, "--step", 4)["status"] == "ok"
        result_of("fork", a, "--at", 4, "--out", user.temporary / "fork")
        result_of("bundle", a, "-o", user.temporary / "a.tbk")
        result_of("report", a, "-o", user.temporary / "a.html", "--seconds", 0)
    assert not list(user.temporary.glob("trainback*"))


@pytest.mark.parametrize("user", EVERY_CASE[:3], indirect=True)
def test_random_calls_return_what_they_do_on_real_files(user):
    readable = shutil.copy(Path(__file__).with_name("random_file_calls.py"), user.top)
    calls = f"{sys.executable} -S {readable}"
    seeds = "for seed in $(seq 12); do (mkdir -p $seed/in; cd $seed/in; {} 400); done"
    user.succeed(["sh", "-ec", seeds.format(f"{calls} 10$seed")])
    before = user.files()
    isolated = under_command(user, seeds.format(f"{calls} $seed"))
    assert user.files() == before
    real = user.succeed(["sh", "-ec", seeds.format(f"{calls} $seed")])
    assert isolated.splitlines() == real.splitlines()
    assert real.count("rename None") > 5


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
def test_the_program_is_the_same_user_and_keeps_its_streams_and_sockets(user):
    facts = "id -u; id -g; grep CapEff /proc/self/status; pwd -P; echo out >> /dev/stdout"
    (user.top / "closed").write_text("")
    (user.top / "closed").chmod(0o444)
    facts += "; (echo >> ../closed) 2> /dev/null || echo denied"
    user.prefix += ["sh", "-c", '"$@" | cat', "sh"]  # A pipe that this user may open again.
    assert under_command(user, facts) == user.succeed(["sh", "-c", facts])

    talk = """if True:
        import os, socket
        os.mkdir("new"), os.chdir("new")
        with socket.socket(socket.AF_UNIX) as server:
            server.bind("own"), server.listen()
            socket.socket(socket.AF_UNIX).connect("own")
        socket.socket(socket.AF_UNIX).connect("../../daemon")
    """
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(user.top / "daemon"))
        (user.top / "daemon").chmod(0o777)
        daemon.listen()
        under_command(user, f"{sys.executable} -c '{talk}'")
    assert not list(user.home.iterdir())


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
def test_what_the_program_writes_can_be_run_linked_and_listed(user):
    shell = """
        cp /bin/echo say; ./say ran; ln say same; echo more >> same; cmp say same
        mkdir many; (cd many; seq 1500 | xargs touch); ls many | wc -l; rm -r many; ls
    """
    assert under_command(user, shell).split() == ["ran", "1500", "same", "say"]
    assert not list(user.home.iterdir())


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
def test_other_mounts_are_covered(user):
    if os.geteuid() != 0 or execute(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("only root can set the mounts up")
    files = "m/file m/nested/file bound/file source/file"
    mounts = f"""
        mkdir m bound source; mount -t tmpfs none m; mkdir m/nested; mount -t tmpfs none m/nested
        mount --bind source bound; touch single; mount --bind single single
        for file in {files} single; do echo old > $file; done
        chown -R {NOBODY if user.drops_root else 0}:{NOBODY if user.drops_root else 0} .
        "$@" || true; cat {files} single
    """
    user.prefix = ["unshare", "--mount", "sh", "-ec", mounts, "sh", *user.prefix]
    shell = f"for file in {files} single; do echo new > $file || true; done; cat m/nested/file"
    assert under_command(user, shell).split() == ["new"] + ["old"] * 5


@contextlib.contextmanager
def waiting_under_command(user, *prefix):
    shell = "mkdir -p a/b; touch a/b/c; chmod 0 a/b a; echo ready; exec sleep 100"
    words = [*user.prefix, *prefix, "trainback", "check", "--", "sh", "-c", shell]
    environment = os.environ | {name: str(value) for name, value in user.variables.items()}
    with started(words, stdout=subprocess.PIPE, env=environment, cwd=user.home) as process:
        assert process.stdout.readline() == "ready\n"
        assert list(user.temporary.glob("trainback-writes-*"))
        yield process


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_program_and_leaves_no_scratch(user, number):
    with waiting_under_command(user, "env", "--default-signal=HUP") as process:
        process.send_signal(number)
        assert process.wait(timeout=50) == 128 + number
    assert [*user.temporary.iterdir(), *user.home.iterdir()] == []


def test_a_hang_up_that_is_ignored_stays_so(user):
    user.prefix += ["env", "--ignore-signal=HUP"]
    assert under_command(user, "kill -HUP $PPID $$; echo alive") == "alive\n"


@pytest.mark.parametrize("user", EVERY_CASE, indirect=True)
def test_the_next_command_removes_the_scratch_of_a_killed_one(user):
    user.succeed(["mkdir", own := user.temporary / "trainback-backup"])
    with waiting_under_command(user):
        in_use = set(user.temporary.iterdir())
        under_command(user, "true")
        assert set(user.temporary.iterdir()) == in_use
    assert set(user.temporary.iterdir()) == in_use
    under_command(user, "true")
    assert list(user.temporary.iterdir()) == [own]


def test_without_isolation_the_program_starts_only_if_writes_are_allowed(user):
    user.prefix += denying("unshare", "ptrace")
    refused = user.execute(["trainback", "check", "--", "touch", "written"])
    assert refused.returncode == 2
    for part in "touch was not started", "user namespace", "trace a child", "--allow-writes":
        assert part in refused.stderr
    assert [*user.temporary.iterdir(), *user.home.iterdir()] == []
    under_command(user, "touch written", "--allow-writes")
    assert (user.home / "written").exists()


def test_the_variable_leaves_one_way(user):
    tracer = "grep TracerPid /proc/self/status"
    assert under_command(user, tracer, TRAINBACK_ISOLATION="ptrace").split()[1] != "0"
    user.prefix += denying("unshare")
    words = ["trainback", "check", "--", "true"]
    assert "rules it out" in user.execute(words, TRAINBACK_ISOLATION="overlay").stderr
    assert "may be overlay or ptrace" in user.execute(words, TRAINBACK_ISOLATION="off").stderr


@pytest.mark.parametrize("options", [[], ["--allow-writes"]])
def test_trackers_are_switched_off(user, options):
    online = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "databricks", "MLFLOW_RUN_ID": "7"}
    lines = under_command(user, "env", *options, **online).splitlines()
    seen = dict(line.split("=", 1) for line in lines if "=" in line)
    assert (seen["WANDB_MODE"], seen["COMET_START_ONLINE"]) == ("disabled", "0")
    assert seen["MLFLOW_TRACKING_URI"] == f"file://{seen['TRAINBACK_ASSIGNMENT']}/mlruns"
    assert "MLFLOW_RUN_ID" not in seen
