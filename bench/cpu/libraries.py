"""A 30 s clip to the daemon and back, beside the libraries in-process, all on one core."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from . import peers
from .harness import PRESETS, RATE, Bench, Daemon, Figures, in_turns, on_cores, started
from .markdown import at_least, table, whole

ROUNDS = 7
PEER_CALLS = 3  # in a round
MAX_DIFFERENCE = 1e-4

KERNEL = "kernel alone, s16"
# The flags of each way through the daemon, and how many times as fast as any library it is to be.
PATHS = {
    "shared memory, s16": (["--shared"], 8),
    "shared memory, f32": (["--shared", "--f32"], 8),
    "socket, s16": ([], 6),
    "socket, f32": (["--f32"], 6),
}


def time_peer(call: peers.Call, frame_count: int) -> Figures:
    """By the thread's CPU time, so that other load can only count against bfly."""
    times = []
    for _ in range(PEER_CALLS):
        start = time.thread_time_ns()
        call()
        times.append(time.thread_time_ns() - start)
    return {"ns": statistics.median(times) / frame_count}


def checked_call(peer: peers.Peer, audio: bytes, ours: bytes) -> tuple[peers.Call, float]:
    """The peer's call, and the relative difference of its output from ours."""
    import numpy as np

    call = peer.make(np.frombuffer(audio, np.int16).astype(np.float32) / 32768)
    theirs: Any = np.asarray(peer.to_frames(call()), np.float64).ravel()
    distance = np.linalg.norm(np.frombuffer(ours, np.float32) - theirs)
    difference = float(distance / np.linalg.norm(theirs))
    if not difference < MAX_DIFFERENCE:
        sys.exit(f"the outputs of bfly and {peer.name} differ by {difference:.2g}")
    return call, difference


def measure_preset(bench: Bench, daemon: Daemon, preset: str) -> Figures:
    rate = 22050 if preset == "librosa" else RATE
    request = ["--preset", preset, *["--psd"] * (preset == "scipy")]
    saved = bench.folder / "expected"
    frame_count = bench.drive(*request, "--turns", 1, "--save", saved, rate=rate)["frames"]

    def time_ours(*flags: str) -> Figures:
        return {"ns": bench.drive(*request, *flags, rate=rate)["median_ns"] / frame_count}

    contenders: dict[str, Callable[[], Figures]] = {KERNEL: time_ours}
    for name, (flags, _) in PATHS.items():
        contenders[name] = functools.partial(time_ours, "--connect", daemon.address, *flags)
    libraries: dict[str, Figures | None] = {}
    for peer in peers.BY_PRESET[preset]:
        try:
            call, difference = checked_call(peer, bench.clip(rate).read_bytes(), saved.read_bytes())
        except ImportError:
            libraries[peer.name] = None
            continue
        libraries[peer.name] = {"version": version(peer.name.split()[0]), "difference": difference}
        contenders[peer.name] = functools.partial(time_peer, call, frame_count)

    times = in_turns(contenders, ROUNDS)
    return {
        "bfly_ns": {name: times[name]["ns"] for name in (KERNEL, *PATHS)},
        "libraries": {name: found and found | times[name] for name, found in libraries.items()},
    }


def measure(bench: Bench) -> Figures:
    peers.prepare_process()
    with on_cores(1), started(bench, "--workers", 1) as daemon:
        presets = [preset for preset in peers.BY_PRESET if bench.only in preset]
        return {"presets": {preset: measure_preset(bench, daemon, preset) for preset in presets}}


def bfly_row(presets: Figures, path: str) -> list[str]:
    cells = [f"bfly, {path}"]
    for preset, figures in presets.items():
        ours = figures["bfly_ns"][path]
        theirs = [found["ns"] for found in figures["libraries"].values() if found]
        target = PATHS[path][1] if path in PATHS and preset in PRESETS else None
        cells += [whole(ours), at_least(min(theirs) / ours, target) if theirs else ""]
    return cells


def library_row(presets: Figures, name: str) -> list[str]:
    cells = [name]
    for figures in presets.values():
        found = figures["libraries"].get(name)
        if found:
            cells[0] = f"{name} ({found['version']})"
        cells += [whole(found["ns"]) if found else "missing" * (name in figures["libraries"]), ""]
    return cells


def tables(figures: Figures) -> str:
    made = []
    for targeted in (True, False):
        presets = {k: v for k, v in figures["presets"].items() if (k in PRESETS) == targeted}
        names = dict.fromkeys(name for each in presets.values() for name in each["libraries"])
        rows = [bfly_row(presets, path) for path in (KERNEL, *PATHS)]
        rows += [library_row(presets, name) for name in names]
        heading = [word for preset in presets for word in (f"`{preset}`", "Ratio")]
        made += [table(["ns per frame", *heading], rows)] if presets else []
    return "\n\n".join(made)
