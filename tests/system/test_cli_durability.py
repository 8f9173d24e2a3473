"""Nothing that is reported as written is lost: the order of the syncs, and what a cut leaves."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness.checkpoints import pack
from harness.corpus import assert_results, save
from harness.daemon import Daemon
from harness.files import wav
from harness.programs import TIMEOUT, Program

Run = Callable[..., Any]
Call = tuple[str, str]
MEL = ("mel", "--preset", "kaldi")
WATCHED = "write,pwrite64,fsync,syncfs,link,linkat,rename,renameat,renameat2,mkdir,mkdirat"


@pytest.fixture
def mel(bfly: Program, shared_daemon: Daemon) -> Run:
    return lambda *words, **options: bfly(
        *MEL, "--connect", shared_daemon.address, "-o", "out", *words, **options
    )


class Tracer:
    """Runs bfly under strace. `calls` has each call that succeeded, with the file that it was
    about. A file that had no name at the time is known by the one that it got later."""

    def __init__(self, bfly: Program, daemon: Daemon):
        self.bfly, self.address = bfly, daemon.address
        self.calls: list[Call] = []

    def __call__(self, *words: object, fail: str = "", **options: Any) -> Any:
        trace = self.bfly.cwd / "trace"
        flags = ["-qq", "-z", "-y", "-s0", "-o", trace, f"--trace={WATCHED}"]
        # Only the main thread's calls are made to fail.
        flags.append(f"--inject={fail}:error=EIO" if fail else "-f")
        # LeakSanitizer does not work under a tracer.
        env = {"ASAN_OPTIONS": self.bfly.env.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        strace = Program(Path("strace"), self.bfly.cwd, self.bfly.env | env)
        run = strace(*flags, self.bfly.path, *words, "--connect", self.address, **options)
        self.read(trace.read_text())
        return run

    def read(self, trace: str) -> None:
        opened: dict[str, str] = {}  # by descriptor
        names: dict[str, str] = {}
        calls = []
        for call, arguments in re.findall(r"^\d+ +(\w+)\((.*)", trace, re.MULTILINE):
            if found := re.match(r"(\d+)<(.*?)>", arguments):
                opened[found[1]] = found[2]
                is_report = call == "write" and found[1] in ("1", "2")
                calls.append(("report" if is_report else call, found[2]))
                continue
            *before, path = (str(self.bfly.cwd / each) for each in re.findall('"(.*?)"', arguments))
            if before:
                old = opened.get(before[0].removeprefix("/proc/self/fd/"), before[0])
                names = {key: path if name == old else name for key, name in names.items()}
                if ".bfly-" not in old:
                    names[old] = path
            calls.append(("name" if before else "mkdir", path))
        self.calls = [(call.replace("pwrite64", "write"), names.get(at, at)) for call, at in calls]

    def place(self, call: str, name: str) -> int:
        """Of the last such call."""
        return len(self.calls) - 1 - self.calls[::-1].index((call, str(self.bfly.cwd / name)))

    def syncs(self, name: str | Path, start: int, end: int | None) -> bool:
        wanted = ("fsync", str(self.bfly.cwd / name))
        return any(each == wanted or each[0] == "syncfs" for each in self.calls[start:end])

    def assert_safe(self, name: str) -> None:
        """Content, sync, name, sync; and only then the last words."""
        named = self.place("name", name)
        end = len(self.calls) - 1 if self.calls[-1][0] == "report" else None
        assert self.syncs(name, self.place("write", name), named)
        assert self.syncs(name, named, end) and self.syncs(Path(name).parent, named, end)
        for folder in Path(name).parents:
            if ("mkdir", str(self.bfly.cwd / folder)) in self.calls:
                assert self.syncs(folder.parent, self.place("mkdir", str(folder)), end)


@pytest.fixture
def traced(bfly: Program, shared_daemon: Daemon) -> Tracer:
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    return Tracer(bfly, shared_daemon)


@pytest.mark.parametrize(
    "words",
    [
        "mel a.wav --preset kaldi -o x.npy",
        "mel a.wav --preset kaldi -o old.csv",
        "filters --preset kaldi -o x.npy",
        "model export m -o x.safetensors",
        "keygen -o x.key",
    ],
)
def test_a_single_file_is_synced(traced: Tracer, bfly: Program, words: str) -> None:
    save(bfly.cwd, "a")
    (bfly.cwd / "old.csv").write_text("old")
    if words.startswith("model"):
        (bfly.cwd / "m.safetensors").write_bytes(pack({"freq_mask": np.ones(800, "f4")}))
        bfly("model", "import", "m.safetensors", "--name", "m", "--connect", traced.address)
    traced(*words.split(), "--json")
    traced.assert_safe(words.split()[-1])


@pytest.mark.parametrize("form", ["f32", "npy"])
def test_redirected_output_is_synced(traced: Tracer, tmp_path: Path, form: str) -> None:
    save(tmp_path, "a")
    with (tmp_path / "x").open("wb") as file:
        traced(*MEL, "a.wav", "-o", "-", "--format", form, stdout=file)
    assert traced.calls[-1] == ("fsync", str(tmp_path / "x"))


@pytest.mark.parametrize("count", [3, 30])
def test_a_corpus_is_synced(traced: Tracer, tmp_path: Path, count: int) -> None:
    clips = save(tmp_path / "in", *(f"{number % 3}/x/{number}" for number in range(count)))
    for _ in ("made", "replaced"):
        traced(*MEL, "in", "-o", "new/out", "--json")
        traced.assert_safe("new/out/manifest.json")
        for name in clips:
            traced.assert_safe(f"new/out/{name}.npy")
        first = min(traced.place("name", f"new/out/{name}.npy") for name in clips)
        assert traced.syncs("new/out", traced.place("name", "new/out/manifest.json"), first)
        assert count > 3 or all(call != "syncfs" for call, _ in traced.calls)


def test_an_archive_is_synced_before_its_index(traced: Tracer, tmp_path: Path) -> None:
    save(tmp_path / "in", "a", "b")
    traced(*MEL, "in", "-o", "out", "--format", "ark", "--json")
    traced.assert_safe("out/manifest.json")
    traced.assert_safe("out/feats.scp")
    indexed = traced.place("name", "out/feats.scp")
    assert traced.syncs("out/feats.ark", traced.place("write", "out/feats.ark"), indexed)
    first = traced.calls.index(("write", str(tmp_path / "out/feats.ark")))
    assert traced.syncs("out", traced.place("name", "out/manifest.json"), first)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_failed_sync_is_an_error(traced: Tracer, tmp_path: Path, number: int) -> None:
    save(tmp_path, "a")
    (tmp_path / "x.npy").write_text("old")
    run = traced(*MEL, "a.wav", "-o", "x.npy", fail=f"fsync:when={number}", status=1)
    assert "to disk: Input/output error" in run.stderr
    assert number > 1 or (tmp_path / "x.npy").read_text() == "old"


@pytest.mark.parametrize(("form", "written"), [("npy", 1), ("ark", 0)])
def test_a_failed_sync_stops_a_corpus(
    traced: Tracer, mel: Run, shared_daemon: Daemon, tmp_path: Path, form: str, written: int
) -> None:
    clips = save(tmp_path / "in", *(f"{number:02}" for number in range(30)))
    (tmp_path / "out").mkdir()
    words = ("in", "-o", "out", "--format", form, "--skip-existing", "--json")
    run = traced(*MEL, *words, fail="syncfs,fsync", status=1)
    assert "to disk: Input/output error" in run.stderr
    assert json.loads(run.stdout)["written"] == written == len(list(tmp_path.glob("out/*.npy")))
    mel(*words)
    assert_results(tmp_path / "out", clips, shared_daemon.connect())


@pytest.mark.parametrize(("jobs", "limit"), [(2, 48), (8, 64), (32, 256)])
def test_few_descriptors_are_enough(
    mel: Run, shared_daemon: Daemon, tmp_path: Path, jobs: int, limit: int
) -> None:
    clips = save(tmp_path / "in", *map(str, range(70 if jobs == 2 else 150)))
    mel(
        "in",
        "-j",
        jobs,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
    )
    assert_results(tmp_path / "out", clips, shared_daemon.connect())


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("form", ["npy", "safetensors", "csv", "png", "f32"])
def test_short_results_are_made_again(mel: Run, tmp_path: Path, form: str) -> None:
    ends = {"empty": 0, "head": 20, "page": 4096, "last": -4}
    save(tmp_path / "in", "whole", *ends, length=8000)
    mel("in", "--format", form)
    whole = contents(tmp_path / "out")
    for name, end in ends.items():
        (tmp_path / f"out/{name}.{form}").write_bytes(whole[f"{name}.{form}"][:end])
    summary = json.loads(mel("in", "--format", form, "--skip-existing", "--json").stdout)
    assert (summary["written"], summary["skipped"]) == (4, 1)
    assert contents(tmp_path / "out") == whole


@pytest.mark.parametrize("kept", [0, 1, 100])
def test_an_archive_that_ends_in_zeros(mel: Run, tmp_path: Path, kept: int) -> None:
    save(tmp_path / "in", "a", "b", "c")
    mel("in", "--format", "ark")
    whole = contents(tmp_path / "out")
    archive = whole["feats.ark"]
    spoiled = archive[: archive.index(b"b \0BFM") + kept].ljust(len(archive), b"\0")
    (tmp_path / "out/feats.ark").write_bytes(spoiled)
    assert "skipped 1" in mel("in", "--format", "ark", "--skip-existing").stderr
    assert contents(tmp_path / "out") == whole


def test_an_indexed_entry_that_ends_in_silence_is_kept(mel: Run, tmp_path: Path) -> None:
    (tmp_path / "in").mkdir()
    (tmp_path / "in/old.wav").write_bytes(wav(np.zeros(8000, "<i2")))
    words = ("in", "--format", "ark", "--log", "none", "--log-floor", 0, "--skip-existing")
    mel(*words)
    archive = tmp_path / "out/feats.ark"
    whole = archive.read_bytes()
    assert whole.endswith(bytes(4096))
    archive.write_bytes(whole + bytes(5000))
    assert "skipped 1" in mel(*words).stderr and archive.read_bytes() == whole


@pytest.mark.parametrize("where", ["end", "middle"])
def test_zeros_in_what_was_never_indexed(mel: Run, tmp_path: Path, where: str) -> None:
    save(tmp_path / "in", "a", "b", "c", length=8000)
    mel("in", "--format", "ark")
    whole = contents(tmp_path / "out")
    spoiled = bytearray(whole["feats.ark"])
    start = len(spoiled) - 4096 if where == "end" else spoiled.index(b"c \0BFM") - 2000
    spoiled[start : start + 4096] = bytes(4096)
    (tmp_path / "out/feats.ark").write_bytes(spoiled)
    (tmp_path / "out/feats.scp").unlink()
    mel("in", "--format", "ark", "--skip-existing")
    assert contents(tmp_path / "out") == whole


@pytest.mark.parametrize("form", ["npy", "ark"])
@pytest.mark.parametrize("fill", [b"", b"\0"])
def test_a_folder_of_empty_files_resumes(mel: Run, tmp_path: Path, form: str, fill: bytes) -> None:
    save(tmp_path / "in", "a", "b")
    mel("in", "--format", form)
    whole = contents(tmp_path / "out")
    for name, content in whole.items():
        (tmp_path / "out" / name).write_bytes(fill * len(content))
    assert "manifest.json is empty" in mel("in", "--format", form, "--skip-existing").stderr
    assert contents(tmp_path / "out") == whole


def test_an_empty_manifest_vouches_for_nothing(
    mel: Run, shared_daemon: Daemon, tmp_path: Path
) -> None:
    clips = save(tmp_path / "in", "a", "b")
    mel("in", "--fmax", 7000)
    manifest = tmp_path / "out/manifest.json"
    manifest.write_bytes(b"")
    assert "how out/b.npy was made" in mel("in/a.wav", "--skip-existing", status=1).stderr
    (tmp_path / "in/b.wav").write_bytes(b"")
    assert "the manifest stays empty" in mel("in", "--skip-existing", status=1).stderr
    assert manifest.read_bytes() == b""
    save(tmp_path / "in", "a", "b")
    assert "Wrote 2" in mel("in", "--skip-existing").stderr
    assert_results(tmp_path / "out", clips, shared_daemon.connect())
    assert "skipped 2" in mel("in", "--skip-existing").stderr


def test_an_interrupted_run_promises_nothing_of_an_empty_manifest(
    mel: Run, bfly: Program, shared_daemon: Daemon, tmp_path: Path
) -> None:
    save(tmp_path / "in", "a", "b")
    mel("in")
    (tmp_path / "out/manifest.json").write_bytes(b"")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    (tmp_path / "wav.scp").write_text("a in/a.wav\nb cat pipe |\n")
    words = ("mel", "--list", "wav.scp", "--run-commands", "--preset", "kaldi", "-o", "out")
    aim = ("--connect", shared_daemon.address)
    with bfly.start(*words, *aim, stderr=subprocess.PIPE, text=True) as run, pipe.open("wb"):
        run.send_signal(signal.SIGINT)
        last = run.communicate(timeout=TIMEOUT)[1].splitlines()[-1]
    assert "interrupted" in last and last.endswith("so the next run starts again")
