"""For tests that go to a limit, and must not take the machine with them if it fails to hold."""

from .programs import SANITIZED
from .wire import Answer, pb

MIB = 1 << 20
GIB = 1 << 30


def caps(memory: int, seconds: int) -> list[str]:
    """A Daemon's `wrapper`. The seconds are processor time, so a busy machine makes no odds."""
    if SANITIZED:  # which reserves terabytes, and is many times slower
        return ["prlimit", f"--cpu={20 * seconds}"]
    return ["prlimit", f"--cpu={seconds}", f"--data={memory}"]


def assert_refused(answer: Answer, cause: str) -> None:
    answer.expect(pb.STATUS_TOO_LARGE, cause)
