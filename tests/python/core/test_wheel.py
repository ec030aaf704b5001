import re
import shutil
from pathlib import Path

import pytest
from support import succeed

import trainback

PACKAGE = Path(trainback.__file__).parent


@pytest.mark.skipif(not (PACKAGE / "bin").exists(), reason="the package is not from a wheel")
def test_the_wheel_is_typed_and_carries_its_command_and_its_libraries():
    assert (PACKAGE / "py.typed").exists()
    assert trainback.__version__ in succeed([shutil.which("trainback"), "--version"])
    for binary in (PACKAGE / "bin" / "trainback", trainback._core.__file__):
        needed = re.findall(r"(\S+) => (\S+)", succeed(["ldd", binary]))
        outside = {name for name, path in needed if PACKAGE not in Path(path).resolve().parents}
        assert len(needed) > len(outside)
        assert {name.split(".")[0] for name in outside} <= {
            "libc",
            "libm",
            "libgcc_s",
            "libstdc++",
            "libz",
        }
