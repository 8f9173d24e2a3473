"""A Debian system in qemu, emulated and without a network, and the ways to reach into it."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from .programs import ROOT, SYSTEM_SOCKET, TIMEOUT
from .versions import run_tool
from .wire import Client

PREPARED = ROOT / "build/machine"
LONG_TIMEOUT = 1800  # seconds, for a boot or the like on a busy host; it only ends hangs


def prepare(*arguments: str) -> None:
    run_tool(ROOT / "scripts/prepare-machine", *arguments)


class Machine:
    """Boots a copy of the image. The guest finds the files of `folder`/files in /mnt."""

    def __init__(self, image: Path, folder: Path):
        self.image, self.folder = image, folder
        shutil.copy(ROOT / "tests/system/guest/agent.py", folder / "files")
        run_tool("cp", "--sparse=always", image / "disk", folder / "disk")
        mkfs = shutil.which("mkfs.ext4", path=f"{os.environ['PATH']}:/usr/sbin")
        run_tool(mkfs, "-d", folder / "files", folder / "files.disk", "128M")

    def boot(self) -> None:
        self.port, far_end = socket.socketpair()
        # One CPU, since on a busy host each of two would spin while it waits for the other.
        options = f"""
            -accel tcg -cpu max,la57=off,svm=off -smp 1 -m 1024
            -nodefaults -nic none -display none -no-reboot
            -append 'root=/dev/vda rw console=ttyS0 panic=-1 quiet mitigations=off'
            -serial file:console
            -drive file=disk,format=raw,if=virtio,cache=unsafe
            -drive file=files.disk,format=raw,if=virtio,readonly=on
            -device virtio-rng -device virtio-serial -device virtserialport,chardev=port,name=agent
            -chardev socket,id=port,fd={far_end.fileno()}
        """
        kernel = ["-kernel", self.image / "kernel", "-initrd", self.image / "initrd"]
        with far_end:
            self.qemu = subprocess.Popen(
                ["qemu-system-x86_64", *kernel, *shlex.split(options)],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
            )
        self.port.settimeout(2 * LONG_TIMEOUT)  # so that the guest says what hung
        self.answers = self.port.makefile()
        self._answer()

    def cut_power(self) -> None:
        """What the guest's kernel has not yet written is lost."""
        self.qemu.kill()
        self.qemu.wait()
        self.answers.close()
        self.port.close()

    def _answer(self) -> Any:
        line = self.answers.readline()
        assert line, (self.folder / "console").read_text(errors="replace")
        error, value = json.loads(line)
        assert not error, error
        return value

    def call(self, function: str, *arguments: object) -> Any:
        """Calls a function of guest/agent.py."""
        self.port.sendall(json.dumps([function, *arguments]).encode() + b"\n")
        return self._answer()

    def run(self, script: str, status: int | None = 0) -> str:
        """Runs `sh -e` as root, requires the `status` unless it is None, and gives all output."""
        actual, output = self.call("run", script, LONG_TIMEOUT)
        assert status in (None, actual), f"exit status {actual} from {script}:\n{output}"
        return str(output).strip()

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(text)} >{path}")

    def connect(self) -> Client:
        """A client of the system's socket, as root."""
        with mock.patch("socket.socket", lambda _: GuestSocket(self)):
            return Client(f"unix:{SYSTEM_SOCKET}")


class GuestSocket:
    """What Client needs of a socket. The real one is in the guest."""

    def __init__(self, machine: Machine):
        self.machine = machine

    def connect(self, path: str) -> None:
        self.number = self.machine.call("connect", path, TIMEOUT)

    def settimeout(self, _: float) -> None:
        """connect() has set it."""

    def sendall(self, data: bytes) -> None:
        self.machine.call("send", self.number, data.hex())

    def recv(self, size: int) -> bytes:
        return bytes.fromhex(self.machine.call("receive", self.number, size))

    def close(self) -> None:
        self.machine.call("close", self.number)


def until(condition: Callable[[], Any]) -> Any:
    """Like jobs.eventually, but questions are costly, so it leaves the guest most of its time."""
    deadline = time.monotonic() + LONG_TIMEOUT
    while (asked := time.monotonic()) < deadline:
        if value := condition():
            return value
        time.sleep(2 * (time.monotonic() - asked))
    raise TimeoutError
