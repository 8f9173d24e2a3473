"""Several loops are one daemon. Clients that connect in turn are on different loops."""

import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from harness.checkpoints import checkpoint
from harness.jobs import eventually
from harness.keys import write_key
from harness.programs import SANITIZED, TIMEOUT
from harness.wire import features, noise_clip, pb

LOOPS = 4
KALDI = features("kaldi")
SMALL = features("kaldi", settings="n-fft=64 win=64 hop=32 n-mels=8", model="mic")


def one_on_each_loop(daemon, address=None):
    clients = [daemon.connect(address) for _ in range(LOOPS)]
    for client in clients:
        client.call(ping={}).ok()
    return clients


def sockets_by_loop(daemon):
    """How many sockets each epoll instance watches, the largest first."""
    names, counts = daemon.descriptors(), []
    for number in (number for number, name in names.items() if "eventpoll" in name):
        text = Path(f"/proc/{daemon.process.pid}/fdinfo/{number}").read_text()
        watched = map(int, re.findall(r"^tfd:\s*(\d+)", text, re.MULTILINE))
        counts.append(sum(names[each].startswith("socket:") for each in watched))
    return sorted(counts, reverse=True)


@pytest.mark.parametrize("tcp", [False, True])
def test_connections_go_to_the_loop_that_has_fewest(start_daemon, tcp):
    daemon = start_daemon(loops=LOOPS, tcp=True)
    address = daemon.tcp_address if tcp else None
    clients = [client for _ in range(3) for client in one_on_each_loop(daemon, address)]
    for client in clients[1::LOOPS]:
        client.close()
    while clients[0].report().connections > 9:
        continue
    for client in [daemon.connect(address) for _ in range(3)] + clients[::LOOPS]:
        client.call(ping={}).ok()
    # A loop may answer a connection before it watches it.
    eventually(lambda: sum(sockets_by_loop(daemon)[:LOOPS]) >= 3 * LOOPS)
    assert sockets_by_loop(daemon)[:LOOPS] == [3] * LOOPS


def results(client):
    """Of a clip, and of a call whose chunks a loop computes itself or gives to a worker."""
    clip = noise_clip(40_000)
    client.open_stream(1, KALDI).ok()
    pieces = np.split(clip, [320, 640, 1000, 5000, 5320, 39_000])
    frames = [client.push(1, piece).ok().frames for piece in pieces]
    return client.mel(clip, "whisper").tobytes(), np.concatenate(frames).tobytes()


def test_the_bits_are_the_same_with_any_number(start_daemon):
    expected = results(start_daemon(loops=1).connect())
    for client in one_on_each_loop(start_daemon(loops=LOOPS)):
        assert results(client) == expected


def test_a_crowded_round_goes_to_the_workers_with_the_same_bits(start_daemon):
    clip = noise_clip(1040)
    client = start_daemon(loops=LOOPS, max_batch_frames=16).connect()
    for stream in range(1, 65):
        client.open_stream(stream, KALDI).ok()
    pending = client.send_push([(stream, clip, {}) for stream in range(1, 65)])
    for chunk in client.receive_push(pending):
        assert np.array_equal(chunk.ok().frames, client.mel(clip))


def test_an_acknowledged_swap_has_reached_every_loop(start_daemon):
    clients, clip = one_on_each_loop(start_daemon(loops=LOOPS)), noise_clip(64)
    clients[0].import_model("mic", checkpoint(0)).ok()
    for client in clients:
        client.open_stream(1, SMALL).ok()
    for step in range(1, 40):
        version = clients[step % LOOPS].import_model("mic", checkpoint(step)).ok().model.version
        for client in clients:
            assert client.push(1, clip).ok().origin.model_version == version
            assert client.compute(clip, SMALL).ok().result.origin.model_version == version


def test_limits_and_counts_are_the_whole_daemons(start_daemon):
    daemon = start_daemon(loops=LOOPS, max_streams=3, max_connections=LOOPS)
    *others, last = one_on_each_loop(daemon)
    for client in others:
        client.open_stream(1, KALDI).ok()
        assert client.push(1, noise_clip(400)).ok().frame_count == 1
    last.open_stream(1, KALDI).expect(pb.STATUS_OVERLOADED, "max_streams of 3")
    daemon.connect().until_closed()[0].expect(pb.STATUS_OVERLOADED, "limit of 4 connections")

    report = last.report()
    assert (report.connections, report.streams, report.plans) == (LOOPS, 3, 1)
    assert report.devices[0].frames == 3
    assert report.requests[pb.STATUS_OK] == LOOPS + 2 * len(others)
    assert f"bfly_loops {LOOPS}\n".encode() in last.call(status={}).payload


def test_memory_that_one_loop_frees_wakes_a_request_on_another(start_daemon):
    daemon = start_daemon(loops=LOOPS, memory_limit="16MiB", max_payload="4MiB")
    first, second, waiting, _ = one_on_each_loop(daemon)
    waiting.mel(noise_clip(400))
    first.share(1, 6 << 20)
    second.share(1, 6 << 20)
    pending = waiting.send(
        noise_clip(400).tobytes(),
        compute={
            "features": features("kaldi", settings="pad-to=1600000"),
            "audio": {"format": pb.FORMAT_F32, "rate": 16000},
        },
    )
    while first.report().plans < 2:
        continue
    second.call(unshare={"region": 1}).ok()
    waiting.receive(pending).ok()


def test_an_acknowledged_reload_has_reached_every_loop(start_daemon):
    daemon = start_daemon(loops=LOOPS, config="max_payload = 1MiB\n")
    clients = one_on_each_loop(daemon)
    for step in range(2, 20):
        daemon.config_path.write_text(f"max_payload = {step}MiB\n")
        clients[step % LOOPS].call(reload={}).ok()
        for client in clients:
            assert client.call(hello={}).ok().welcome.max_payload == step << 20


def test_a_stop_waits_for_the_streams_of_every_loop(start_daemon):
    daemon = start_daemon(loops=LOOPS)
    clients = one_on_each_loop(daemon)
    for client in clients:
        client.open_stream(1, KALDI).ok()
    daemon.process.send_signal(signal.SIGTERM)
    for client in clients:
        assert client.receive(0).going_away.drain_ms > 0
        assert client.push(1, noise_clip(400), close=True).ok().frame_count == 1
        client.until_closed()
    daemon.wait()


def test_a_stop_without_a_drain_still_tells_every_client(start_daemon):
    daemon = start_daemon(loops=LOOPS, drain_timeout="0s")
    clients = one_on_each_loop(daemon)
    daemon.process.send_signal(signal.SIGTERM)
    for client in clients:
        assert [answer.HasField("going_away") for answer in client.until_closed()] == [True]
    daemon.wait()


def test_the_oldest_stranger_of_any_loop_makes_room(start_daemon, home):
    key = write_key(home / "key")
    daemon = start_daemon(loops=3, tcp=True, key=key, max_connections=5, handshake_timeout="60s")
    watcher = daemon.connect()
    strangers = []
    for count in range(2, 12):
        strangers.append(daemon.connect(daemon.tcp_address))
        if count > 5:
            assert strangers.pop(0).until_closed() == []
        while f"accepted_total {count}\n".encode() not in watcher.call(status={}).payload:
            continue


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has its own heap")
def test_idle_loops_give_back_what_large_requests_took(start_daemon):
    daemon = start_daemon(loops=LOOPS)
    clients = one_on_each_loop(daemon)
    clients[0].compute(noise_clip(), features("kaldi", settings="hop=8000")).ok()
    most, end = daemon.resident_bytes() + (LOOPS << 20), time.monotonic() + TIMEOUT
    for client in clients:
        client.compute(noise_clip(1_500_000), features("kaldi", settings="hop=8000")).ok()
        client.close()
    while daemon.resident_bytes() > most:
        assert time.monotonic() < end
        time.sleep(0.1)
