"""The command, on unchanged scripts that train on a GPU."""

import signal
import sys

import gpu_scripts
import pytest
from support import execute

import trainback


class Script:
    def __init__(self, folder, name, *arguments, **variables):
        gpu_scripts.write(folder, name)
        self.folder, self.variables, launcher = folder, variables, []
        if ranks := gpu_scripts.RANKS.get(name):
            launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
            launcher += ["--nproc-per-node", ranks]
        lines = (folder / "train.py").read_text().splitlines()
        chosen = [f"--loop=train.py:{at}" for at, it in enumerate(lines, 1) if "# --loop" in it]
        self.record = ["trainback", "record", "--out", "run", "--every", 3, *chosen, "--"]
        self.words = [sys.executable, *launcher, "train.py", *arguments]

    def run(self, *before, **variables):
        done = execute([*before, *self.words], self.variables | variables, cwd=self.folder)
        print("$", *before, variables, "->", done.returncode)
        print(done.stdout[-3000:], done.stderr[-5000:])
        return done

    def command(self, *words):
        return self.run("trainback", *words, "--")


def result_of(done):
    assert done.returncode == 0
    return [it for it in done.stdout.splitlines() if it.startswith("result ")][-1]


@pytest.mark.parametrize("name", gpu_scripts.EXACT)
def test_a_stopped_script_ends_with_the_plain_bits(tmp_path, name):
    expected = result_of(Script(tmp_path / "plain", name).run())
    script = Script(tmp_path / "stopped", name)
    for ticks, number in ((11, signal.SIGKILL), (19, signal.SIGTERM)):
        assert "result " not in script.run(*script.record, STOP_AT=ticks, SIGNAL=int(number)).stdout
    last = script.run(*script.record)
    assert result_of(last) == expected
    assert "goes on from step" in last.stderr and "with a change" not in last.stderr
    assert script.command("replay", "run", "--from", 4).returncode == 0


@pytest.mark.parametrize("name", ["scattering", "scattering-jax"])
def test_kernels_that_do_not_repeat_are_named(tmp_path, name):
    script = Script(tmp_path, name, ANY_KERNELS=1)
    script.run(*script.record, STOP_AT=11, SIGNAL=int(signal.SIGKILL))
    restart, replay = script.run(*script.record), script.command("replay", "run", "--from", 20)
    check = script.command("check", "--record", "--steps", 8)
    assert result_of(restart) and "not deterministic" in restart.stderr
    assert replay.returncode == check.returncode == 3
    assert "deterministic" in replay.stdout and "deterministic" in check.stdout


@pytest.mark.parametrize("kernels", ["", "any"])
@pytest.mark.parametrize(
    ("fault", "cause"), [("nan", "log"), ("label", "assert"), ("memory", "out of memory")]
)
def test_a_failure_is_that_of_its_own_step_and_comes_back(tmp_path, fault, cause, kernels):
    script = Script(tmp_path, "faulty", fault, ANY_KERNELS=kernels)
    script.run(*script.record)
    explained = script.command("explain" if fault == "nan" else "replay", "run")
    bundled = script.command("bundle", "run", "-o", "failure.tbk", "--minimize")
    replayed = script.command("replay", "failure.tbk")
    assert trainback.open(tmp_path / "run").failure.step == 77 // 4
    assert cause in explained.stdout and "train.py:" in explained.stdout
    assert "sample 77" in explained.stdout
    assert bundled.returncode == 0
    assert replayed.returncode == 1 and "Reproduced" in replayed.stdout


def test_a_gpus_run_is_read_where_there_is_no_gpu(tmp_path):
    script = Script(tmp_path, "pinned-workers")
    script.run(*script.record)
    for words in (["inspect", "run", "--step", 30], ["export", "run", "-o", "w.safetensors"]):
        done = execute(["trainback", *words], {"CUDA_VISIBLE_DEVICES": ""}, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    watched = script.command("replay", "run", "--from", 30, "--watch", "*")
    assert watched.returncode == 0 and "gradient" in watched.stdout
