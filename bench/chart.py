"""The chart of docs/performance.md: the kernels beside FFTW and MKL, and the service beside the
libraries."""

from pathlib import Path
from typing import Any

from cpu.harness import PRESETS, Figures
from cpu.kernel import PEERS
from matplotlib.figure import Figure
from matplotlib.patches import Patch

OURS = "#0b66b2"
THEIRS = ["#c9581c", "#8a8f98", "#c4c8cf"]
SIZES = (256, 400, 512, 1024, 2048)
PEER_WORK = ("whole log-mel", "transform alone", "transform alone")


def draw_kernels(axes: Any, figures: Figures) -> None:
    by_name = {case["case"]: case for case in figures["cases"]}
    cases = [by_name[f"mel {size}"] for size in SIZES]
    series = [("bfly_ns", "bfly, whole log-mel", OURS)] + [
        (key, f"{name}, {work}", colour)
        for (key, name), work, colour in zip(PEERS.items(), PEER_WORK, THEIRS, strict=True)
        if cases[0][key]
    ]
    width = 0.86 / len(series)
    for index, (key, _, colour) in enumerate(series):
        places = [group + (index - (len(series) - 1) / 2) * width for group in range(len(cases))]
        ratios = [case[key] / case["bfly_ns"] for case in cases]
        axes.bar_label(axes.bar(places, ratios, width, color=colour), fmt="%.1f", fontsize=8)
    labels = [f"n-fft {case['n_fft']}\nbfly: {case['bfly_ns']:,.0f} ns" for case in cases]
    axes.set_xticks(range(len(cases)), labels)
    axes.set_ylabel("Time per frame, relative to bfly")
    axes.margins(y=0.22)
    handles = [Patch(color=colour, label=label) for _, label, colour in series]
    axes.legend(handles=handles, ncols=2, frameon=False, loc="upper center")
    axes.set_title("The kernel, on one core", loc="left", fontweight="bold")


def draw_libraries(axes: Any, preset: str, figures: Figures) -> None:
    bars = [
        (f"bfly, {path}", figures["bfly_ns"][f"{path}, s16"], OURS)
        for path in ("shared memory", "socket")
    ]
    found = [(name, each["ns"], THEIRS[0]) for name, each in figures["libraries"].items() if each]
    names, times, colours = zip(*bars, *sorted(found, key=lambda bar: bar[1]), strict=True)
    axes.bar_label(axes.barh(names, times, color=colours), fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.14)
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    axes.set_title(f"{preset}: ns per frame, all on one core", loc="left", fontweight="bold")


def draw(kernel: Figures, libraries: Figures, path: Path) -> None:
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    layout = [["kernel", preset] for preset in PRESETS]
    heights = [2 + len(libraries["presets"][preset]["libraries"]) for preset in PRESETS]
    panels = figure.subplot_mosaic(layout, width_ratios=[3, 2], height_ratios=heights)
    draw_kernels(panels["kernel"], kernel)
    for preset in PRESETS:
        draw_libraries(panels[preset], preset, libraries["presets"][preset])
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100, metadata={"Software": None})
