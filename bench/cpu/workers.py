"""30 s clips through shared memory, with twelve workers beside one."""

import functools

from .harness import Bench, Daemon, Figures, children_cpu_seconds, core_count, in_turns, started
from .markdown import at_least, table, whole

ROUNDS = 5
CORES = 16
WORKERS = 12
TARGET = 9
# Both daemons get the same clients. Each only answers a reply with a header, and is mostly idle.
LOAD = ("--shared", "--threads", 6, "--connections", 6, "--in-flight", 4)
TURNS_PER_WORKER = 24


def throughput(bench: Bench, daemon: Daemon, preset: str, workers: int) -> Figures:
    daemon_before, clients_before = daemon.cpu_seconds(), children_cpu_seconds()
    turns = TURNS_PER_WORKER * workers
    result = bench.drive("--preset", preset, *LOAD, "--turns", turns, "--connect", daemon.address)
    seconds = result["total_ns"] / 1e9
    return {
        "frames_per_second": result["frames"] / seconds,
        "daemon_cores": (daemon.cpu_seconds() - daemon_before) / seconds,
        "client_cores": (children_cpu_seconds() - clients_before) / seconds,
    }


def measure(bench: Bench) -> Figures:
    if core_count() < CORES:
        return {"not_measured": f"it needs {CORES} cores, and this host has {core_count()}"}
    presets = {}
    with started(bench, "--workers", 1) as one, started(bench, "--workers", WORKERS) as many:
        for preset in bench.presets():
            contenders = {
                str(count): functools.partial(throughput, bench, daemon, preset, count)
                for count, daemon in ((1, one), (WORKERS, many))
            }
            presets[preset] = in_turns(contenders, ROUNDS)
    return {"presets": presets}


def tables(figures: Figures) -> str:
    heading = ["Preset", "Workers", "Frames a second", "Daemon's cores", "Clients' cores", "Ratio"]
    rows = []
    for preset, results in figures["presets"].items():
        for count, result in results.items():
            rate = result["frames_per_second"]
            ratio = at_least(rate / results["1"]["frames_per_second"], TARGET) * (count != "1")
            cores = (f"{result[whose]:.1f}" for whose in ("daemon_cores", "client_cores"))
            rows.append([f"`{preset}`", count, whole(rate), *cores, ratio])
    return table(heading, rows)
