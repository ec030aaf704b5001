"""What pip calls to build trainback: scikit-build-core, with a toolchain that needs no root.

With TRAINBACK_TOOLCHAIN=system, the build uses the system's compiler and libraries instead.
"""

import importlib.metadata
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import toolchain
from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]]

# A conda environment or a cluster's modules set these, for another compiler and other libraries.
FOREIGN_VARIABLES = """
    CC CXX CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH
    LD_RUN_PATH COMPILER_PATH GCC_EXEC_PREFIX CMAKE_ARGS CMAKE_PREFIX_PATH
    CMAKE_TOOLCHAIN_FILE CONDA_PREFIX PKG_CONFIG_PATH PKG_CONFIG_LIBDIR
"""


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    if _uses_system():
        _require_compiler()
    fetchers = [] if _uses_system() else ["pip", "py-rattler>=0.30,<0.31"]
    return [*build.get_requires_for_build_wheel(config_settings), *fetchers]


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    return build.build_wheel(wheel_directory, _completed(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    return build.build_editable(wheel_directory, _completed(config_settings), metadata_directory)


get_requires_for_build_editable = get_requires_for_build_wheel


def _completed(settings: Settings | None) -> Settings:
    try:
        return {**({} if _uses_system() else _prepare_toolchain()), **(settings or {})}
    except toolchain.Unavailable as error:
        sys.exit(
            f"trainback: {error}. A wheel from `scripts/build-manylinux` on another machine "
            "installs with no root and no download, and TRAINBACK_TOOLCHAIN=system builds "
            "with the libraries that `scripts/setup --libraries` lists."
        )


def _uses_system() -> bool:
    choice = os.environ.get("TRAINBACK_TOOLCHAIN") or "conda-forge"
    if choice not in ("conda-forge", "system"):
        sys.exit(f"trainback: TRAINBACK_TOOLCHAIN is {choice!r}; expected conda-forge or system")
    return choice == "system"


def _require_compiler() -> None:
    names = os.environ.get("CXX", "").split()[:1] or ["c++", "g++", "clang++"]
    if not any(map(shutil.which, names)):
        sys.exit(
            f"trainback: TRAINBACK_TOOLCHAIN=system needs a C++ compiler, and there is no "
            f"{names[0]}. Unset that variable, and pip fetches a compiler with no root."
        )


def _prepare_toolchain() -> Settings:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("trainback: the package is for CPython with the GIL; use such a Python")
    for name in FOREIGN_VARIABLES.split():
        os.environ.pop(name, None)
    prefix = toolchain.fetch_compiler_and_libraries()
    # The system's Python may have no headers, or ones that include those of its own glibc.
    version = sysconfig.get_python_version()
    headers = toolchain.fetch_python(version) / "include" / f"python{version}"

    licences = toolchain.CACHE / "licences"
    shutil.rmtree(licences, ignore_errors=True)
    toolchain.copy_licences(prefix, licences)
    nanobind = importlib.metadata.distribution("nanobind")
    (licence,) = (file for file in nanobind.files or [] if file.name == "LICENSE")
    (licences / "nanobind").mkdir()
    shutil.copy(licence.locate(), licences / "nanobind")
    # pip puts nanobind in a new folder each time, which would have the bindings compiled again.
    kept = toolchain.CACHE / f"nanobind-{nanobind.version}"
    if not kept.exists():
        partial = kept.with_name("nanobind-partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(str(nanobind.locate_file("nanobind")), partial)
        partial.rename(kept)

    os.environ["TRAINBACK_TOOLCHAIN_PREFIX"] = str(prefix)
    return {
        "build-dir": "build-manylinux",  # The next build in a checkout compiles only what changed.
        "cmake.define.CMAKE_TOOLCHAIN_FILE": str(Path("cmake/manylinux.cmake").resolve()),
        "cmake.define.Python_INCLUDE_DIR": str(headers),
        "cmake.define.nanobind_DIR": str(kept / "cmake"),
        "cmake.define.TRAINBACK_LICENCES": str(licences),
    }
