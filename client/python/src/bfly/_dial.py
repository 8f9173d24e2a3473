"""Finding a daemon, or starting a private one. Everything here may block."""

import os
import shutil
import socket
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from ._errors import DeniedError, InvalidError, UnavailableError

SYSTEM_SOCKET = Path("/run/bfly/bfly.sock")
UNIT_FOLDERS = ("/etc", "/usr/local/lib", "/usr/lib", "/lib")
EXIT_WAIT = 5.0  # seconds that a private daemon gets to exit by itself

# What systemd tells this program is not meant for its private daemon.
SERVICE_VARIABLES = ("LISTEN_", "NOTIFY_SOCKET", "STATE_DIRECTORY", "WATCHDOG_")


@dataclass(frozen=True)
class Target:
    """Where to connect. With no address and `private` None, that is still to be discovered."""

    address: str | None
    key: Path | None
    private: bool | None
    state_dir: Path | None
    fell_back: bool = False  # to a private daemon, which nobody asked for

    def __str__(self) -> str:
        return self.address or ("a private daemon" if self.private else "the local daemon")

    @property
    def is_tcp(self) -> bool:
        return bool(self.address and self.address.startswith("tcp:"))


def target_for(
    address: str | None,
    key: str | os.PathLike[str] | None,
    private: bool | None,
    state_dir: str | os.PathLike[str] | None,
) -> Target:
    """Applies the environment, and makes paths absolute for the sake of other processes."""
    if private or state_dir is not None:
        if address or private is False:
            raise InvalidError("private and state_dir start a daemon, so they take no address")
        return Target(None, None, True, None if state_dir is None else Path(state_dir).absolute())
    address = address or os.environ.get("BFLY_CONNECT") or None
    if address and isinstance(place := _parse(address), str):
        address = f"unix:{Path(place).absolute()}"
    key = key or os.environ.get("BFLY_KEY")
    return Target(address, Path(key).absolute() if key else None, private, None)


def service_is_installed() -> bool:
    units = (Path(folder, "systemd/system/bflyd.service") for folder in UNIT_FOLDERS)
    return any(map(os.path.exists, [SYSTEM_SOCKET, *units]))


def _parse(address: str) -> str | tuple[str, int]:
    kind, _, place = str(address).partition(":")
    host, _, port = place.rpartition(":")
    if kind == "unix" and place:
        return place
    if kind == "tcp" and host and port.isdecimal() and 0 < int(port) < 65536:
        return host.removeprefix("[").removesuffix("]"), int(port)
    raise InvalidError(f"{address!r} is not an address: write unix:PATH or tcp:HOST:PORT")


@dataclass
class Endpoint:
    """A connected socket, where it leads, and the private daemon behind it if there is one."""

    socket: socket.socket
    target: Target
    process: subprocess.Popen[bytes] | None = None

    def close(self, patient: bool) -> None:
        self.socket.close()
        if self.process:
            try:
                self.process.wait(EXIT_WAIT if patient else 0.1)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


def dial(target: Target, timeout: float | None) -> Endpoint:
    if target.private:
        return _start_private(target)
    if target.address:
        return Endpoint(_connect(target.address, timeout), target)

    runtime = os.environ.get("XDG_RUNTIME_DIR")
    paths = [Path(runtime, "bfly/bfly.sock"), SYSTEM_SOCKET] if runtime else [SYSTEM_SOCKET]
    for address in (f"unix:{path}" for path in paths):
        try:
            return Endpoint(_connect(address, timeout), replace(target, address=address))
        except UnavailableError as error:
            if not isinstance(error.__cause__, FileNotFoundError | ConnectionRefusedError):
                raise
    if target.private is False:
        raise UnavailableError(f"no daemon listens on {' or '.join(map(str, paths))}")
    return _start_private(replace(target, private=True, fell_back=True))


def _connect(address: str, timeout: float | None) -> socket.socket:
    place = _parse(address)
    try:
        if isinstance(place, tuple):
            connection = socket.create_connection(place, timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            connection.connect(place)
        except OSError:
            connection.close()
            raise
        return connection
    except PermissionError as error:
        raise DeniedError(f"not allowed to connect to {address}: see the socket's group") from error
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnavailableError(f"cannot connect to {address}: {cause}") from error


def _start_private(target: Target) -> Endpoint:
    command = shutil.which("bfly")
    beside_command = command and shutil.which("bflyd", path=str(Path(command).resolve().parent))
    program = os.environ.get("BFLYD") or shutil.which("bflyd") or beside_command
    if not program:
        raise UnavailableError(
            "there is no bflyd on PATH to start: install bfly's daemon, name its program in "
            "$BFLYD, or give the address of one that runs"
        )
    ours, theirs = socket.socketpair()
    arguments = [program, "--private-fd", str(theirs.fileno())]
    if target.state_dir:
        arguments += ["--state-dir", str(target.state_dir)]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(SERVICE_VARIABLES)
    }
    with theirs:
        try:
            process = subprocess.Popen(
                arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that Ctrl-C at a prompt leaves it running
            )
        except OSError as error:
            ours.close()
            raise UnavailableError(f"cannot start {program}: {error.strerror}") from error
    return Endpoint(ours, target, process)
