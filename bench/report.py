"""Writes the CPU tables and the chart of docs/performance.md from the results of scripts/bench.

A section keeps the tables that it has if its results are absent, partial or not measured.
"""

import argparse
import importlib.util
import json
import sys
from pathlib import Path

from cpu import SECTIONS
from cpu.harness import ROOT, Figures
from cpu.markdown import without_targets

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.png"
END = "<!-- end -->"


def read_results(folder: Path) -> dict[str, Figures]:
    results = {}
    for name in SECTIONS:
        path = folder / f"{name}.json"
        figures = json.loads(path.read_text()) if path.exists() else None
        if figures and not figures.get("only") and "not_measured" not in figures:
            results[name] = figures
        else:
            print(f"{name}: left as it was, since {path} has no whole result", file=sys.stderr)
    return results


def with_tables(page: str, name: str, figures: Figures) -> str:
    start = f"<!-- bench/report.py writes the results of {name} here -->"
    before, rest = page.split(start)
    tables = f"{SECTIONS[name].tables(figures)}\n\nMeasured on: {figures['machine']}."
    return f"{before}{start}\n\n{without_targets(tables)}\n\n{rest[rest.index(END) :]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/results")
    results = read_results(parser.parse_args().folder)

    page = PAGE.read_text()
    for name, figures in results.items():
        page = with_tables(page, name, figures)
    PAGE.write_text(page)

    if "kernel" in results and "libraries" in results:
        if not importlib.util.find_spec("matplotlib"):
            sys.exit(f"the tables are written, but the chart needs matplotlib in {sys.executable}")
        import chart

        chart.draw(results["kernel"], results["libraries"], CHART)


if __name__ == "__main__":
    main()
