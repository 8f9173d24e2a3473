"""The Python package is tested as it is installed, outside the checkout: the client from its wheel,
and beside it the engine's module from this build.
"""

import atexit
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from harness.daemon import daemon_starter, short_folder
from harness.programs import (
    CAN_LOAD_ENGINE,
    ENGINE_MODULE,
    NOT_INHERITED,
    ROOT,
    isolated_environment,
)
from harness.versions import install_python_package


def install_package():
    folder = Path(tempfile.mkdtemp(prefix="bfly-python-"))
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder))
    site = install_python_package(ROOT, folder)
    if CAN_LOAD_ENGINE:
        shutil.copy(ENGINE_MODULE, site / "bfly")
    return site


SITE = install_package()
sys.path.insert(0, str(SITE))

import bfly  # noqa: E402


def pytest_runtest_setup(item):
    if item.get_closest_marker("in_process") and not CAN_LOAD_ENGINE:
        pytest.skip(
            "a sanitizer is not preloaded" if ENGINE_MODULE.exists() else "needs Python 3.11"
        )


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """Keeps the tests, and the programs that they start, from the user's daemon and state."""
    with short_folder() as folder:
        for name in NOT_INHERITED:
            monkeypatch.delenv(name, raising=False)
        for name, value in isolated_environment(folder).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PYTHONPATH", str(SITE))
        monkeypatch.setattr("bfly._dial.SYSTEM_SOCKET", folder / "system.sock")
        monkeypatch.setattr("bfly._dial.UNIT_FOLDERS", [folder])
        yield folder


@pytest.fixture
def start_daemon(home):
    with daemon_starter() as start:
        yield functools.partial(start, gpus="off")  # Results are compared bit for bit.


@pytest.fixture
def connect(start_daemon):
    """Connects to a Daemon or an address, and closes the client before any daemon is stopped."""
    clients = []

    def connect(daemon=None, **options):
        clients.append(bfly.connect(getattr(daemon, "address", daemon), **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def shared_daemon():
    with daemon_starter() as start:
        yield start(tcp=True, gpus="off")


@pytest.fixture
def client(shared_daemon, connect):
    return connect(shared_daemon)
