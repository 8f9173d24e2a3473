"""The kernels on one core, beside FFTW and MKL."""

import json
import sys
from pathlib import Path

from .harness import Bench, Figures, on_cores, run
from .markdown import at_least, table, whole

# How many times as fast bfly is to be: as the FFTW loop, and as each bare transform.
TARGETS: dict[str, tuple[float | None, float | None, float | None]] = {
    **{f"mel {size}": (3, 1, 1) for size in (400, 512)},
    **{f"mel {size}": (2.2, 1, 1) for size in (256, 1024, 2048)},
    "mel 512 learned": (2, None, None),
    **{f"spectrum {size}": (None, 1 / 1.25, None) for size in (4096, 16384, 131072)},
    **{f"spectrum {size} learned": (None, 1 / 3, None) for size in (4096, 16384, 131072)},
}
PEERS = {"fftw_loop_ns": "FFTW loop", "fftw_r2c_ns": "FFTW r2c", "mkl_r2c_ns": "MKL r2c"}


def measure(bench: Bench) -> Figures:
    output = bench.folder / "kernel.json"
    flags = ["--json", output, "--wisdom", bench.build / "fftw-wisdom"]
    for library in sorted(Path(sys.prefix).glob("lib/libmkl_rt.so*"))[-1:]:
        flags += ["--mkl", library]
    with on_cores(1):
        run(bench.build / "bench/kernel/bench_kernel", *flags, bench.only)
    return dict(json.loads(output.read_text()))


def row(case: Figures) -> list[str]:
    cells = [f"`{case['case']}`", whole(case["bfly_ns"])]
    for peer, target in zip(PEERS, TARGETS.get(case["case"], (None,) * 3), strict=True):
        time = case[peer]
        cells += [whole(time), at_least(time / case["bfly_ns"], target)] if time else ["missing"]
    return cells


def tables(figures: Figures) -> str:
    heading = ["Case", "bfly", *(word for name in PEERS.values() for word in (name, "Ratio"))]
    notes = (
        f"bfly used {figures['isa']}, beside {figures['fftw']} and {figures['mkl'] or 'no MKL'}."
    )
    loaded = [case for case in figures["cases"] if case["load_ns"]]
    for case in loaded[-1:]:
        notes += (
            f"\nDecoding and compiling the checkpoint of `{case['case']}` took as long as "
            f"{whole(case['load_ns'] / case['bfly_ns'])} of its frames."
        )
    return f"{table(heading, map(row, figures['cases']))}\n\n{notes}"
