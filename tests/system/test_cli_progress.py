"""The bar that the command draws on a terminal. tests/unit/client has its layout."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
import time

import pytest
from harness.jobs import ENDLESS, submit
from harness.programs import TIMEOUT


def read_until(terminal: int, pattern: bytes) -> bytes:
    seen, deadline = b"", time.monotonic() + TIMEOUT
    while not re.search(pattern, seen):
        patience = deadline - time.monotonic()
        assert patience > 0 and select.select([terminal], [], [], patience)[0], seen[-200:]
        seen += os.read(terminal, 4096)
    return seen


@pytest.mark.parametrize(("columns", "text"), [(80, rb"loss "), (68, rb"loss "), (30, b"")])
def test_progress_is_a_bar_on_a_terminal_until_the_daemon_stops(
    bfly, daemon, client, columns: int, text: bytes
) -> None:
    job = submit(client, ENDLESS)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    words = ["job", "watch", job, "--attempts", 1, "--connect", daemon.address]
    with bfly.start(*words, stderr=theirs, env=bfly.env | {"TERM": "xterm"}) as watcher:
        os.close(theirs)
        try:
            seen = read_until(ours, rb"\r\[[#.]+\] +\d+% [^\r]*" + text + rb"[^\r]*\d[ms] left\x1b")
        finally:
            daemon.stop()
        assert b"\n" not in seen
        assert all(len(line) < columns for line in re.findall(rb"\r([^\r\x1b]*)", seen))
        read_until(ours, b"bfly job watch 1")
    os.close(ours)
    assert watcher.returncode == 1
