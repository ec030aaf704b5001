"""What the tests of a script's own files share: users, ways of isolation, and a file's facts."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from support import execute

NOBODY = 65534
IS_ROOT = os.geteuid() == 0

# Runs a command in which the named system calls fail, as they do under a container's profile.
DENY = """
import ctypes, os, platform, struct, sys
numbers = {"x86_64": {"unshare": 272, "ptrace": 101}, "aarch64": {"unshare": 97, "ptrace": 117}}
load_number, jump_if_equal, give, eperm, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
code = [(load_number, 0, 0, 0)]
for name in sys.argv[1].split(","):
    code += [(jump_if_equal, 0, 1, numbers[platform.machine()][name]), (give, 0, 0, eperm)]
code.append((give, 0, 0, allow))
lines = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
program = struct.pack("HP", len(code), ctypes.addressof(lines))
prctl, no_new_privs, set_seccomp, zero = ctypes.CDLL(None).prctl, 38, 22, ctypes.c_long(0)
assert prctl(no_new_privs, ctypes.c_long(1), zero, zero, zero) == 0
assert prctl(set_seccomp, ctypes.c_long(2), program, zero, zero) == 0
os.execvp(sys.argv[2], sys.argv[2:])
"""


def denying(*calls):
    return [sys.executable, "-c", DENY, ",".join(calls)]


class User:
    """Has a home under a folder of the tests' user, and a folder in shared memory."""

    def __init__(self, is_plain):
        self.drops_root = is_plain and IS_ROOT
        self.top = Path(tempfile.mkdtemp()).resolve()  # pytest's folder is closed to others.
        self.top.chmod(0o755)
        self.home, self.temporary = self.top / "home, of: one", self.top / "tmp"
        self.home.mkdir()
        self.temporary.mkdir()
        self.memory = Path(tempfile.mkdtemp(dir="/dev/shm"))
        self.prefix = []
        self.variables = {"HOME": self.home, "TMPDIR": self.temporary, "MEMORY": self.memory}
        self.variables |= {"TRAINBACK_ISOLATION": "", "USER": "someone"}
        if self.drops_root:
            self.prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            for folder in self.home, self.temporary, self.memory:
                os.chown(folder, NOBODY, NOBODY)

    def execute(self, words, **variables):
        return execute([*self.prefix, *words], self.variables | variables, cwd=self.home)

    def succeed(self, words, **variables):
        done = self.execute(words, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def files(self):
        """Everything that can be told of them, but for the time when they were read."""
        places = [self.home, self.memory]
        found = [*places, *(path for place in places for path in place.rglob("*"))]
        return {path: facts_of(path) for path in found}

    def close(self):
        shutil.rmtree(self.top)
        shutil.rmtree(self.memory)


def facts_of(path):
    about = path.lstat()
    contents = path.read_bytes() if stat.S_ISREG(about.st_mode) else None
    return contents, about.st_mode, about.st_ino, about.st_mtime_ns, about.st_ctime_ns


def user_for(case):
    """For a fixture. A case is "root" or "plain", and then the only way that is left to it."""
    who, _, way = case.partition("-")
    if who == "root" and not IS_ROOT:
        pytest.skip("the tests do not run as root")
    user = User(is_plain=who == "plain")
    try:
        if user.drops_root and user.execute(["trainback", "--version"]).returncode != 0:
            pytest.skip("this Python is closed to other users")
        if way == "overlay":
            namespace = ["unshare", "--mount", *(["--map-root-user"] if who == "plain" else [])]
            if user.execute([*namespace, "true"]).returncode != 0:
                pytest.skip("this system gives no mount namespace")
        if way:
            user.prefix += denying("ptrace" if way == "overlay" else "unshare")
        yield user
    finally:
        user.close()
