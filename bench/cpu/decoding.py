"""`bfly mel` on compressed audio: corpora beside 0.1.0, and the memory for a long file."""

import functools
import itertools
import shutil
import subprocess
import sys
import wave
from pathlib import Path

from .harness import RATE, Bench, Figures, clip_samples, in_turns, on_cores, run, started
from .markdown import table
from .sync import BASELINE, OURS, baseline_command, timed, times

ROUNDS = 9
DISTINCT_FILES = 25
MOST_GROWTH = 1.1
FFMPEG = ("ffmpeg", "-nostdin", "-v", "error")
# The files' type, their number, and how they are encoded.
CORPORA = {
    "1,000 FLAC files": ("flac", 1000, ()),
    "400 MP3 files": ("mp3", 400, ("-ar", 48000, "-b:a", "64k")),
}


def encode(bench: Bench, number: int, target: Path, options: tuple[object, ...]) -> None:
    """From 3 to 15 s."""
    source = bench.folder / "utterance.wav"
    with wave.open(str(source), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(clip_samples(RATE)[2000 * number :][: (6 + number) * RATE])
    if target.suffix == ".flac":
        run("flac", "--silent", source, "-o", target)
    else:
        run(*FFMPEG, "-i", source, *options, target)


def make_corpus(bench: Bench, form: str, count: int, options: tuple[object, ...]) -> Path:
    corpus = bench.folder / form
    corpus.mkdir()
    for number in range(count):
        if number < DISTINCT_FILES:
            encode(bench, number, corpus / f"{number}.{form}", options)
        else:
            shutil.copy(corpus / f"{number % DISTINCT_FILES}.{form}", corpus / f"{number}.{form}")
    return corpus


def compare(bench: Bench, baseline: Path, audio: Path, output: str, rounds: int) -> Figures:
    """Each command starts the daemon of its own build."""
    words = ["mel", audio, "--preset", "whisper", "--device", "cpu", "--state-dir"]
    contenders = {
        name: functools.partial(
            timed,
            [program, *words, bench.folder / f"state-{name}"],
            bench.folder / f"{name}-{output}",
            itertools.count(),
        )
        for name, program in {OURS: bench.build / "client/bfly", BASELINE: baseline}.items()
    }
    return in_turns(contenders, rounds)


def peak_mib(bench: Bench, address: str, minutes: int) -> float:
    """Of the command, for AAC at 44.1 kHz."""
    part, audio = bench.folder / "minute.m4a", bench.folder / f"{minutes}.m4a"
    if not part.exists():
        run(*FFMPEG, "-i", bench.recording(1), "-ar", 44100, "-b:a", "32k", part)
    run(*FFMPEG, "-stream_loop", minutes - 1, "-i", part, "-c", "copy", audio)
    # A child's own peak starts from its parent's, which GNU time keeps small.
    words = ["time", "-f", "%M", bench.build / "client/bfly", "mel", audio, "--preset", "whisper"]
    words += ["--connect", address, "-o", bench.folder / "long.npy"]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode or not done.stderr.strip().isdigit():
        sys.exit(done.stderr)
    (bench.folder / "long.npy").unlink()
    return int(done.stderr) / 1024


def measure(bench: Bench) -> Figures:
    baseline = baseline_command(bench)
    if not baseline or not all(map(shutil.which, ("ffmpeg", "flac", "time"))):
        return {"not_measured": "it needs --baseline, ffmpeg, flac and GNU time"}
    cases, memory = {}, {}
    with on_cores(2):
        for name, (form, count, options) in CORPORA.items():
            if bench.only in name:
                corpus = make_corpus(bench, form, count, options)
                cases[name] = compare(bench, baseline, corpus, form, ROUNDS)
        missed = [
            f"{name} take longer than with the baseline"
            for name, each in cases.items()
            if each[OURS]["ms"] > each[BASELINE]["ms"]
        ]
        for form in ("wav", "flac"):
            if bench.only in (name := f"One {form.upper()} file"):
                encode(bench, 14, audio := bench.folder / f"one.{form}", ())
                cases[name] = compare(bench, baseline, audio, f"{form}.npy", 5 * ROUNDS)
        if bench.only in "M4A":
            with started(bench) as daemon:
                memory = {
                    str(minutes): peak_mib(bench, daemon.address, minutes) for minutes in (10, 600)
                }
            if memory["600"] > MOST_GROWTH * memory["10"]:
                missed.append("memory grows with the length of an M4A file")
    return {"cases": cases, "memory": memory, "missed": missed}


def tables(figures: Figures) -> str:
    rows = ([name, *times(each)] for name, each in figures["cases"].items())
    text = table(["Input", "bfly, ms", "0.1.0, ms", "Ratio"], rows)
    if memory := figures["memory"]:
        text += (
            f"\n\nThe command's peak memory was {memory['10']:.1f} MiB for ten minutes of M4A, and "
            f"{memory['600']:.1f} MiB for ten hours."
        )
    return text
