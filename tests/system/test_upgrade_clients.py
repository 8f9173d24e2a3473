"""Commands that are under way when the daemon is upgraded or restarted. The library's own tests of
that are in tests/unit/client/test_reconnect.c.
"""

import contextlib
import fcntl
import functools
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.callers import Case, assert_same_results, c_caller, clips_over_the_wire, python_caller
from harness.files import voice, wav
from harness.jobs import ENDLESS, eventually, handset, speech, submit
from harness.programs import SANITIZER_REPORT, TIMEOUT, Program
from harness.versions import version
from harness.wire import features, pb

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
RAW = ("--raw", "s16", "--rate", 16000)


class Service:
    """Daemons, one after another, on a socket that stays open as it does under systemd."""

    def __init__(self, start_daemon, listener, state_dir):
        self._start, self._listener, self._state_dir = start_daemon, listener, state_dir
        self.address = f"unix:{listener.getsockname()}"
        self.flags = ("--connect", self.address)

    def start(self, **options):
        self._options = options
        script = 'export LISTEN_FDS=1 LISTEN_PID=$$; exec "$@" 3<&1 >/dev/null'
        self.daemon = self._start(
            wrapper=["sh", "-c", script, "sh"],
            popen={"stdout": self._listener},
            state_dir=self._state_dir,
            **options,
        )
        self.daemon.address = self.address
        return self

    def upgrade(self):
        self.daemon.upgrade()

    def restart(self):
        self.daemon.terminate()
        self.start_next()

    def start_next(self):
        self.daemon.wait()
        self.start(**self._options)

    def wait_until(self, condition):
        return self.daemon.wait_for_report(condition)


@pytest.fixture
def service(start_daemon, home):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home / "service.sock"))
        listener.listen()
        yield Service(start_daemon, listener, home / "service")


@contextlib.contextmanager
def running(program, *words):
    with program.start(*words, **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process, rest=b"", status=0):
    output, errors = process.communicate(rest, timeout=TIMEOUT)
    assert process.returncode == status and not SANITIZER_REPORT.search(errors.decode()), errors
    return output, errors.decode()


def feed(process, data):
    process.stdin.write(data)
    process.stdin.flush()


def frames_done(report):
    return report.devices[0].frames


def pipe_through(bfly, service, change, *flags, status=0):
    """Makes the change while `bfly mel` is half-way through its standard input."""
    samples = voice(16000).tobytes()
    words = ("mel", "-", *RAW, *flags, "-o", "-", *service.flags)
    with running(bfly, *words) as process:
        feed(process, samples[:16000])
        service.wait_until(frames_done)
        change()
        output, errors = outcome(process, samples[16000:], status)
    return output, bfly(*words, input=samples).stdout, errors


@pytest.mark.parametrize("change", ["upgrade", "restart"])
@pytest.mark.parametrize("flags", ["", "--rate 8000 --resampler hq"], ids=["own", "hq"])
def test_a_live_pipe_gives_the_same_frames(bfly, service, change, flags):
    service.start(drain_timeout="0s")
    words = ("--preset", "kaldi", *flags.split())
    got, expected, errors = pipe_through(bfly, service, getattr(service, change), *words)
    assert got == expected and not errors


def test_running_statistics_start_afresh_with_a_warning(bfly, service):
    service.start(drain_timeout="0s")
    got, expected, errors = pipe_through(bfly, service, service.restart, "--preset", "whisper")
    assert len(got) == len(expected) and "statistics begin afresh" in errors


def test_a_pipe_whose_frames_need_the_whole_clip_fails_rather_than_differ(bfly, service):
    service.start(drain_timeout="0s")
    flags = ("--preset", "whisper", "--clip-mode", "deferred", "--chunk", 1000)
    got, _, errors = pipe_through(bfly, service, service.restart, *flags, status=1)
    assert not got and "daemon" in errors


def test_a_new_stream_waits_out_a_drain_that_outlasts_its_attempts(bfly, service):
    service.start(drain_timeout="1h")
    holder = service.daemon.connect()
    holder.open_stream(1, features("kaldi")).ok()
    service.daemon.terminate()
    holder.receive(0)
    words = ("mel", "-", *RAW, "--preset", "kaldi", "-o", "-", "--attempts", 3, *service.flags)
    samples = voice().tobytes()
    with running(bfly, *words) as process:
        feed(process, samples)
        service.wait_until(lambda report: report.requests[pb.STATUS_UNAVAILABLE] > 3)
        holder.close()
        service.start_next()
        assert outcome(process)[0] == bfly(*words, input=samples).stdout


STREAMS = "--streams 6 --connections 2 --per-push 2"
CLIPS = "--clips 100 --clip-seconds 0.1 --shared"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("upgrade", STREAMS),
        ("upgrade", CLIPS),
        ("restart", STREAMS),
        ("restart", CLIPS),
    ],
)
def test_load_loses_nothing(bfly, service, change, words):
    service.start(drain_timeout="1h")
    with running(bfly, "load", *words.split(), "--duration", 1, "--json", *service.flags) as load:
        service.wait_until(frames_done)
        getattr(service, change)()
        result = json.loads(outcome(load)[0])
    assert result["ok"] == result["sent"] > 0 and not result["refused"], result


@pytest.mark.parametrize("change", ["upgrade", "restart"])
def test_a_watch_follows_its_job_to_the_next_daemon(bfly, service, change):
    service.start()
    job = submit(service.daemon.connect(), ENDLESS)
    with running(bfly, "job", "watch", job, *service.flags) as watch:
        watch.stderr.readline()
        getattr(service, change)()
        bfly("job", "cancel", job, *service.flags)
        assert "was cancelled" in outcome(watch, status=1)[1]


def change_at(path, change, bfly, words):
    """Makes the change while a lease keeps the command from opening `path`. Gives its messages."""
    with path.open("r+b") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGWINCH)  # which is ignored
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        with running(bfly, *words) as process:
            eventually(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
            change()
            leased.close()
            return outcome(process)[1]


def train_words(heard, service):
    flags = ("--preset", "kaldi", "--name", "m", "--steps", 5, "--wait", *service.flags)
    return ("train", "calibrate", "--input", heard, "--target", "clean.wav", *flags)


@pytest.mark.parametrize("change", ["upgrade", "restart"])
def test_train_sends_its_draft_again(bfly, service, change):
    service.start(drain_timeout="0s")
    (bfly.cwd / "clean.wav").write_bytes(wav(speech()))
    (bfly.cwd / "heard.wav").write_bytes(wav(handset(speech())))
    words = train_words("heard.wav", service)
    errors = change_at(bfly.cwd / "clean.wav", getattr(service, change), bfly, words)
    assert "sending the job again" in errors
    assert len(json.loads(bfly("job", "list", "--json", *service.flags).stdout)) == 1


def test_train_says_what_to_do_if_its_audio_was_piped(bfly, service):
    service.start()
    (bfly.cwd / "clean.wav").write_bytes(wav(speech()))
    os.mkfifo(bfly.cwd / "heard.wav")
    with running(bfly, *train_words("heard.wav", service)) as train:
        with (bfly.cwd / "heard.wav").open("wb") as pipe:
            service.upgrade()
            pipe.write(wav(handset(speech(1))))
        assert "run the command again" in outcome(train, status=1)[1]
    assert json.loads(bfly("job", "list", "--json", *service.flags).stdout) == []


@pytest.mark.parametrize("change", ["upgrade", "restart"])
@pytest.mark.parametrize("flags", ["", "--chunk 4000"], ids=["clips", "streams"])
def test_a_corpus_is_finished(bfly, service, change, flags):
    service.start(drain_timeout="0s")
    (bfly.cwd / "in").mkdir()
    clips = [voice(seed=seed) for seed in range(24)]
    for index, clip in enumerate(clips):
        (bfly.cwd / f"in/{index:02}.wav").write_bytes(wav(clip))
    words = ("mel", "in", "--preset", "kaldi", *flags.split(), "-j", 2, "-o", "out", *service.flags)
    change_at(bfly.cwd / "in/12.wav", getattr(service, change), bfly, words)
    client = service.daemon.connect()
    for index, clip in enumerate(clips):
        np.testing.assert_array_equal(np.load(bfly.cwd / f"out/{index:02}.npy"), client.mel(clip))


@pytest.mark.slow
def test_the_released_command_rides_through_an_upgrade(bfly, service):
    released = Program(version("released").bfly, bfly.cwd, bfly.env)
    service.start()
    got, expected, errors = pipe_through(released, service, service.upgrade, "--preset", "whisper")
    assert got == expected and not errors
    job = submit(service.daemon.connect(), ENDLESS)
    with running(released, "job", "watch", job, *service.flags) as watch:
        watch.stderr.readline()
        service.upgrade()
        released("job", "cancel", job, *service.flags)
        assert "was cancelled" in outcome(watch, status=1)[1]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["clip", "running"])
@pytest.mark.parametrize("language", ["c", "python"])
def test_the_released_libraries_ride_through_upgrades(daemon, tmp_path, language, mode):
    make = functools.partial(c_caller, run_with="released") if language == "c" else python_caller
    samples, cases = voice(16000), [Case("mel", "kaldi", f"n-mels={n}") for n in range(20, 80)]
    caller, expected = (
        make(tmp_path, "released"),
        clips_over_the_wire(daemon.connect(), samples, cases),
    )
    with ThreadPoolExecutor() as pool:
        runs = pool.submit(lambda: [caller(daemon, samples, cases, mode) for _ in range(3)])
        for _ in range(200):
            daemon.upgrade()
            if runs.done():
                break
    for results in runs.result():
        assert_same_results(results, expected)
