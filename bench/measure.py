"""Runs the CPU benchmarks on a finished build. scripts/bench builds first, and then runs this.

It needs only the standard library. The peers are those that this Python has installed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from cpu import SECTIONS
from cpu.harness import ROOT, Bench, machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--json", type=Path, metavar="FOLDER", help="write SECTION.json there")
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with this in their name")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="BFLYD",
        help="in an earlier build: the peer of cores, overload, tenants, sync and decoding",
    )
    arguments = parser.parse_args()
    baseline = arguments.baseline and arguments.baseline.resolve()

    with tempfile.TemporaryDirectory(prefix="bfly-bench-") as folder:
        bench = Bench(arguments.build.resolve(), Path(folder), arguments.only, baseline)
        for name in arguments.sections:
            section = SECTIONS[name]
            print(f"\n{name}: {section.__doc__}\n", flush=True)
            figures = {"machine": machine(), "only": bench.only, **section.measure(bench)}
            reason = figures.get("not_measured")
            print(f"Not measured: {reason}." if reason else section.tables(figures), flush=True)
            for target in figures.get("missed", ()):
                print(f"Missed the target: {target}.", flush=True)
            if arguments.json:
                arguments.json.mkdir(parents=True, exist_ok=True)
                (arguments.json / f"{name}.json").write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
