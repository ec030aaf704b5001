"""Where trainback's own group listens. Two machines are two network namespaces with one cable
between them, inside a user namespace, so nothing else can be reached."""

import shutil
import sys
import textwrap

import pytest
from support import execute

import trainback

NAMESPACE = ["unshare", "--user", "--map-root-user", "--net"]
JOB = """
    import ctypes, datetime, os, subprocess, sys, time, traceback
    import torch.distributed as dist
    import trainback._run, trainback._adapters.torch.adapter

    def ip(*lines):
        for line in lines:
            subprocess.run(["ip", *line.split()], check=True)

    def train(rank):
        # The store's own machine knows it as loopback, which is gloo's choice on both, too.
        host = "192.0.2.1" if rank else "127.0.0.1"
        store = dist.TCPStore(host, 29500, 2, rank == 0, datetime.timedelta(seconds=60))
        os.environ["GLOO_SOCKET_IFNAME"] = f"cable{rank}"
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        del os.environ["GLOO_SOCKET_IFNAME"]  # A job over NCCL has no reason to set it.
        with trainback.Run(sys.argv[1], every=2) as run:
            for _ in run.steps(range(3)):
                run.log(loss=float(rank))
        dist.barrier()

    moved, plugged = os.pipe(), os.pipe()
    if (second := os.fork()) == 0:
        try:
            assert ctypes.CDLL(None).unshare(0x40000000) == 0  # CLONE_NEWNET
            os.write(moved[1], b"!"), os.read(plugged[0], 1)
            ip("link set lo up", "address add 192.0.2.2/24 dev cable1", "link set cable1 up")
            train(1)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.read(moved[0], 1)
    try:
        ip(f"link add cable0 type veth peer name cable1 netns {second}", "link set lo up")
        ip("address add 192.0.2.1/24 dev cable0", "link set cable0 up")
    finally:
        os.write(plugged[1], b"!")
    train(0)
    sys.exit(os.waitpid(second, 0)[1] != 0)
"""


def test_two_machines_whose_names_resolve_to_loopback(tmp_path):
    cable = "ip", "link", "add", "type", "veth"
    if not shutil.which("ip") or execute([*NAMESPACE, *cable]).returncode != 0:
        pytest.skip("it takes iproute2, and the right to make network namespaces")
    done = execute([*NAMESPACE, sys.executable, "-c", textwrap.dedent(JOB), tmp_path / "run"])
    assert done.returncode == 0, done.stderr
    assert [it.loss for it in trainback.open(tmp_path / "run").journal()] == [0.5] * 3
