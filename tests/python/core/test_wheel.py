import re
import shutil
from pathlib import Path

import pytest
from support import succeed

import trainback

PACKAGE = Path(trainback.__file__).parent
EVERYWHERE = {f"lib{name}" for name in ("c", "m", "dl", "rt", "pthread", "gcc_s", "stdc++", "z")}


@pytest.mark.skipif(not (PACKAGE / "bin").exists(), reason="the package is not from a wheel")
def test_the_wheel_is_typed_and_carries_its_command_and_its_libraries():
    assert (PACKAGE / "py.typed").exists()
    assert trainback.__version__ in succeed([shutil.which("trainback"), "--version"])
    for binary in (PACKAGE / "bin" / "trainback", trainback._core.__file__):
        needed = re.findall(r"(\S+) => (\S+)", succeed(["ldd", binary]))
        outside = {name for name, path in needed if PACKAGE not in Path(path).resolve().parents}
        assert len(needed) > len(outside)
        assert {name.split(".")[0] for name in outside} <= EVERYWHERE
