"""A launcher whose ranks are forks of this process. It hosts their store, as torchrun does."""

import contextlib
import mmap
import os
import signal
import socket
import time

_TIMEOUT = 300
_pids = b""  # Of all ranks, in memory that they share with the launcher.


def launch(size):
    """Returns None in each rank, and the job's exit code in the launcher.

    Once a rank has failed, the others get $GRACE seconds and then SIGKILL.
    """
    global _pids
    _pids = mmap.mmap(-1, 4 * size)
    listener = socket.create_server(("127.0.0.1", 0))
    port, ranks = listener.getsockname()[1], []
    for rank in range(size):
        if (child := os.fork()) == 0:
            listener.close()
            own = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
            own |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
            own |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_USE_AGENT_STORE": True}
            os.environ.update({name: str(it) for name, it in own.items()})
            return None
        ranks.append(child)
        memoryview(_pids).cast("i")[rank] = child
    from torch.distributed import TCPStore

    store = TCPStore("127.0.0.1", port, None, True, master_listen_fd=listener.detach())
    code, deadline = 0, time.monotonic() + _TIMEOUT
    while ranks:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child:
            ranks.remove(child)
        else:
            time.sleep(0.02)
        if status and not code:
            code, deadline = 1, time.monotonic() + float(os.environ.get("GRACE", 20))
        for rank in ranks if time.monotonic() > deadline else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank, signal.SIGKILL)
    del store
    return code


def kill_others():
    """For a rank: as a scheduler does once it has failed, only sooner."""
    for pid in set(memoryview(_pids).cast("i")) - {0, os.getpid()}:
        os.kill(pid, signal.SIGKILL)
