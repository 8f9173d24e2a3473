"""Fairness, deadlines, cancellation, memory and timeouts."""

import contextlib
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.jobs import eventually
from harness.wire import compute_body, encode, features, noise_clip, pb

MIB = 1 << 20

# Seconds of work for one worker, from a small request and with a small reply.
SLOW_CLIP = noise_clip(250_000)
SLOW = features("", [pb.OUTPUT_PSD], settings="n-fft=16384 hop=1")
SLOW_FRAMES = len(SLOW_CLIP) - 16383


def send(client, samples, wanted, **fields):
    return client.send(samples.tobytes(), compute=compute_body(samples, wanted), **fields)


def cancel(client, request_id):
    client.call(cancel={"target_id": request_id}).ok()


def wait_until_busy(daemon):
    daemon.wait_for_report(lambda report: report.devices[0].frames > 0)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(workers=1)


def test_a_short_request_overtakes_long_ones_which_can_be_cancelled(daemon):
    busy, other = daemon.connect(), daemon.connect()
    slow = [send(busy, SLOW_CLIP, SLOW) for _ in range(3)]
    wait_until_busy(daemon)
    assert len(busy.mel(noise_clip())) == len(other.mel(noise_clip())) == 98
    cancel(other, slow[0])  # ids belong to their connection
    busy.call(ping={}).ok()
    for request_id in slow:
        cancel(busy, request_id)
        busy.receive(request_id).expect(pb.STATUS_CANCELLED)
    assert other.report().devices[0].frames < SLOW_FRAMES


def test_a_busy_connection_does_not_hold_up_another(daemon):
    greedy, modest = daemon.connect(), daemon.connect()
    for _ in range(20):
        send(greedy, SLOW_CLIP, SLOW)
    greedy.call(ping={}).ok()
    modest.compute(SLOW_CLIP[:17000], SLOW).ok()
    eventually(lambda: modest.report().requests_in_flight <= 21)  # The ping may be counted yet.
    assert modest.report().requests_in_flight == 21


def test_a_deadline_ends_running_and_queued_work(daemon):
    client = daemon.connect()
    running = send(client, SLOW_CLIP, SLOW, deadline_ms=100)
    blocker = send(client, SLOW_CLIP, SLOW)
    queued = send(client, SLOW_CLIP, SLOW, deadline_ms=100)
    client.receive(running).expect(pb.STATUS_DEADLINE)
    client.receive(queued).expect(pb.STATUS_DEADLINE)
    cancel(client, blocker)
    client.receive(blocker).expect(pb.STATUS_CANCELLED)
    client.receive(send(client, noise_clip(), features("kaldi"), deadline_ms=60000)).ok()


def test_a_cancelled_or_late_chunk_consumes_nothing(start_daemon):
    # A worker waits for a full batch, so that small chunks stay queued.
    client = start_daemon(max_batch_delay_us=1_000_000, max_batch_frames=64).connect()
    client.open_stream(1, features("kaldi")).ok()
    first, second = (client.send_push([(1, noise_clip(500), {})]) for _ in range(2))
    client.write(b"".join(encode(id=99, cancel={"target_id": each}) for each in (second, first)))
    late = client.send_push([(1, noise_clip(500), {})], deadline_ms=1)
    statuses = [client.receive_push(each)[0].status for each in (first, second, late)]
    assert statuses == [pb.STATUS_CANCELLED, pb.STATUS_CANCELLED, pb.STATUS_DEADLINE]
    assert client.push(1, noise_clip(16000), first_sample=0).ok().frame_count == 98


def test_the_work_of_a_closed_connection_is_dropped(daemon):
    with daemon.connect() as client:
        client.open_stream(1, SLOW).ok()
        for _ in range(2):
            send(client, SLOW_CLIP, SLOW)
            client.send_push([(1, SLOW_CLIP, {})])
        wait_until_busy(daemon)
    report = daemon.wait_for_report(lambda report: report.requests_in_flight == 1)
    assert report.devices[0].frames < SLOW_FRAMES
    assert report.streams == 0 and report.memory_used < 2 * MIB


def flood(client, message, count):
    """Sends without ever reading, until the daemon stops reading too or ends the connection."""
    with contextlib.suppress(OSError):
        for _ in range(count):
            client.write(message)


def test_back_pressure_and_then_a_refusal(start_daemon):
    daemon = start_daemon(memory_limit="16MiB")
    client = daemon.connect()
    clip = noise_clip(400_000)  # 1.6 MB in and 0.8 MB out, so three fit in a connection's half
    ids = [send(client, clip, features("kaldi")) for _ in range(7)]
    answers = [client.receive(each) for each in ids]
    assert [each.status for each in answers[:3]] == [pb.STATUS_OK] * 3
    # The socket itself holds up to two replies.
    refused = [each for each in answers[3:6] if each.status != pb.STATUS_OK]
    refused[0].expect(pb.STATUS_OVERLOADED, "retry")

    # A client that reads as it sends is only slowed down.
    message = encode(clip.tobytes(), id=1, compute=compute_body(clip, features("kaldi")))
    sender = threading.Thread(target=flood, args=(client, message, 12))
    sender.start()
    assert all(client.receive().status == pb.STATUS_OK for _ in range(12))
    sender.join()

    too_large = client.compute(noise_clip(2_000_000), features("kaldi"))
    too_large.expect(pb.STATUS_TOO_LARGE, "memory_limit")
    assert client.report().memory_peak <= 9 * MIB


def test_overload_with_slow_and_deaf_clients(start_daemon):
    daemon = start_daemon(memory_limit="32MiB", write_timeout="2s", request_timeout="2s", workers=1)
    clip = noise_clip(400_000)
    message = encode(clip.tobytes(), id=1, compute=compute_body(clip, features("librosa")))
    light = daemon.connect()
    expected = light.mel(noise_clip()).tobytes()

    def heavy(client):
        sender = threading.Thread(target=flood, args=(client, message, 8))
        sender.start()
        statuses = [client.receive().status for _ in range(8)]
        sender.join()
        return statuses

    with ThreadPoolExecutor(12) as threads:
        for _ in range(3):
            threads.submit(flood, daemon.connect(), message, 12)
            threads.submit(flood, daemon.connect(), message[:-1], 1)
        daemon.wait_for_report(lambda report: report.memory_peak > 20 * MIB)
        loads = [threads.submit(heavy, daemon.connect()) for _ in range(4)]
        served = 0
        while served < 5 or not all(load.done() for load in loads):
            assert light.mel(noise_clip()).tobytes() == expected
            served += 1
    statuses = [status for load in loads for status in load.result()]
    assert len(statuses) == 32 and set(statuses) <= {pb.STATUS_OK, pb.STATUS_OVERLOADED}

    report = daemon.wait_for_report(lambda report: report.requests_in_flight == 1)
    assert report.memory_peak <= 32 * MIB and report.memory_used < MIB
    assert len(light.mel(clip, "librosa")) > 1000


def test_streams_count_against_memory(start_daemon):
    daemon = start_daemon(config="memory_limit = 16MiB")
    client = daemon.connect()
    resampled = {"format": pb.FORMAT_F32, "rate": 8000}
    for stream in range(100):
        answer = client.open_stream(stream, features("kaldi"), audio=resampled)
        if answer.status != pb.STATUS_OK:
            break
    answer.expect(pb.STATUS_OVERLOADED, "streams")
    assert stream > 10
    client.push(0, noise_clip(8000)).ok()
    assert len(daemon.connect().mel(noise_clip())) == 98

    # Even far over a lowered limit, streams can be closed.
    daemon.config_path.write_text("memory_limit = 2MiB")
    client.call(reload={}).ok()
    assert client.push(0, noise_clip(0), close=True).ok().frame_count > 0


def test_one_connections_plans_leave_room_for_others(start_daemon):
    daemon = start_daemon(memory_limit="64MiB")
    hog, other = daemon.connect(), daemon.connect()
    for stream in range(200):
        answer = hog.open_stream(stream, features("kaldi", settings=f"n-fft=32768 fmin={stream}"))
        if answer.status != pb.STATUS_OK:
            break
    answer.expect(pb.STATUS_OVERLOADED, "different settings")
    assert len(other.mel(noise_clip(), "whisper")) == 100
    assert other.report().plans > stream  # idle ones are still kept
    other.open_stream(1, features("kaldi")).ok()


def test_a_drain_delivers_a_reply_to_a_slow_tcp_client(start_daemon):
    daemon = start_daemon(tcp=True)
    client = daemon.connect(daemon.tcp_address)
    pending = send(client, noise_clip(320_000), features("kaldi"))
    daemon.wait_for_report(lambda report: report.devices[0].frames == 1998)
    daemon.process.terminate()
    daemon.log.wait("draining")
    with contextlib.suppress(OSError):
        for _ in range(20):  # as a keepalive would; to a closed socket, it draws a reset
            client.send(ping={})
            select.select([], [], [], 0.01)
    assert len(client.receive(pending).array()) == 1998
    client.close()
    daemon.wait()


def test_a_deaf_client_cannot_pile_up_pings(daemon):
    deaf = daemon.connect()
    deaf.socket.setblocking(False)
    pings = encode(id=1, ping={}) * 1000
    with pytest.raises(BlockingIOError):
        for _ in range(1000):
            select.select([], [deaf.socket], [], 0.2)
            deaf.socket.sendall(pings)
    assert daemon.connect().report().requests_in_flight < 100


def last_words(client):
    (answer,) = client.until_closed()
    assert (answer.id, answer.status) == (0, pb.STATUS_DEADLINE)
    return answer.message


def test_an_idle_connection_is_closed_unless_it_pings(start_daemon):
    daemon = start_daemon(idle_timeout="1s")
    on_hold = daemon.connect()
    assert on_hold.call(hello={}).welcome.idle_timeout_ms == 1000
    on_hold.open_stream(1, features("kaldi")).ok()
    idle = daemon.connect()
    while not select.select([idle.socket], [], [], 0.05)[0]:
        on_hold.call(ping={}).ok()
    assert "idle_timeout" in last_words(idle)
    assert on_hold.push(1, noise_clip(400)).ok().frame_count == 1


def test_stalled_and_trickling_uploads_are_closed(start_daemon):
    daemon = start_daemon(request_timeout="500ms", min_upload_rate="64KiB")
    clip = np.zeros(100_000, np.float32)
    message = encode(clip.tobytes(), id=1, compute=compute_body(clip, features("kaldi")))
    in_prefix, in_payload, trickling = (daemon.connect() for _ in range(3))
    in_prefix.write(message[:5])
    in_payload.write(message[:-1])
    trickling.write(message[:200])
    started = time.monotonic()
    while not select.select([trickling.socket], [], [], 0.02)[0]:
        with contextlib.suppress(BrokenPipeError):  # if it was closed just now
            trickling.write(bytes(1))
        assert time.monotonic() - started < 30
    assert "min_upload_rate" in last_words(trickling)
    assert "request_timeout" in last_words(in_prefix)
    assert "request_timeout" in last_words(in_payload)


def test_a_client_that_does_not_read_is_closed(start_daemon):
    daemon = start_daemon(write_timeout="200ms")
    send(
        daemon.connect(), noise_clip(200_000), features("", [pb.OUTPUT_SPECTRUM], settings="hop=32")
    )
    daemon.log.wait("write_timeout")
    daemon.wait_for_report(lambda report: report.connections == 1 and report.memory_used < MIB)


def test_max_connections(start_daemon):
    daemon = start_daemon(max_connections=2)
    kept = [daemon.connect() for _ in range(2)]
    (refusal,) = daemon.connect().until_closed()
    refusal.expect(pb.STATUS_OVERLOADED, "2 connections")
    kept[0].close()
    while kept[1].report().connections > 1:
        pass
    daemon.connect().call(ping={}).ok()
