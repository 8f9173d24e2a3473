"""The time of `bfly mel` on a long tail of denormals, beside the same length of noise."""

import functools
import random
import time
from array import array
from pathlib import Path

from .harness import Bench, Daemon, Figures, in_turns, on_cores, run, started
from .markdown import at_most, table

ROUNDS = 9
SECONDS = 300
TARGET = 1.1
PEAKS = {"noise": 0.5, "denormals": 5e-39}
CASES = {
    "16 kHz": (16000, "hq"),
    "8 kHz, resampler hq": (8000, "hq"),
    "8 kHz, resampler live": (8000, "live"),
}


def recording(bench: Bench, rate: int, peak: float) -> Path:
    generator, path = random.Random(0), bench.folder / f"{peak}.f32"
    second = array("f", [generator.uniform(-peak, peak) for _ in range(rate)])
    path.write_bytes(second.tobytes() * SECONDS)
    return path


def extract(bench: Bench, daemon: Daemon, path: Path, rate: int, resampler: str) -> Figures:
    flags = ["--raw=f32", f"--rate={rate}", "--preset=kaldi", f"--resampler={resampler}"]
    flags += ["--connect", daemon.address, "-o", str(daemon.folder / "out.npy")]
    start = time.perf_counter()
    run(bench.build / "client/bfly", "mel", path, *flags)
    return {"seconds": time.perf_counter() - start}


def measure(bench: Bench) -> Figures:
    cases = {}
    with on_cores(1), started(bench) as daemon:
        for name, (rate, resampler) in CASES.items():
            if bench.only in name:
                contenders = {
                    kind: functools.partial(
                        extract, bench, daemon, recording(bench, rate, peak), rate, resampler
                    )
                    for kind, peak in PEAKS.items()
                }
                cases[name] = in_turns(contenders, ROUNDS)
    return {"cases": cases}


def tables(figures: Figures) -> str:
    rows = []
    for name, kinds in figures["cases"].items():
        noise, denormals = (kinds[kind]["seconds"] for kind in PEAKS)
        rows.append([name, f"{noise:.3f}", f"{denormals:.3f}", at_most(denormals / noise, TARGET)])
    return table(["Audio", "Noise, seconds", "Denormals, seconds", "Ratio"], rows)
