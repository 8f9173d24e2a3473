"""Streamed results equal whole ones, and an output file appears whole or not at all."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness.files import RATE, same_bits, voice, wav
from harness.programs import TIMEOUT

VOICE = voice()
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@pytest.fixture
def mel(bfly, shared_daemon, tmp_path):
    (tmp_path / "in.wav").write_bytes(wav(VOICE))

    def run(*flags, **options):
        address = shared_daemon.address
        return bfly("mel", "in.wav", "--preset", "whisper", "--connect", address, *flags, **options)

    return run


@pytest.mark.parametrize("chunk", [1, 159, 161, 100000])
@pytest.mark.parametrize(
    "words",
    [
        "mel --preset whisper",
        "mel --preset nemo --transpose",
        "mel --preset librosa",
        "mel --preset whisper --segment 0.05",
        "mel --preset nemo --pad-to 4000",
        "spectrum --kind complex --edges reflect",
        "welch",
        "peaks --k 3",
    ],
)
def test_chunks_give_the_whole_clips_bits(extract, words, chunk):
    data = wav(VOICE[:2001])
    assert same_bits(extract(data, f"{words} --chunk {chunk}"), extract(data, words))


@pytest.mark.parametrize("piped", [False, True])
def test_a_long_input_streams_by_itself(extract, shared_daemon, piped):
    samples = voice(150 * RATE)
    data = wav(samples, size=0xFFFFFFFF if piped else None)
    got = extract(data, "mel --preset nemo --transpose", piped)
    assert same_bits(got.T, shared_daemon.connect().mel(samples, "nemo"))


def test_both_halves_of_a_long_result_are_finished(extract, shared_daemon):
    samples = voice(150 * RATE + 160)
    got = extract(wav(samples), "mel --preset whisper")
    assert same_bits(got, shared_daemon.connect().mel(samples, "whisper"))


def test_welch_segments_of_a_long_input(extract):
    samples = voice(150 * RATE)
    got = extract(wav(samples), "welch --segment 10")
    assert same_bits(got, extract(samples.reshape(15, -1), f"welch --rate {RATE}"))


@pytest.mark.parametrize("words", ["mel --preset whisper --segment 0.2", "spectrum --kind complex"])
def test_transpose_swaps_the_last_two_axes(extract, words):
    got = extract(wav(VOICE), f"{words} --transpose")
    assert got.flags.c_contiguous and same_bits(got.swapaxes(-1, -2), extract(wav(VOICE), words))


def test_formats(mel, tmp_path):
    summary = json.loads(mel("-o", "résultat 1.npy", "--json").stdout)
    want = np.load(tmp_path / summary["output"])
    assert summary["shape"] == list(want.shape) and summary["origin"]["kernel"] == "exact"
    mel("-o", "a.f32")
    mel("-o", "a.bin", "--format", "f32")
    assert (tmp_path / "a.f32").read_bytes() == (tmp_path / "a.bin").read_bytes() == want.tobytes()
    piped = mel("-o", "-", "--format", "npy", text=False).stdout
    assert piped == (tmp_path / summary["output"]).read_bytes()
    assert mel("-o", "-", "--clip-mode", "deferred", text=False).stdout == want.tobytes()
    assert "npy" in mel("-o", "a.xyz", status=2).stderr


def test_a_pipeline_gets_frames_before_its_input_ends(bfly, start_daemon, extract):
    daemon = start_daemon(idle_timeout="600ms")
    want = extract(wav(VOICE), "mel --preset kaldi")
    words = ("mel", "-", "--preset", "kaldi", "-o", "-", "--connect", daemon.address)
    with bfly.start(*words, **PIPES) as process:
        data = wav(VOICE, size=0x7FFFFFFF)
        process.stdin.write(data[: 44 + 801])
        process.stdin.flush()
        assert process.stdout.read(want[0].nbytes) == want[0].tobytes()
        for _ in range(2):  # Two idle connections are timed out meanwhile.
            idle = daemon.connect()
            idle.report()
            idle.until_closed()
        rest, _ = process.communicate(data[44 + 801 :], TIMEOUT)
    assert process.returncode == 0 and rest == want[1:].tobytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_old_file_and_nothing_else(bfly, daemon, tmp_path, number):
    (tmp_path / "out.npy").write_text("old")
    words = ("mel", "-", "--preset", "kaldi", "--chunk", 800, "-o", "out.npy")
    with bfly.start(*words, "--connect", daemon.address, **PIPES) as process:
        process.stdin.write(wav(VOICE, size=0xFFFFFFFF))
        process.stdin.flush()
        daemon.wait_for_report(lambda report: report.devices[0].frames > 0)
        process.send_signal(number)
        assert process.wait(TIMEOUT) == -number
    assert os.listdir(tmp_path) == ["out.npy"] and (tmp_path / "out.npy").read_text() == "old"


def test_a_daemon_that_dies_leaves_no_file(bfly, daemon, tmp_path):
    words = ("mel", "-", "--preset", "kaldi", "--chunk", 800, "-o", "out.npy")
    with bfly.start(
        *words, "--connect", daemon.address, stderr=subprocess.PIPE, **PIPES
    ) as process:
        process.stdin.write(wav(VOICE, size=0xFFFFFFFF))
        process.stdin.flush()
        daemon.wait_for_report(lambda report: report.streams == 1)
        daemon.kill()
        assert process.wait(TIMEOUT) == 1 and b"connection" in process.stderr.read()
    assert not os.listdir(tmp_path)


def test_no_room_leaves_the_old_file(mel, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "out.npy").write_text("old")
    assert "out.npy" in mel("-o", "out.npy", status=1, preexec_fn=limit_files).stderr
    assert sorted(os.listdir(tmp_path)) == ["in.wav", "out.npy"]
    assert (tmp_path / "out.npy").read_text() == "old"
    with open("/dev/full", "wb") as full:
        assert "No space" in mel("-o", "-", stdout=full, status=1).stderr
    assert "missing" in mel("-o", "missing/out.npy", status=1).stderr


def test_replacing_follows_a_link_and_keeps_the_mode(mel, tmp_path):
    target = tmp_path / "target.npy"
    target.touch()
    target.chmod(0o640)
    (tmp_path / "link.npy").symlink_to(target)
    mel("-o", "link.npy")
    assert np.load(target).shape == (50, 80) and target.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["in.wav", "link.npy", "target.npy"]


def test_the_input_is_never_overwritten(mel, tmp_path):
    (tmp_path / "alias.npy").symlink_to("in.wav")
    assert "also an input" in mel("-o", "alias.npy", status=2).stderr
    assert (tmp_path / "in.wav").read_bytes() == wav(VOICE)


def test_tables_are_in_hertz(bfly, shared_daemon):
    flags = ("-", "--n-fft", 512, "--connect", shared_daemon.address)
    lines = bfly("peaks", *flags, "--k", 2, "--local-maxima", input=wav(VOICE)).stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [[b"32", b"1000.000"], [b"96", b"3000.000"]]
    table = json.loads(bfly("welch", *flags, "--json", input=wav(VOICE)).stdout)["table"]
    assert [line["hz"] for line in table] == list(np.fft.rfftfreq(512, 1 / RATE))
    power = sum(line["power"] for line in table) * RATE / 512
    assert power == pytest.approx(np.var(VOICE / 32768), rel=0.01)
