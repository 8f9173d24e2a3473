"""Framing, and what the daemon does with messages that are wrong."""

import re
import socket
import sys

import numpy as np
import pytest
from harness.programs import ROOT
from harness.secure import Channel
from harness.wire import PREFIX, compute_body, encode, features, frame, noise_clip, pb, prefix

CLIP = noise_clip()
KALDI = compute_body(CLIP, features("kaldi"))


@pytest.fixture(params=["unix", "tcp"])
def client(request, shared_daemon):
    address = shared_daemon.tcp_address if request.param == "tcp" else None
    with shared_daemon.connect(address) as connected:
        yield connected


def documented_bytes():
    """Each ```hex block of the manual: pairs of digits, then two spaces and a comment."""
    blocks = re.findall(r"```hex\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    return [bytes.fromhex(re.sub(r"  .*", "", block)) for block in blocks]


def test_the_documented_exchange_is_true(client):
    ping, pong, request, reply = documented_bytes()[:4]
    client.write(ping)
    assert client.read(len(pong)) == pong

    client.write(request)
    answer = client.receive().ok()
    _, _, header_size, payload_size = PREFIX.unpack_from(reply)
    expected = pb.Reply.FromString(reply[PREFIX.size : PREFIX.size + header_size])
    for result in (answer.result, expected.result):
        result.queue_us = result.compute_us = 0
    assert answer.reply == expected
    assert len(reply) - PREFIX.size - header_size == len(answer.payload) == payload_size
    np.testing.assert_array_equal(answer.array(), [np.frombuffer(reply[-payload_size:], "<c8")])
    samples = np.frombuffer(request[-16:], "<f4")
    np.testing.assert_array_equal(answer.array(), [np.fft.fft(samples)])


def test_the_documented_stream_is_true(client):
    opening, push, reply = documented_bytes()[4:7]
    client.write(opening)
    assert client.receive().ok().description.width == 3
    client.write(push)
    answer = client.receive().ok()
    answer.pushed.queue_us, answer.pushed.compute_us = 17, 51
    assert frame(answer.reply.SerializeToString(), bytes(answer.payload)) == reply
    frames = np.lib.stride_tricks.sliding_window_view(np.frombuffer(push[-10:], "<i2") / 32768, 4)
    assert answer.payload == (abs(np.fft.rfft(frames)) ** 2).astype("<f4").tobytes()


@pytest.mark.filterwarnings("ignore:One of ephemeral keypairs")
def test_the_documented_handshake_is_true(start_daemon, tmp_path):
    ping, pong, *_, records = documented_bytes()
    secret, ephemeral = bytes(range(32)), bytes(range(32, 64))
    channel = Channel(secret, ephemeral=ephemeral)
    assert channel.opening() == records[:50]
    channel.finish(records[52:100])
    assert channel.seal(ping) == records[100:138]
    assert channel.open(records[140:]) == pong
    assert records[50:52] + records[138:140] == bytes([0, 48, 0, len(pong) + 16])

    key = tmp_path / "key"
    key.touch(mode=0o600)
    key.write_text(f"serve:{secret.hex()}\n")
    daemon = start_daemon(tcp=True, key=key)
    client = daemon.connect(daemon.tcp_address)
    client.write(records[:50])
    client.channel = Channel(secret, ephemeral=ephemeral)
    client.channel.opening()
    client.channel.finish(client.read_record())
    client.call(ping={}).ok()


def test_the_documented_client_works(shared_daemon, monkeypatch):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    monkeypatch.setitem(sys.modules, "bfly_pb2", pb)
    names = {}
    exec(source[1], names)
    with shared_daemon.connect() as client:
        mel = names["log_mel"](client.socket, CLIP, 16000, "kaldi")
        np.testing.assert_array_equal(mel, client.mel(CLIP))


def test_welcome_states_the_limits(start_daemon):
    client = start_daemon(max_payload="3MiB", idle_timeout="90s").connect()
    welcome = client.call(hello={}).ok().welcome
    assert (welcome.max_payload, welcome.idle_timeout_ms) == (3 << 20, 90000)
    assert welcome.max_bytes_in_flight > 0
    assert welcome.max_requests_in_flight > 0


def test_a_message_may_arrive_a_byte_at_a_time(client):
    short = CLIP[:400]
    for byte in encode(short.tobytes(), id=2**64 - 1, compute=KALDI):
        client.write(bytes([byte]))
    np.testing.assert_array_equal(client.receive(2**64 - 1).array(), client.mel(short))


def test_pipelined_requests_each_get_their_own_answer(client):
    clips = {100 + i: noise_clip(400 + 997 * (i % 13), seed=i) for i in range(40)}
    client.write(b"".join(encode(clip.tobytes(), id=i, compute=KALDI) for i, clip in clips.items()))
    answers = [client.receive() for _ in clips]
    assert sorted(answer.id for answer in answers) == list(clips)
    for answer in answers:
        np.testing.assert_array_equal(answer.array(), client.mel(clips[answer.id]))


def test_more_requests_than_may_be_in_flight_are_all_answered(client):
    count = client.call(hello={}).welcome.max_requests_in_flight + 500
    client.write(b"".join(encode(id=i + 1, ping={}) for i in range(count)))
    assert sorted(client.receive().ok().id for _ in range(count)) == list(range(1, count + 1))


@pytest.mark.parametrize(
    ("start", "status", "cause"),
    [
        (b"GET /metrics HTTP/1.1\r\n\r\n", pb.STATUS_PROTOCOL, "magic"),
        (bytes(16), pb.STATUS_PROTOCOL, "magic"),
        (PREFIX.pack(b"BFLY", 2, 0, 0), pb.STATUS_UNSUPPORTED, "version 2"),
    ],
)
def test_a_bad_prefix_ends_the_connection_with_its_cause(client, start, status, cause):
    client.write(start)
    (last,) = client.until_closed()
    assert last.expect(status, cause).id == 0


@pytest.mark.parametrize(
    ("header", "status"),
    [
        pytest.param(b"\x08\x07\x2a\x7f\x0a", pb.STATUS_PROTOCOL, id="cut short"),
        pytest.param(b"\x08\x07" + b"\xff" * 20, pb.STATUS_PROTOCOL, id="endless varint"),
        pytest.param(b"\x08\x07\x28\x01", pb.STATUS_PROTOCOL, id="wrong wire type"),
        pytest.param(
            pb.Request(id=7, show_model={"model": "m" * 999}).SerializeToString(),
            pb.STATUS_PROTOCOL,
            id="long string",
        ),
        pytest.param(
            pb.Request(id=7, push={"chunks": [{}] * 129}).SerializeToString(),
            pb.STATUS_PROTOCOL,
            id="long list",
        ),
        pytest.param(b"\x08\x07\xfa\x3f\x00", pb.STATUS_UNSUPPORTED, id="unknown body"),
        pytest.param(b"\x08\x07", pb.STATUS_UNSUPPORTED, id="no body"),
    ],
)
def test_a_bad_header_fails_alone(client, header, status):
    client.write(frame(header, encode(id=9, ping={}) * 50))
    client.receive(7).expect(status)
    assert client.send(ping={}) == client.receive().ok().id


@pytest.mark.parametrize("header", [b"", b"\x22\x00", b"\xff\xff\xff"])
def test_a_request_without_an_id_ends_the_connection(client, header):
    client.write(frame(header))
    (last,) = client.until_closed()
    assert last.expect(pb.STATUS_PROTOCOL).id == 0


def test_unknown_fields_fill_the_largest_header_unnoticed(client):
    header = pb.Request(id=7, ping={}).SerializeToString() + b"\xfa\x3f\xf6\xff\x03"
    client.write(frame(header.ljust(65535, b"x")))
    client.receive(7).ok()


def test_a_payload_where_none_belongs_is_refused(client):
    client.call(b"surplus", ping={}).expect(pb.STATUS_INVALID, "payload")
    client.call(ping={}).ok()


def test_the_payload_limit_is_exact(start_daemon):
    client = start_daemon(max_payload=CLIP.nbytes).connect()
    client.compute(noise_clip(len(CLIP) + 1), features("kaldi")).expect(pb.STATUS_TOO_LARGE)
    assert client.mel(CLIP).shape == (98, 80)


@pytest.mark.parametrize("claimed", [2**28 + 1, 2**32, 2**63, 2**64 - 1])
def test_a_huge_claim_is_refused_before_its_payload(daemon, claimed):
    client = daemon.connect()
    header = pb.Request(id=7, compute=KALDI).SerializeToString()
    client.write(prefix(len(header), claimed) + header)
    client.receive().expect(pb.STATUS_TOO_LARGE)
    assert daemon.connect().report().memory_peak < 1 << 20


def test_a_payload_longer_than_announced_is_not_taken_for_a_message(client):
    header = pb.Request(id=7, compute=KALDI).SerializeToString()
    client.write(prefix(len(header), 1600) + header + CLIP[:500].tobytes())
    client.until_closed()[-1].expect(pb.STATUS_PROTOCOL, "magic")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"audio": {"format": pb.FORMAT_F32}}, "rate"),
        ({"audio": {"rate": 16000}}, "format"),
        ({"audio": {"format": 99, "rate": 16000}}, "format"),
        ({"audio": {"format": pb.FORMAT_F32, "rate": 2**32 - 1}}, "rate"),
        ({"audio": {"format": pb.FORMAT_F32, "rate": 16000, "channels": 2**32 - 1}}, "channel"),
        ({"audio": {"format": pb.FORMAT_F32, "rate": 16000, "channels": 3}}, "whole"),
        ({"audio": {"format": pb.FORMAT_F32, "rate": 16000, "channel": 2}}, "channel"),
        ({"features": features("kaldi", [])}, "output"),
        ({"features": features("kaldi", [3])}, "output"),
        ({"features": features("kaldi", [pb.OUTPUT_MEL, pb.OUTPUT_PSD])}, ""),
        ({"features": features("kadli")}, "kadli"),
        ({"features": features("kaldi", settings="hop=0")}, "hop"),
        ({"features": features("kaldi", model="../../etc/passwd")}, "name"),
        ({"features": features("kaldi", device="metal")}, "cpu"),
        ({"clip_count": 7}, "clip"),
        ({"clip_count": 2**32 - 1}, "clip"),
        ({"frame_length": 2**32 - 1}, ""),
    ],
)
def test_a_wrong_field_is_named(shared_daemon, change, cause):
    with shared_daemon.connect() as client:
        answer = client.call(CLIP.tobytes(), compute=KALDI | change)
        assert answer.status in (pb.STATUS_INVALID, pb.STATUS_NOT_FOUND, pb.STATUS_TOO_LARGE)
        assert answer.message
        assert cause in answer.message
        client.call(ping={}).ok()


def test_text_that_is_not_utf8_comes_back_readable(client):
    header = pb.Request(id=7, describe={"features": features("ab")}).SerializeToString()
    client.write(frame(header.replace(b"ab", b"\xff\n")))
    assert '"??"' in client.receive(7).message


def test_damaged_headers_never_harm_the_daemon(daemon):
    generator = np.random.default_rng(1)
    short = CLIP[:800]
    client = daemon.connect()
    expected = client.mel(short)
    header = np.frombuffer(pb.Request(compute=KALDI).SerializeToString(), np.uint8)
    for _ in range(500):
        damaged = header.copy()
        damaged[generator.integers(len(header), size=2)] = generator.integers(256, size=2)
        with daemon.connect() as other:
            other.write(frame(b"\x08\x07" + damaged.tobytes(), short.tobytes()))
            answer = other.receive()
            assert answer.status == pb.STATUS_OK or answer.message
    np.testing.assert_array_equal(client.mel(short), expected)


def test_the_end_of_input_ends_the_connection(client):
    client.open_stream(1, features("kaldi")).ok()
    client.socket.shutdown(socket.SHUT_WR)
    assert client.until_closed() == []


def test_clients_that_vanish_leave_nothing_behind(start_daemon):
    daemon = start_daemon(tcp=True)
    long_clip = noise_clip(500_000)
    with daemon.connect() as client:
        client.mel(long_clip)
    before = daemon.wait_for_report(lambda report: report.connections == 1).memory_used

    message = encode(long_clip.tobytes(), id=7, compute=KALDI)
    for address in (daemon.address, daemon.tcp_address):
        for cut in (0, 1, 16, 20, 1000, len(message) - 1, len(message)):
            with daemon.connect(address) as client:
                client.open_stream(1, features("kaldi")).ok()
                client.write(message[:cut])
    daemon.wait_for_report(
        lambda report: (report.connections, report.streams, report.memory_used) == (1, 0, before)
    )
