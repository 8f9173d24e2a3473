"""A time limit on every test, so that a hang fails with a trace and leaves no process behind.

At the limit, each thread's stack and the test's processes are printed, those are killed, and the
test fails where it stands. Killing comes first because leaving a `with` block waits for them.
If the test is stuck in C, where no exception can reach it, its whole process exits a little later.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

SLOW_FACTOR = 12  # for the tests that are marked slow

# Processes inherit this, so they can be found after their parent has died. That of a worker
# begins with that of the pytest that started it.
OWNER = os.environ["BFLY_TEST_OWNER"] = f"{os.environ.get('BFLY_TEST_OWNER', '')}{uuid.uuid4()}/"

REAL_STDERR = pytest.StashKey[int]()


def kill_own_processes() -> list[str]:
    """Gives a line about each."""
    mark, lines = f"BFLY_TEST_OWNER={OWNER}".encode(), []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if mark in (folder / "environ").read_bytes():
                command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
                lines.append(f"{folder.name} in {(folder / 'wchan').read_text()}: {command}")
                os.kill(int(folder.name), signal.SIGKILL)
    return lines


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("time_limit", "seconds for each test, with its fixtures", default="600")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[REAL_STDERR] = os.dup(2)


def pytest_unconfigure() -> None:
    kill_own_processes()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    limit = float(item.config.getini("time_limit"))
    limit *= SLOW_FACTOR if item.get_closest_marker("slow") else 1

    def expire(*_: object) -> None:
        __tracebackhide__ = True
        faulthandler.dump_traceback(sys.stderr)
        killed = "".join(f"\nkilled {line}" for line in kill_own_processes())
        pytest.fail(f"the test took more than {limit:g} s{killed}")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limit, limit / 4)  # again, if its cleanup hangs too
    faulthandler.dump_traceback_later(2 * limit, exit=True, file=item.config.stash[REAL_STDERR])
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    faulthandler.cancel_dump_traceback_later()
