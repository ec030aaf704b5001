"""Makes seeded calls on files under the current folder, and prints all that each one returned."""

import ctypes
import errno
import os
import random
import shutil
import stat
import sys

seed, count = map(int, sys.argv[1:])
draw = random.Random(seed)
top = os.getcwd()
libc = ctypes.CDLL(None, use_errno=True)


def path():
    """Never above `top`, since every link leads to a path under it, and ".." ends no path."""
    names = "/".join(draw.choices("abc", k=draw.choice([1, 1, 2, 2, 3])))
    return draw.choice([f"{top}/", f"{top}/./", f"{top}/../{os.path.basename(top)}/", ""]) + names


def opened(flags, act):
    descriptor = os.open(path(), flags, 0o644)
    try:
        return act(descriptor)
    finally:
        os.close(descriptor)


def write(flags):
    return opened(os.O_WRONLY | flags, lambda it: os.write(it, b"%d" % draw.randrange(1000)))


def facts(about):
    return oct(about.st_mode), about.st_size if stat.S_ISREG(about.st_mode) else None


def rename(flags):
    at_cwd = -100
    if libc.renameat2(at_cwd, path().encode(), at_cwd, path().encode(), flags) != 0:
        raise OSError(ctypes.get_errno(), "")


def visit():
    os.chdir(path())
    try:
        return os.getcwd().removeprefix(top), sorted(os.listdir()), sorted(os.listdir("..")) != []
    finally:
        os.chdir(top)


def set_time():
    name = path()
    os.utime(name, (5, 7))
    return os.stat(name).st_mtime


def listing(folder):
    return sorted((it.name, it.is_dir(follow_symlinks=False)) for it in os.scandir(folder))


def remove_tree():
    name = path()
    return os.path.islink(name) or shutil.rmtree(name)


CALLS = {
    "create": lambda: write(os.O_CREAT | os.O_TRUNC),
    "create anew": lambda: write(os.O_CREAT | os.O_EXCL),
    "append": lambda: write(os.O_APPEND),
    "overwrite": lambda: write(os.O_NOFOLLOW),
    "read": lambda: opened(os.O_RDONLY, lambda it: os.read(it, 100)),
    "truncate": lambda: os.truncate(path(), draw.randrange(3)),
    "mkdir": lambda: os.mkdir(path()),
    "makedirs": lambda: os.makedirs(path(), exist_ok=True),
    "rmdir": lambda: os.rmdir(path()),
    "rmtree": lambda: draw.random() < 0.3 and remove_tree(),
    "unlink": lambda: os.unlink(path()),
    "rename": lambda: os.rename(path(), path()),
    "rename, not over": lambda: rename(1),
    "exchange": lambda: rename(2),
    "symlink": lambda: os.symlink(draw.choice(["a", "b/c", f"{top}/b"]), path()),
    "readlink": lambda: os.readlink(path()).removeprefix(top),
    "realpath": lambda: os.path.realpath(path()).removeprefix(top),
    "stat": lambda: facts(os.stat(path())),
    "lstat": lambda: facts(os.lstat(path())),
    "chmod": lambda: os.chmod(path(), draw.choice([0o700, 0o755])),
    "fchmod": lambda: opened(os.O_RDONLY, lambda it: os.fchmod(it, 0o750)),
    "utime": set_time,
    "futimens": lambda: opened(os.O_RDONLY, os.utime),
    "list": lambda: listing(path()),
    "list open": lambda: opened(os.O_RDONLY, lambda it: (listing(it), listing(it))),
    "stat at": lambda: opened(os.O_RDONLY, lambda it: facts(os.lstat("a", dir_fd=it))),
    "unlink at": lambda: opened(os.O_RDONLY, lambda it: os.unlink("b", dir_fd=it)),
    "visit": visit,
}

for name in draw.choices(list(CALLS), k=count):
    try:
        print(name, CALLS[name]())
    except OSError as error:
        # Where a rename is wrong in two ways, file systems differ in which they name.
        print(name, "fails" if name.startswith(("ren", "exch")) else errno.errorcode[error.errno])
