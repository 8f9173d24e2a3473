"""Where the built programs are, and how to run them apart from the user's own daemon and state."""

import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("BFLY_BUILD") or ROOT / "build").resolve()
BFLYD = BUILD / "daemon" / "bflyd"
SYSTEM_SOCKET = Path("/run/bfly/bfly.sock")

# Seconds. It only ends hangs, so it leaves room for sanitizers on a busy machine, where a
# job at idle priority gets only the time that every other test leaves.
TIMEOUT = 300

# A shell's background jobs ignore SIGINT, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

SANITIZED = BFLYD.exists() and bool(re.search(rb"__[at]san_init", BFLYD.read_bytes()))
SANITIZER_REPORT = re.compile(r"\w+Sanitizer|runtime error:")

# Python can load a sanitized module only if it started with that sanitizer's library.
ENGINE_MODULE = BUILD / "client/python/_engine.abi3.so"
CAN_LOAD_ENGINE = ENGINE_MODULE.exists() and (
    not SANITIZED or "libasan" in os.environ.get("LD_PRELOAD", "")
)

NOT_INHERITED = {
    "BFLY_CONNECT",
    "BFLY_KEY",
    "BFLYD",
    "CREDENTIALS_DIRECTORY",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "STATE_DIRECTORY",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
}


def bfly_path() -> Path:
    found = [path for path in (BUILD / "client").rglob("bfly") if path.is_file()]
    assert found, f"there is no bfly in {BUILD}: build it, or set BFLY_BUILD"
    return found[0]


def isolated_environment(home: Path) -> dict[str, str]:
    (home / "run").mkdir(mode=0o700, exist_ok=True)
    kept = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    return kept | {
        "XDG_STATE_HOME": str(home / "state"),
        "XDG_RUNTIME_DIR": str(home / "run"),
        "PATH": f"{BFLYD.parent}:{os.environ['PATH']}",
    }


class Program:
    """Runs one program, in the folder `cwd` and the environment `env`."""

    def __init__(self, path: Path, cwd: Path, env: dict[str, str]):
        self.path, self.cwd, self.env = path, cwd, env

    def __call__(
        self,
        *arguments: object,
        status: int | None = 0,
        env: dict[str, str] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """Runs to the end, and requires the exit `status` unless that is None.

        `options` go to subprocess.run. Output is text, unless `input` is bytes or text=False.
        """
        defaults: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults |= {"cwd": self.cwd, "text": not isinstance(options.get("input"), bytes)}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        environment = self.env | (env or {})
        result = subprocess.run(
            self.command(arguments, environment),
            env=environment,
            check=False,
            **({"timeout": TIMEOUT} | defaults | options),
        )
        errors = str(result.stderr)
        assert not SANITIZER_REPORT.search(errors), errors
        assert status in (None, result.returncode), f"exit status {result.returncode}: {errors}"
        return result

    def start(self, *arguments: object, **options: Any) -> subprocess.Popen[Any]:
        """Starts it; the caller waits for it. `options` go to subprocess.Popen."""
        command = self.command(arguments, self.env)
        return subprocess.Popen(command, **({"cwd": self.cwd, "env": self.env} | options))

    def command(self, arguments: tuple[object, ...], env: dict[str, str]) -> list[str]:
        words = [str(word) for word in arguments]
        aimed = "BFLY_CONNECT" in env or any(word.startswith("--connect") for word in words)
        if self.path != BFLYD and not aimed and SYSTEM_SOCKET.exists():
            pytest.skip("this command could reach the machine's own bflyd")
        return [str(self.path), *words]
