"""What the command repeats when a daemon is full or a connection is cut, and what it does not."""

import contextlib
import socket
import subprocess
import threading

import numpy as np
import pytest
from harness.checkpoints import checkpoint
from harness.files import same_bits, voice, wav
from harness.programs import TIMEOUT
from harness.wire import PREFIX, features, pb

MEL = ("mel", "in.wav", "--preset", "kaldi", "-o", "out.npy")


def read_message(source):
    prefix = source.read(PREFIX.size)
    _, _, header_size, payload_size = PREFIX.unpack(prefix)
    header = source.read(header_size)
    return header, prefix + header + source.read(payload_size)


class Relay:
    """Passes requests on one at a time, but hangs up in place of the first reply to `kind`."""

    def __init__(self, path, daemon, kind):
        self.address, self.daemon, self.kind = f"unix:{path}", daemon, kind
        self.seen = []
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self.listener.accept()[0] as near, self.daemon.connect() as far:
                    self.pass_on(near, far.socket)

    def pass_on(self, near, far):
        with near.makefile("rb") as requests, far.makefile("rb") as replies:
            while requests.peek(1):
                header, request = read_message(requests)
                self.seen.append(pb.Request.FromString(header).WhichOneof("body"))
                far.sendall(request)
                _, reply = read_message(replies)
                if self.seen[-1] == self.kind and self.seen.count(self.kind) == 1:
                    return
                near.sendall(reply)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    (tmp_path / "in.wav").write_bytes(wav(voice()))
    (tmp_path / "mic.safetensors").write_bytes(checkpoint(1, 512))


@pytest.mark.parametrize("kind", ["hello", "upload_model", "describe", "compute"])
def test_a_lost_reply_is_asked_for_again(bfly, daemon, home, tmp_path, kind):
    words = (*MEL, "--model", "mic.safetensors", "--connect")
    bfly(*words, daemon.address)
    expected = np.load(tmp_path / "out.npy")
    (tmp_path / "out.npy").unlink()
    with contextlib.closing(Relay(home / "relay", daemon, kind)) as relay:
        bfly(*words, relay.address)
    assert relay.seen.count(kind) == 2
    assert same_bits(np.load(tmp_path / "out.npy"), expected)


@pytest.mark.parametrize(
    ("kind", "words", "actives"),
    [
        ("import_model", "import mic.safetensors --name mic", [False, False, False, True]),
        ("rollback_model", "rollback mic", [False, True, False]),
    ],
)
def test_a_change_is_never_repeated(bfly, daemon, client, home, kind, words, actives):
    for seed in 2, 3, 4:
        client.import_model("mic", checkpoint(seed, 512)).ok()
    with contextlib.closing(Relay(home / "relay", daemon, kind)) as relay:
        failed = bfly("model", *words.split(), "--connect", relay.address, status=1)
    assert "may or may not have been made" in failed.stderr
    assert [version.active for version in client.list_models()] == actives


@pytest.mark.parametrize(("kind", "status"), [("submit_job", 1), ("watch_job", 0)])
def test_a_job_is_submitted_once_and_followed_on(bfly, daemon, client, home, kind, status):
    words = ("train", "fft", "--name", "m", "--n-fft", 16, "--steps", 100, "--wait")
    with contextlib.closing(Relay(home / "relay", daemon, kind)) as relay:
        bfly(*words, "--connect", relay.address, status=status)
    assert len(client.call(list_jobs={}).ok().job_list.jobs) == 1


def test_an_overloaded_daemon_is_waited_for(bfly, start_daemon):
    daemon = start_daemon(max_streams=1)
    holder = daemon.connect()
    holder.open_stream(1, features(preset="kaldi")).ok()
    words = (*MEL, "--chunk", 4000, "--connect", daemon.address)
    failed = bfly(*words, "--attempts", 3, status=1)
    assert "max_streams" in failed.stderr and "after 3 attempts" in failed.stderr
    assert holder.report().requests[pb.STATUS_OVERLOADED] == 3

    with bfly.start(*words) as process:
        daemon.wait_for_report(lambda report: report.requests[pb.STATUS_OVERLOADED] > 3)
        holder.close()
        assert process.wait(TIMEOUT) == 0


def test_a_restart_while_input_is_awaited_is_not_noticed(bfly, start_daemon, home, tmp_path):
    address = f"unix:{home}/front"
    first = start_daemon(listen=[address, "tcp:127.0.0.1:0"])
    watcher, data = first.connect(first.tcp_address), wav(voice())
    words = ("mel", "-", "--preset", "kaldi", "-o", "piped.npy", "--connect", address)
    with bfly.start(*words, stdin=subprocess.PIPE) as process:
        process.stdin.write(data[:8000])
        process.stdin.flush()
        while b'kind="describe",status="ok"} 1' not in watcher.call(status={}).payload:
            assert process.poll() is None
        first.stop()
        start_daemon(listen=address)
        process.communicate(data[8000:], TIMEOUT)
    assert process.returncode == 0
    bfly(*MEL, "--connect", address)
    assert same_bits(np.load(tmp_path / "piped.npy"), np.load(tmp_path / "out.npy"))
