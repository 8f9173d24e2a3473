"""Three versions of bfly, by name.

"released" is 0.1.0, built from the history. "today" is this build. "later" is this build with one
more setting, made-up, which is neutral at 3: see later/meson.build.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from .programs import BFLYD, BUILD, ROOT, bfly_path

RELEASED_COMMIT = "3a1b7bed01702d6f6bc2811fe671449125784ee7"
BUILD_TIMEOUT = 3600  # seconds; it only ends hangs


@dataclass(frozen=True)
class Version:
    source: Path
    bfly: Path
    bflyd: Path
    libraries: Path  # the folder of libbfly.so


def version(name: str) -> Version:
    if name == "released":
        source = _released_source()
        build = source / "build"
        return Version(source, build / "client/bfly", build / "daemon/bflyd", build / "client/lib")
    later = BUILD / "tests/system/later"
    programs = {"today": (bfly_path(), BFLYD), "later": (later / "bfly", later / "bflyd")}
    return Version(ROOT, *programs[name], BUILD / "client/lib")


def run_tool(*command: object, cwd: Path | None = None) -> None:
    """Runs a compiler or the like, apart from any sanitizer that the tests have preloaded."""
    # nanopb's generator needs the system's python3, which has the system's protobuf package.
    env = os.environ | {"PATH": f"/usr/bin:{os.environ['PATH']}", "LD_PRELOAD": ""}
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=BUILD_TIMEOUT,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def install_python_package(source: Path, folder: Path) -> Path:
    """Installs a source tree's client in a new `folder`, and returns the path to import from."""
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "*.binpb")
    shutil.copytree(source / "client/python", folder / "source", ignore=leftovers)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline]
    run_tool(*install, "--target", folder / "site", folder / "source")
    return folder / "site"


def _released_source() -> Path:
    """It is built once for each build folder, by whichever process comes first."""
    source = BUILD / f"released-{RELEASED_COMMIT[:7]}"
    with open(f"{source}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source / "complete").exists():
            _build_release(source)
            (source / "complete").touch()
    return source


def _build_release(source: Path) -> None:
    ask = ["git", "cat-file", "-e", RELEASED_COMMIT]
    if not shutil.which("git") or subprocess.run(ask, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs git, and a history that holds 0.1.0 (commit {RELEASED_COMMIT[:7]})")
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    run_tool("git", "archive", "--output", source / "source.tar", RELEASED_COMMIT, cwd=ROOT)
    run_tool("tar", "--extract", "--file", "source.tar", cwd=source)
    nanopb = "-Dc_args=-idirafter/usr/include/nanopb"  # where Debian 13 has its headers
    run_tool("meson", "setup", "build", "-Dcuda=disabled", "-Dtests=false", nanopb, cwd=source)
    run_tool("ninja", "-C", "build", cwd=source)
