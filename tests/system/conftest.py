"""Fixtures for the black-box tests. $BFLY_BUILD names the build folder; the default is build/."""

import pytest
from harness.daemon import Daemon, daemon_starter, short_folder
from harness.files import Extractor
from harness.programs import BFLYD, Program, bfly_path, isolated_environment
from harness.wire import Client


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("first"))


@pytest.fixture(scope="session")
def has_gpu():
    with daemon_starter() as start:
        return len(start(gpus="on").connect().report().devices) > 1


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch, has_gpu):
    """Runs a test on each kind of device. It must come before any fixture that starts a daemon."""
    if request.param == "cuda" and not has_gpu:
        pytest.skip("needs a GPU")
    monkeypatch.setattr(Client, "device", request.param)
    return request.param


@pytest.fixture(params=[1, 4], ids="{}-loops".format)
def loops(request, monkeypatch):
    """Runs a test with one loop and with several. It too must come before a daemon is started."""
    monkeypatch.setattr(Daemon, "loops", request.param)
    return request.param


@pytest.fixture
def home():
    """A folder with a short path. It holds the XDG folders of `bfly` and `bflyd`."""
    with short_folder() as folder:
        yield folder


@pytest.fixture
def start_daemon(home):
    """Starts a Daemon, with that class's arguments, and waits for it unless ready=False.

    Each must exit cleanly when the test ends, which is before `home` goes.
    """
    with daemon_starter() as start:
        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="module")
def shared_daemon():
    """One for a whole file, for tests that change nothing."""
    with daemon_starter() as start:
        yield start(tcp=True, gpus="off")


@pytest.fixture
def client(daemon):
    return daemon.connect()


@pytest.fixture
def bfly(home, tmp_path):
    """Runs the command in tmp_path: bfly("status", "--connect", daemon.address, status=0)."""
    return Program(bfly_path(), tmp_path, isolated_environment(home))


@pytest.fixture
def bflyd(home, tmp_path):
    """Runs the daemon to its end, for --help, --check-config and starts that must fail."""
    return Program(BFLYD, tmp_path, isolated_environment(home))


@pytest.fixture
def extract(bfly, shared_daemon):
    """Gives the array that the command makes of a file's bytes: extract(data, "welch")."""
    return Extractor(bfly, shared_daemon)
