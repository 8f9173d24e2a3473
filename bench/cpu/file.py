"""`bfly mel` on a one-hour WAV file, beside a C program around FFTW, on two cores."""

import functools
import math
import sys
import time
from pathlib import Path

from .harness import Bench, Figures, children_cpu_seconds, in_turns, on_cores, run
from .markdown import at_least, table, whole

ROUNDS = 9
TARGET = 2
MAX_DIFFERENCE = 1e-4
STRIDE = 101  # between the values compared; prime, so that it meets every mel
END_VALUES = 800  # at each end, which are all compared

OURS = "bfly mel"
PEERS = {"FFTW, one thread": 1, "FFTW, two threads": 2}


def timed(command: list[object], output: Path) -> Figures:
    output.unlink(missing_ok=True)
    start, cpu_before = time.perf_counter(), children_cpu_seconds()
    run(*command, output)
    return {
        "ms": (time.perf_counter() - start) * 1000,
        "cpu_ms": (children_cpu_seconds() - cpu_before) * 1000,
    }


def sampled_values(path: Path) -> tuple[int, list[float]]:
    content = memoryview(path.read_bytes())
    values = content[10 + int.from_bytes(content[8:10], "little") :].cast("f")
    return len(values), [*values[:END_VALUES], *values[::STRIDE], *values[-END_VALUES:]]


def measure_preset(bench: Bench, preset: str) -> Figures:
    audio, output = bench.recording(60), bench.folder / "hour.npy"
    ours = [bench.build / "client/bfly", "mel", audio, "--preset", preset, "--device", "cpu"]
    commands: dict[str, list[object]] = {OURS: [*ours, "--state-dir", bench.folder / "state", "-o"]}
    for name, threads in PEERS.items():
        wisdom = bench.build / f"fftw-wisdom-{preset}"
        commands[name] = [bench.build / "bench/file/fftw_mel", preset, threads, wisdom, audio]

    for name, command in commands.items():
        timed(command, output)
        count, values = sampled_values(output)
        if name == OURS:
            expected_count, expected = count, values
        elif count != expected_count:
            sys.exit(f"{name} wrote {count} values, and bfly {expected_count}")
        elif not math.dist(values, expected) < MAX_DIFFERENCE * math.hypot(*expected):
            sys.exit(f"the outputs of bfly and {name} differ")
    contenders = {name: functools.partial(timed, words, output) for name, words in commands.items()}
    return in_turns(contenders, ROUNDS)


def measure(bench: Bench) -> Figures:
    with on_cores(2):
        return {"presets": {preset: measure_preset(bench, preset) for preset in bench.presets()}}


def tables(figures: Figures) -> str:
    rows = (
        [
            f"`{preset}`",
            name,
            whole(result["ms"]),
            whole(result["cpu_ms"]),
            at_least(result["ms"] / results[OURS]["ms"], TARGET) * (name != OURS),
        ]
        for preset, results in figures["presets"].items()
        for name, result in results.items()
    )
    return table(["Preset", "Program", "ms", "CPU ms", "Ratio"], rows, text_columns=2)
