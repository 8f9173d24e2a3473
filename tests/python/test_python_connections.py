"""Finding a daemon, keys, and what happens when a daemon stops, stalls or refuses."""

import contextlib
import importlib.metadata
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import bfly
import pytest
from harness.checkpoints import checkpoint
from harness.files import same_bits, voice
from harness.keys import write_key
from harness.programs import TIMEOUT
from harness.wire import PREFIX, frame, noise_clip, pb

KALDI = {"rate": 16000, "preset": "kaldi"}


def test_the_package_has_the_daemons_version(client):
    assert (
        importlib.metadata.version("bfly-audio") == client.status()["version"] == bfly.__version__
    )


def test_discovery(home, start_daemon, connect, shared_daemon, monkeypatch):
    with pytest.raises(bfly.UnavailableError, match="no daemon listens"):
        connect(private=False)
    start_daemon(listen=f"unix:{home}/system.sock")
    assert connect().address == f"unix:{home}/system.sock"
    (home / "run/bfly").mkdir()
    start_daemon(listen=f"unix:{home}/run/bfly/bfly.sock")
    assert connect().address == f"unix:{home}/run/bfly/bfly.sock"
    monkeypatch.setenv("BFLY_CONNECT", shared_daemon.address)
    assert connect().address == shared_daemon.address
    assert connect(private=True).address is None
    monkeypatch.setenv("BFLY_CONNECT", f"unix:{home}/absent.sock")
    with pytest.raises(bfly.UnavailableError, match=r"absent\.sock"):
        connect()


@pytest.mark.parametrize("address", ["localhost:7400", "tcp:7400", "tcp:host:70000", "unix:"])
def test_malformed_addresses(address):
    with pytest.raises(bfly.InvalidError, match="unix:PATH or tcp:HOST:PORT"):
        bfly.Client(address)


def test_a_private_daemon_lives_as_long_as_its_client(client, home, capfd):
    private = bfly.connect()
    assert same_bits(private.mel(voice(), **KALDI), client.mel(voice(), **KALDI))
    private.import_model(checkpoint(1), name="kept")
    first = private.status()["process_id"]
    os.kill(first, signal.SIGKILL)
    second = private.status()["process_id"]
    assert second != first and [str(model) for model in private.models()] == ["kept@1"]
    del private
    assert not os.path.exists(f"/proc/{first}") and not os.path.exists(f"/proc/{second}")
    assert (home / "state/bfly/catalog.sqlite").exists() and capfd.readouterr().err == ""


def test_a_fallback_does_not_take_changes_meant_for_the_service(home, connect):
    (home / "system.sock").touch()
    with pytest.raises(bfly.ConflictError, match="private=True"):
        connect().import_model(checkpoint(1), name="lost")
    assert connect(state_dir=home / "mine").import_model(checkpoint(1), name="mine").active


def test_no_daemon_to_start(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(bfly.UnavailableError, match=r"\$BFLYD"):
        bfly.connect(private=True)


def test_noise(client, start_daemon, connect, home, shared_daemon):
    key, other = write_key(home / "clé.key"), write_key(home / "other.key")
    address = start_daemon(tcp=True, key=key).tcp_address
    key.path.write_bytes(b"\xef\xbb\xbf\r\n" + key.path.read_bytes().replace(b"\n", b"\r\n"))
    secure = connect(address, key=key.path)
    clips = [noise_clip(300_000), voice(), voice(400)]
    assert all(map(same_bits, secure.mel(clips, **KALDI), client.mel(clips, **KALDI)))
    with pytest.raises(bfly.DeniedError, match="admin"):
        secure.delete_model("any")
    for wrong in (None, other.path):
        with pytest.raises(bfly.DeniedError, match="key"):
            connect(address, key=wrong)
    with pytest.raises(bfly.DeniedError, match="without one"):
        connect(shared_daemon.tcp_address, key=key.path)
    with pytest.raises(bfly.InvalidError, match="keygen"):
        connect(address, key=__file__)


def test_a_list_of_clips_outlives_a_killed_daemon(client, start_daemon, connect, home):
    address = f"unix:{home}/both.sock"
    daemon = start_daemon(listen=address, workers=1)
    patient, watcher = connect(address, attempts=40), connect(address)
    clips = [noise_clip(80_000, seed) for seed in range(40)]
    with ThreadPoolExecutor() as threads:
        results = threads.submit(patient.mel, clips, hop=64, **KALDI)
        while not watcher.status()["devices"][0]["frames"] and not results.done():
            pass
        daemon.kill()
        start_daemon(listen=address)
        assert all(map(same_bits, results.result(TIMEOUT), client.mel(clips, hop=64, **KALDI)))


def test_clips_go_to_the_new_daemon_while_a_stream_drains(start_daemon, connect, home):
    address = f"unix:{home}/both.sock"
    old = start_daemon(listen=address)
    client = connect(address)
    stream = client.stream(**KALDI)
    old.process.terminate()
    old.notifications.wait("STOPPING=1")
    stream.push(b"")  # By its answer, the old daemon has given up the address.
    new = start_daemon(listen=address, ready=False)
    assert same_bits(client.mel(voice(), **KALDI), stream.close(voice()))
    assert client.status()["process_id"] == new.process.pid
    old.wait()


def test_a_silent_daemon_times_out(start_daemon, connect):
    daemon = start_daemon()
    client = connect(daemon, timeout=1)
    daemon.freeze()
    try:
        with pytest.raises(bfly.UnavailableError, match="silent for 1 s"):
            client.mel(voice(), **KALDI)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert len(client.mel(voice(), **KALDI)) == 49
    client.close()
    with pytest.raises(bfly.ConflictError, match="closed"):
        client.ping()


@contextlib.contextmanager
def scripted(folder, *answers):
    """A mock daemon that gives these answers, in turn, to all but hello and ping.

    A number is a status; bytes are sent as they are; "drop" closes the connection; and "slow" is
    OK, once three pings have come.
    """
    script = list(answers)

    def converse(connection, requests):
        waiting, pings = None, 0
        while prefix := requests.read(PREFIX.size):
            _, _, header_size, payload_size = PREFIX.unpack(prefix)
            request = pb.Request.FromString(requests.read(header_size))
            requests.read(payload_size)
            reply, body = pb.Reply(id=request.id), request.WhichOneof("body")
            answer = pb.STATUS_OK if body in ("hello", "ping") else script.pop(0)
            if answer == "drop":
                return
            if answer == "slow":
                waiting, pings = reply, -1
            elif isinstance(answer, bytes):
                connection.sendall(answer)
            else:
                reply.status, reply.message = answer, "as scripted"
                connection.sendall(frame(reply.SerializeToString()))
            if waiting and (pings := pings + 1) == 3:
                connection.sendall(frame(waiting.SerializeToString()))

    def serve():
        while script:
            connection, _ = listener.accept()
            with connection, connection.makefile("rb") as requests:
                converse(connection, requests)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "mock.sock"))
        listener.listen()
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        yield f"unix:{folder}/mock.sock"
        server.join(TIMEOUT)
    assert not script


def test_each_status_has_its_own_exception(home):
    statuses = [status for status in pb.Status.values() if status]
    classes = set()
    with scripted(home, *statuses) as address, bfly.connect(address, attempts=1) as client:
        for status in statuses:
            with pytest.raises(bfly.Error, match="as scripted") as caught:
                client.models()
            assert pb.Status.Name(status).split("_")[1] in caught.typename.upper()
            classes.add(caught.type)
    assert len(classes) == len(statuses)


def test_attempts_are_counted(home):
    faults = [pb.STATUS_OVERLOADED, "drop", pb.STATUS_UNAVAILABLE]
    answers = [*faults, pb.STATUS_OK, *faults, pb.STATUS_OVERLOADED]
    with scripted(home, *answers) as address, bfly.connect(address, attempts=4) as client:
        assert client.models() == []
        with pytest.raises(bfly.OverloadedError):
            client.models()


def test_a_change_is_repeated_only_if_nothing_was_done(home):
    with (
        scripted(home, pb.STATUS_OVERLOADED, "drop") as address,
        bfly.connect(address) as client,
        pytest.raises(bfly.UnavailableError, match="may or may not"),
    ):
        client.rollback_model("handset")


def test_a_busy_daemon_is_not_taken_for_a_silent_one(home):
    with scripted(home, "slow") as address, bfly.connect(address, timeout=0.8) as client:
        assert client.models() == []


@pytest.mark.parametrize(
    "garbage",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        frame(b"\xff\xff\xff"),
        frame(pb.Reply(id=99).SerializeToString()),
        PREFIX.pack(b"BFLY", 1, 0, 2**63),
    ],
)
def test_garbage_is_a_protocol_error(home, garbage):
    with (
        scripted(home, garbage) as address,
        bfly.connect(address) as client,
        pytest.raises(bfly.ProtocolError),
    ):
        client.models()


def test_reload(start_daemon, connect):
    daemon = start_daemon(config="memory_limit = 1GiB")
    client = connect(daemon)
    daemon.config_path.write_text("memory_limit = 512MiB")
    client.reload()
    daemon.config_path.write_text("memory_limit = plenty")
    with pytest.raises(bfly.InvalidError, match="plenty"):
        client.reload()
    assert client.status()["memory_limit"] == 512 << 20
    with pytest.raises(bfly.ConflictError, match="private"):
        connect().reload()
