"""Kaldi's lists: their text and quotes, their commands, and offsets into archives."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
import pytest
from harness.corpus import Clips, assert_results, save
from harness.daemon import Daemon
from harness.files import RATE, sox, voice, wav
from harness.programs import TIMEOUT, Program

Run = Callable[..., subprocess.CompletedProcess[str]]
Check = Callable[[Clips], None]
WORDS = ("mel", "--preset", "kaldi", "-o", "out", "--list", "list")


@pytest.fixture
def mel(bfly: Program, shared_daemon: Daemon) -> Run:
    def run(listed: str | bytes, *flags: object, segments: str = "", **options: Any) -> Any:
        (bfly.cwd / "list").write_bytes(listed.encode() if isinstance(listed, str) else listed)
        if segments:
            (bfly.cwd / "cuts").write_text(segments)
            flags += ("--segments", "cuts")
        return bfly(*WORDS, "--connect", shared_daemon.address, *flags, **options)

    return run


@pytest.fixture
def check(shared_daemon: Daemon, tmp_path: Path) -> Check:
    return lambda clips: assert_results(tmp_path / "out", clips, shared_daemon.connect())


def failures(run: subprocess.CompletedProcess[str]) -> dict[str, str]:
    return {each["name"]: each["message"] for each in json.loads(run.stdout)["failed"]}


def assert_causes(run: subprocess.CompletedProcess[str], causes: dict[str, str]) -> None:
    failed = failures(run)
    assert sorted(failed) == sorted(causes)
    for name, cause in causes.items():
        assert cause in failed[name]


@pytest.mark.parametrize(
    ("line", "name", "stem"),
    [
        ('r "a.wav"', "r", "a"),
        ('"r"\t"a.wav"', "r", "a"),
        ("'r 1'  'b c.wav'", "r 1", "b c"),
        ('"b c.wav"', "b c", "b c"),
        ('"r""1" "12"" mix.wav"', 'r"1', '12" mix'),
        ('"12"" mix.wav"', '12" mix', '12" mix'),
        ("'tis it's.wav", "'tis", "it's"),
        ("r 'it's.wav'", "r", "it's"),
        ("'cause 'a.wav'", "'cause", "a"),
    ],
)
def test_quotes(mel: Run, check: Check, tmp_path: Path, line: str, name: str, stem: str) -> None:
    clips = save(tmp_path, "a", "b c", '12" mix', "it's")
    mel(line)
    check({name: clips[stem]})


def test_quotes_in_segments(mel: Run, check: Check, tmp_path: Path) -> None:
    clip = save(tmp_path, "a", length=RATE)["a"]
    mel('"r 1" a.wav\ns a.wav', segments='"u 1"\t\'r 1\'\t"0.25"\t"0.5"\nv "s" 0.5 -1\n')
    check({"u 1": clip[4000:8000], "v": clip[8000:]})


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ("a a.wav\nb café.wav".encode("latin-1"), "line 2 is not valid UTF-8"),
        ("a a.wav".encode("utf-16-le"), "line 1 has a zero byte"),
        ("a a.wav".encode("utf-16-be"), "line 1 has a zero byte"),
        ("a a.wav".encode("utf-32"), "line 1 has a zero byte"),
        ("a a.wav\nb".encode("utf-16")[:-1], "line 2 is not valid UTF-16"),
    ],
)
def test_other_encodings_are_refused(mel: Run, tmp_path: Path, listed: bytes, cause: str) -> None:
    save(tmp_path, "a", "café")
    assert f"{cause}; save the list as UTF-8" in mel(listed, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_commands_give_their_audio(mel: Run, check: Check, tmp_path: Path) -> None:
    clips = save(tmp_path, "a", "b c", "d", "e", "f")
    lines = [
        "a cat a.wav |",
        "a cat a.wav |",
        '"b" "cat" "b c.wav" | sox -V1 - -t raw - | sox -V1 -t s16 -r 16k - -t wav -|',
        "d sox d.wav -t flac - |",
        "e e.wav",
        "f echo a remark >&2; cat f.wav; head -c 30000000 /dev/zero |",
    ]
    assert "list:1: this is a command; if you trust the list, give --run-commands" in (
        mel("\n".join(lines), status=1).stderr
    )
    errors = mel("\n".join(lines), "--run-commands").stderr
    clips["b"] = clips.pop("b c")
    check(clips)
    assert "| a remark" in errors and errors.count("more than was read") == 1


@pytest.mark.parametrize("cut", [False, True])
def test_a_failed_command_fails_its_item(mel: Run, check: Check, tmp_path: Path, cut: bool) -> None:
    clip = save(tmp_path, "a")["a"]
    sox(tmp_path / "a.wav", tmp_path / "a.flac")
    cases = {
        "late": ("cat a.wav; echo first >&2; echo why >&2; exit 3", "status 3: why"),
        "late-flac": ("cat a.flac; exit 4", "status 4"),
        "half": ("head -c 999 a.wav; exit 5", "status 5"),
        "garbage": ("echo no audio at all; exit 6", "status 6"),
        "killed": ("cat a.wav; kill -KILL $$", "killed by signal 9"),
        "pipe": ("cat a.wav; kill -PIPE $$", "killed by signal 13"),
        "silent": ("true", "printed nothing"),
        "unknown": ("no-such-program a.wav", "not found"),
        "long": (f"exit 7 # {'x' * 600}", "status 7"),
        "short": ("head -c 999 a.wav", "truncated"),
    }
    lines = [f"{name} {command} |" for name, (command, _) in cases.items()] + ["good cat a.wav |"]
    segments = "".join(f"{name} {name} 0 0.125\n" for name in [*cases, "good"]) * cut
    run = mel("\n".join(lines), "--run-commands", "--json", segments=segments, status=1)
    assert_causes(run, {name: cause for name, (_, cause) in cases.items()})
    check({"good": clip})


def test_a_command_that_writes_on_is_ended(mel: Run) -> None:
    listed = r"a printf '\223NUMPY'; yes |" + "\nb yes |"
    failed = failures(mel(listed, "--run-commands", "--json", status=1))
    assert "npy" in failed["a"].lower() and "text" in failed["b"]


def test_only_a_line_that_ends_in_a_bar_is_run(mel: Run, check: Check, tmp_path: Path) -> None:
    clip = save(tmp_path, "a")["a"]
    lines = ["a a.wav", '"b" "touch ran |"', "c | touch ran", "d $(touch ran)", "# touch ran |"]
    run = mel("\n".join(lines), "--run-commands", "--json", status=1)
    assert_causes(run, {"b": "with no quote", "c": "cannot open", "d": "cannot open"})
    check({"a": clip})
    assert "in a list of paths" in mel("a.wav\nx touch ran |", "--run-commands", status=1).stderr
    (tmp_path / "x touch ran |").write_bytes(wav(clip))
    mel("x touch ran |", "--run-commands", "-o", "named")
    assert (tmp_path / "named/x touch ran |.npy").exists() and not (tmp_path / "ran").exists()


def test_a_command_inherits_nothing(mel: Run, check: Check, tmp_path: Path) -> None:
    def ignore_signals() -> None:
        for number in (signal.SIGPIPE, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)

    clips = save(tmp_path, "a")
    look = "cat > input; ls /proc/self/fd > open; cat /proc/self/status > status"
    with (tmp_path / "a.wav").open() as extra:
        options = {"input": "ours", "pass_fds": [extra.fileno()], "preexec_fn": ignore_signals}
        mel(f"a {look}; cat a.wav |", "--run-commands", **options)
    check(clips)
    assert (tmp_path / "input").read_text() == ""
    assert (tmp_path / "open").read_text().split() == ["0", "1", "2", "3"]  # the last is ls's own
    status = (tmp_path / "status").read_text()
    assert f"SigIgn:\t{0:016}" in status and f"SigBlk:\t{0:016}" in status


@pytest.mark.parametrize("number", [0, signal.SIGTERM, signal.SIGKILL])
def test_no_child_is_left(bfly: Program, shared_daemon: Daemon, number: int) -> None:
    """The children hold a FIFO open, so its end shows that they have all gone."""
    save(bfly.cwd, "a")
    os.mkfifo(bfly.cwd / "alive")
    alive = os.open(bfly.cwd / "alive", os.O_RDONLY | os.O_NONBLOCK)
    # More than a pipe holds is printed only once bfly has begun to read.
    rest = "head -c 2000000 /dev/zero; echo >&3; wait" if number else "echo >&3"
    (bfly.cwd / "list").write_text(f"a exec 3> alive; sleep 9999 & cat a.wav; {rest} |")
    process = bfly.start(*WORDS, "--run-commands", "--connect", shared_daemon.address)
    assert select.select([alive], [], [], TIMEOUT)[0] and os.read(alive, 1) == b"\n"
    process.send_signal(number)
    assert process.wait(TIMEOUT) == -number
    assert select.select([alive], [], [], TIMEOUT)[0] and os.read(alive, 1) == b""
    os.close(alive)


@pytest.mark.parametrize("kind", ["wav", "flac"])
def test_a_command_runs_once_for_all_its_segments(
    mel: Run, check: Check, tmp_path: Path, kind: str
) -> None:
    clips = save(tmp_path, "a", "b", length=40 * RATE)  # more than a pipe holds
    listed = "".join(f"{name} echo {name} >> ran; sox {name}.wav -t {kind} - |\n" for name in clips)
    cuts = {f"{second}-{name}": (name, second) for second in range(6) for name in clips}
    segments = "".join(f"{key} {name} {at} {at + 0.5}\n" for key, (name, at) in cuts.items())
    mel(listed, "--run-commands", "--jobs", 3, segments=segments)
    check({key: clips[name][at * RATE :][:8000] for key, (name, at) in cuts.items()})
    assert sorted((tmp_path / "ran").read_text().split()) == ["a", "b"]
    assert not list(tmp_path.glob("out/.*"))


def test_more_recordings_than_are_kept(mel: Run, check: Check, tmp_path: Path) -> None:
    clips = save(tmp_path, *map(str, range(40)))
    listed = "".join(f"{name} cat {name}.wav |\n" for name in clips)
    segments = "".join(f"a{name} {name} 0 0.05\nb{name} {name} 0.05 -1\n" for name in clips)
    mel(listed, "--run-commands", "--format", "ark", segments=segments)
    firsts = {f"a{name}": clip[:800] for name, clip in clips.items()}
    check(firsts | {f"b{name}": clip[800:] for name, clip in clips.items()})


def write_archive(folder: Path, kind: str, clips: Clips) -> str:
    """Gives its list. A "riff" one is kaldiio's own; the others are laid out as with soundfile."""
    archive, index = folder / "a b.ark", folder / "index"
    if kind == "riff":
        kaldiio.save_ark(
            str(archive), {name: (RATE, clip) for name, clip in clips.items()}, scp=str(index)
        )
        return index.read_text()
    content, lines = b"", ""
    for name, clip in clips.items():
        file = sox(clip, folder / f"entry.{kind}")
        length = len(file).to_bytes(8, "little").rstrip(b"\0")
        content += f"{name} ".encode()
        lines += f'{name} "{archive.name}:{len(content)}"\n'
        content += b"AUDIO" + bytes([len(length)]) + length + file
    archive.write_bytes(content)
    return lines


@pytest.mark.parametrize("kind", ["riff", "wav", "flac", "aiff"])
def test_offsets_into_an_archive(mel: Run, check: Check, tmp_path: Path, kind: str) -> None:
    clips = {"a": voice(RATE, 1), "b": voice(3 * RATE, 2), "c": voice(999, 3)}
    listed = write_archive(tmp_path, kind, clips)
    assert "warning" not in mel(listed).stderr
    check(clips)
    mel(listed, segments="u b 1 1.5\nv b 2.5 -1\nw a 0.75 1.25\n")
    check(clips | {"u": clips["b"][16000:24000], "v": clips["b"][40000:], "w": clips["a"][12000:]})

    archive = tmp_path / "a b.ark"
    archive.write_bytes(archive.read_bytes()[:-9])
    assert_causes(mel(listed, "--json", status=1), {"c": "truncated"})


def test_offsets_that_are_not_of_audio(mel: Run, check: Check, tmp_path: Path) -> None:
    clip = voice()
    (tmp_path / "take:123").write_bytes(wav(clip))
    (tmp_path / "take").write_bytes(wav(voice(seed=1)))
    matrix = {"k": np.ones((9, 9), "f4")}
    kaldiio.save_ark(str(tmp_path / "binary.ark"), matrix)
    kaldiio.save_ark(str(tmp_path / "text.ark"), matrix, text=True)
    kaldiio.save_ark(str(tmp_path / "numpy.ark"), matrix, write_function="numpy")
    cases = {
        "binary.ark:2": "a Kaldi matrix",
        "text.ark:2": "a Kaldi matrix",
        "numpy.ark:2": "a NumPy array",
        "take:1": "no recording starts at this offset",
        "take:99999999": "past the end",
        "take:0[0:9]": "range in brackets",
        "gone.ark:2": "No such file",
    }
    listed = "".join(f"{path} {path}\n" for path in cases) + "real take:123"
    assert_causes(mel(listed, "--json", status=1), cases)
    check({"real": clip})
