"""One way to ask for features through the command, libbfly or the Python package of any version.

The programs of callers/ take MODE MOVE_TO, and then the four words of each Case. They read 16-bit
samples at 16 kHz, connect to $BFLY_CONNECT, and write each result after its size in eight bytes.
MODE is "clip", or for a stream "deferred" or "running". Unless MOVE_TO is empty, a stream moves to
that address halfway.
"""

import io
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .daemon import Daemon
from .files import RATE, wav
from .programs import BFLYD, BUILD, ROOT, Program, isolated_environment
from .versions import install_python_package, run_tool, version
from .wire import Array, Client, features, pb

SOURCES = ROOT / "tests/system/callers"
OUTPUTS = {
    "mel": pb.OUTPUT_MEL,
    "spectrum": pb.OUTPUT_SPECTRUM,
    "welch": pb.OUTPUT_PSD,
    "peaks": pb.OUTPUT_PEAKS,
}


class Case(NamedTuple):
    output: str
    preset: str
    settings: str = ""
    model: str = ""

    @property
    def wanted(self) -> dict[str, Any]:
        outputs = [OUTPUTS[self.output]]
        return features(self.preset, outputs, settings=self.settings, model=self.model)

    def describe(self, client: Client) -> Any:
        return client.call(describe={"features": self.wanted, "rate": RATE}).ok().description


Results = dict[Case, bytes]


def preset_cases(bfly: Program) -> list[Case]:
    """Each preset that the command lists, for each output that it serves."""
    served = {"mel": ["mel", "spectrum"], "spectrum": ["spectrum"], "welch": ["welch", "peaks"]}
    presets = json.loads(bfly("presets", "--json").stdout)
    return [Case(output, each["name"]) for each in presets for output in served[each["command"]]]


def clips_over_the_wire(client: Client, samples: Array, cases: Iterable[Case]) -> Results:
    return {case: client.compute(samples, case.wanted).array().tobytes() for case in cases}


def assert_same_results(got: Results, expected: Results) -> None:
    assert expected and all(expected.values()) and got.keys() == expected.keys()
    assert not [case for case in expected if got[case] != expected[case]]


class Caller:
    """Runs one of the programs of callers/, which `command` starts."""

    moves_deferred_streams = True

    def __init__(self, folder: Path, *command: Any, **env: str):
        self.program = Program(Path(command[0]), folder, isolated_environment(folder) | env)
        self.arguments = command[1:]

    def __call__(
        self,
        daemon: Daemon,
        samples: Array,
        cases: Sequence[Case],
        mode: str = "clip",
        move_to: Daemon | None = None,
    ) -> Results:
        words = [mode, move_to.address if move_to else "", *(w for case in cases for w in case)]
        env = {"BFLY_CONNECT": daemon.address}
        done = self.program(*self.arguments, *words, input=samples.tobytes(), env=env)
        written = io.BytesIO(done.stdout)
        return {case: written.read(int.from_bytes(written.read(8), "little")) for case in cases}


class CommandCaller:
    """The same through `bfly`, which moves no streams."""

    def __init__(self, folder: Path, name: str):
        self.program = Program(version(name).bfly, folder, isolated_environment(folder))

    def __call__(
        self, daemon: Daemon, samples: Array, cases: Sequence[Case], mode: str = "clip"
    ) -> Results:
        (self.program.cwd / "in.wav").write_bytes(wav(samples))
        results = {}
        for case in cases:
            flags = [f"--{pair}" for pair in case.settings.split()]
            flags += ["--preset", case.preset] if case.preset else []
            flags += ["--model", case.model] if case.model else []
            flags += ["--chunk=1000"] if mode != "clip" else []
            flags += ["--clip-mode", mode] if mode != "clip" and case.output == "mel" else []
            # Without these, the command looks for five local maxima instead of the preset's peaks.
            flags += ["--k=16", "--no-local-maxima"] if case.output == "peaks" else []
            self.program(
                case.output, "in.wav", *flags, "-o", "out.npy", "--connect", daemon.address
            )
            results[case] = np.load(self.program.cwd / "out.npy").tobytes()
        return results


def built_caller(folder: Path) -> Caller:
    """The one that this build linked with today's libbfly."""
    return Caller(folder, BUILD / "tests/system/caller")


def c_caller(folder: Path, compiled_for: str, run_with: str) -> Caller:
    """Compiled and linked against one version's libbfly, and run with another's."""
    old, new = version(compiled_for), version(run_with)
    flags = [f"-I{old.source / part}/public" for part in ("client/lib", "core/base")]
    # A sanitized library loads only into a program with the same sanitizer.
    for mark, sanitizer in (b"__asan_init", "address,undefined"), (b"__tsan_init", "thread"):
        flags += [f"-fsanitize={sanitizer}"] if mark in BFLYD.read_bytes() else []
    flags += [f"-L{old.libraries}", "-lbfly"]
    run_tool("gcc", "-std=c11", SOURCES / "caller.c", *flags, "-o", folder / "caller")
    return Caller(folder, folder / "caller", LD_LIBRARY_PATH=str(new.libraries))


def python_caller(folder: Path, name: str) -> Caller:
    site = install_python_package(version(name).source, folder / "python")
    caller = Caller(folder, sys.executable, SOURCES / "caller.py", PYTHONPATH=str(site))
    caller.moves_deferred_streams = False
    return caller
