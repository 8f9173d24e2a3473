"""`bfly mel` on a corpus of small files, beside a bfly that does not sync its results."""

import filecmp
import functools
import itertools
import os
import sys
import time
import wave
from collections.abc import Iterator
from pathlib import Path

from .harness import RATE, Bench, Figures, clip_samples, in_turns, on_cores, run, started
from .markdown import table, whole

ROUNDS = 9
FILE_COUNT = 1500
FILES_PER_FOLDER = 50
MOST_COST = 1.1
CASES = {"1 s, npy": (1, "npy"), "5 s, npy": (5, "npy"), "5 s, ark": (5, "ark")}

OURS, BASELINE = "bfly", "baseline"


def make_corpus(bench: Bench, seconds: int) -> Path:
    corpus = bench.folder / f"corpus-{seconds}"
    for number in range(0 if corpus.exists() else FILE_COUNT):
        path = corpus / str(number // FILES_PER_FOLDER) / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(clip_samples(RATE)[200 * number :][: 2 * seconds * RATE])
    return corpus


def timed(command: list[object], output: Path, numbers: Iterator[int]) -> Figures:
    if output.exists():
        # They are not deleted, since ext4 is then slow to make new files for a while.
        for path in output.rglob("*.*"):
            os.truncate(path, 0)
        output.rename(f"{output}-{next(numbers)}")
    os.sync()
    start = time.perf_counter()
    run(*command, "-o", output)
    ended = time.perf_counter()
    os.sync()
    return {"ms": (ended - start) * 1000, "synced_ms": (time.perf_counter() - start) * 1000}


def measure_case(bench: Bench, baseline: Path, address: str, seconds: int, form: str) -> Figures:
    programs = {OURS: bench.build / "client/bfly", BASELINE: baseline}
    words = ["mel", make_corpus(bench, seconds), "--preset", "kaldi", "--format", form]
    outputs = {name: bench.folder / f"{name}-{seconds}-{form}" for name in programs}
    contenders = {
        name: functools.partial(
            timed, [program, *words, "--connect", address], outputs[name], itertools.count()
        )
        for name, program in programs.items()
    }
    figures = in_turns(contenders, ROUNDS)
    names = [path.relative_to(outputs[BASELINE]) for path in outputs[BASELINE].rglob(f"*.{form}")]
    if not names or any(filecmp.cmpfiles(outputs[OURS], outputs[BASELINE], names, False)[1:]):
        sys.exit("the results of bfly and the baseline differ")
    return figures


def baseline_command(bench: Bench) -> Path | None:
    command = bench.baseline and bench.baseline.parent.parent / "client/bfly"
    return command if command and command.exists() else None


def times(each: Figures) -> list[str]:
    """Ours, the baseline's, and their ratio."""
    ours, theirs = each[OURS]["ms"], each[BASELINE]["ms"]
    return [whole(ours), whole(theirs), f"{theirs / ours:.2f}"]


def measure(bench: Bench) -> Figures:
    baseline = baseline_command(bench)
    if not baseline:
        return {"not_measured": "it needs --baseline, with the bflyd in a build of 0.1.0"}
    file_system = run("findmnt", "-n", "-o", "FSTYPE", "--target", bench.folder).split()[-1]
    if file_system == "tmpfs":
        return {"not_measured": "the temporary folder is in memory; set TMPDIR to one on a disk"}
    with on_cores(2), started(bench) as daemon:
        cases = {
            name: measure_case(bench, baseline, daemon.address, *case)
            for name, case in CASES.items()
            if bench.only in name
        }
    missed = [
        f"{name} takes over {MOST_COST} times as long"
        for name, each in cases.items()
        if each[OURS]["ms"] > MOST_COST * each[BASELINE]["ms"]
    ]
    return {"file_system": file_system, "cases": cases, "missed": missed}


def tables(figures: Figures) -> str:
    rows = (
        [
            name,
            *times(each),
            whole(each[BASELINE]["synced_ms"]),
            f"{each[BASELINE]['synced_ms'] / each[OURS]['ms']:.2f}",
        ]
        for name, each in figures["cases"].items()
    )
    heads = ["Files", "bfly, ms", "0.1.0, ms", "Ratio", "0.1.0 and `sync`, ms", "Ratio"]
    return f"{table(heads, rows)}\n\nThe file system was {figures['file_system']}."
