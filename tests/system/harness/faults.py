"""Faults inside a real daemon, by way of fault_shim.c, and clients that expect to be refused."""

import contextlib
import mmap
import os
from pathlib import Path

import numpy as np
import pytest

from .programs import BUILD
from .wire import Answer, Client, pb

ALLOCATION, DISK, LISTEN, SQLITE_ALLOCATION = 1, 2, 3, 4
ONCE, LASTING, KILL, STOP = 0, 1, 2, 3
NEVER = 2**62

# How many points of a sweep to try.
EXTENTS = pytest.mark.parametrize(
    "most", [pytest.param(4, id="some"), pytest.param(NEVER, id="all", marks=pytest.mark.slow)]
)


class Faults:
    """Start a daemon with env=faults.env. The calls of its jobs count along with its own."""

    def __init__(self, folder: Path):
        path = folder / "fault-plan"
        path.write_bytes(bytes(32))
        with path.open("r+b") as file:
            self._plan = np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)
        self.env = {
            "FAULT_PLAN": str(path),
            "LD_PRELOAD": str(BUILD / "tests/system/libfault_shim.so"),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
            # Each of the many processes would otherwise linger for a second.
            "TSAN_OPTIONS": os.environ.get("TSAN_OPTIONS", "") + ":atexit_sleep_ms=0",
        }

    @contextlib.contextmanager
    def at(self, call: int, number: int, effect: int = ONCE):
        """Within this, the `number`th call of that kind has the effect."""
        self._plan[1:] = effect, number, 0
        self._plan[0] = call
        try:
            yield
        finally:
            self._plan[0] = 0

    def points(self, call: int, action, most: int) -> list[int]:
        """Numbers of the calls that `action` makes: all, or `most` that are spread evenly."""
        with self.at(call, NEVER):
            action()
        count = int(self._plan[3])
        assert count > 0
        return sorted(set(np.linspace(1, count, min(count, most)).round().astype(int).tolist()))


class RefusalError(Exception):
    """Its text is the daemon's message."""


class WaryClient(Client):
    """Raises RefusalError when a request or a chunk fails, or the daemon closes the connection."""

    def __exit__(self, kind, error, _) -> None:
        self.close()
        if isinstance(error, EOFError | ConnectionError):
            raise RefusalError(f"hung up: {error}") from error

    def receive(self, request_id: int | None = None) -> Answer:
        answer = super().receive(request_id)
        for each in (answer, *answer.pushed.results):
            if each.status != pb.STATUS_OK:
                message = answer.message or answer.pushed.messages[each.message - 1]
                raise RefusalError(f"{pb.Status.Name(each.status)}: {message}")
        return answer
