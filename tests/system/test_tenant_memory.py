"""Tenants' shares of the memory_limit, and what counts against it beside admitted requests."""

import contextlib
import json
import re
import select
from pathlib import Path

import numpy as np
import pytest
from harness.checkpoints import assert_serves, checkpoint, pack
from harness.jobs import eventually
from harness.keys import write_key
from harness.limits import MIB
from harness.programs import SANITIZED
from harness.wire import compute_body, encode, features, frame, noise_clip, pb

KALDI = features("kaldi")
RESAMPLED = {"format": pb.FORMAT_F32, "rate": 8000}  # a stream of these holds over 100 KiB
NOTHING = noise_clip(0)
# A ping, and then a field that no version knows, of 60,000 bytes.
LONG_PING = frame(
    pb.Request(id=77, ping={}).SerializeToString() + b"\xfa\x3f\xe0\xd4\x03" + bytes(60_000)
)


@pytest.fixture
def keys(home):
    return [write_key(home / f"{index}.key") for index in range(2)]


def take_streams(client):
    """Opens them until one is refused, and returns how many it has."""
    client.open_stream(0, KALDI, audio=RESAMPLED)  # without a deadline, for its plan
    for stream in range(1, 2000):
        body = {"stream": stream, "features": KALDI, "audio": RESAMPLED}
        answer = client.call(open_stream=body, deadline_ms=1)
        if answer.status != pb.STATUS_OK:
            assert "memory" in answer.message
            return stream
    raise AssertionError("there is no limit")


def take_share(daemon, key=None):
    """Two connections, whose streams hold all that heavy ones of their tenant may."""
    clients = [daemon.connect(key=key) for _ in range(2)]
    for client in clients:
        take_streams(client)
    return clients


def peak_resident(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def metric(client, name, *labels):
    lines = client.call(status={}).ok().payload.decode().splitlines()
    found = [line for line in lines if line.startswith(name) and all(x in line for x in labels)]
    return sum(float(line.rsplit(" ", 1)[1]) for line in found)


def has_input(clients):
    poll = select.poll()
    for client in clients:
        poll.register(client.socket, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [client for client in clients if client.socket.fileno() in ready]


def test_one_tenant_leaves_memory_for_another_and_for_its_own_calls(start_daemon, keys):
    daemon = start_daemon(tcp=True, key=keys, memory_limit="16MiB")
    hog, _ = take_share(daemon, keys[0])
    admin = daemon.connect()
    assert admin.report().memory_used > 12 * MIB

    neighbour = daemon.connect(key=keys[1])
    assert len(neighbour.mel(noise_clip(300_000))) == 1873
    assert take_streams(neighbour) > 3
    # The first tenant is now past its share, but its calls and light connections go on.
    hog.push(0, noise_clip(160)).ok()
    assert len(daemon.connect(key=keys[0]).mel(noise_clip(4000))) == 23
    assert admin.report().memory_peak <= 16 * MIB


@pytest.mark.parametrize("has_streams", [False, True])
def test_the_plans_that_one_tenant_uses_leave_room_for_another(start_daemon, home, has_streams):
    hog, other = (write_key(home / f"{name}.key", name=name) for name in ("hog", "other"))
    daemon = start_daemon(tcp=True, key=[hog, other], memory_limit="16MiB", request_timeout="600s")
    if has_streams:
        take_share(daemon, hog)

    def spectrum(n_fft, hop):
        return features("", [pb.OUTPUT_SPECTRUM], settings=f"n-fft={n_fft} hop={hop}")

    def stall_a_clip(wanted):
        """The describe's answer tells whether the clip behind it has been given its plan."""
        client = daemon.connect(key=hog)
        clip = encode(bytes(4), id=2, compute=compute_body(noise_clip(1), wanted))
        client.write(encode(id=1, describe={"features": wanted, "rate": 16000}) + clip[:-1])
        return client.receive(1).status == pb.STATUS_OK

    for n_fft in (32768, 8192):
        assert not all(stall_a_clip(spectrum(n_fft, 1000 + index)) for index in range(40))
    daemon.connect(key=other).compute(noise_clip(16384), spectrum(16384, 500)).ok()
    daemon.log.wait("refused key:hog: this tenant's streams and requests use")


def test_a_tenant_is_held_to_its_limit(start_daemon, home):
    key = write_key(home / "acme.key", name="acme")
    daemon = start_daemon(tcp=True, key=[key], tenant_limit="key:acme memory=4MiB")
    admin, client = daemon.connect(), daemon.connect(key=key)
    client.compute(noise_clip(MIB), KALDI).expect(pb.STATUS_TOO_LARGE, "tenant_limit")
    daemon.log.wait("refused key:acme: the request needs")

    take_streams(client)
    assert 3.5 * MIB < metric(admin, "bfly_tenant_memory_bytes", "key:acme") <= 4 * MIB
    client.compute(noise_clip(100_000), KALDI).expect(pb.STATUS_OVERLOADED, "tenant_limit")
    assert metric(admin, "bfly_tenant_refusals_total", "key:acme", '"memory"') == 2
    client.close()
    eventually(lambda: metric(admin, "bfly_tenant_memory_bytes", "key:acme") == 0)


def test_an_admin_gets_through_and_streams_close_when_nothing_is_left(start_daemon):
    daemon = start_daemon(config="memory_limit = 16MiB")
    admin = daemon.connect()
    for seed in (1, 2):
        admin.import_model("m", checkpoint(seed)).ok()
    client, _ = take_share(daemon)

    daemon.config_path.write_text("memory_limit = 16MiB\ntenant_limit = * memory=1KiB")
    admin.call(reload={}).ok()
    admin.call(rollback_model={"model": "m"}).ok()
    daemon.config_path.write_text("memory_limit = 2MiB")
    admin.call(reload={}).ok()
    daemon.connect().call(hello={}).ok()
    for sent in [admin.send(status={}) for _ in range(5)]:
        assert admin.receive(sent).ok().report.memory_used > 12 * MIB
    for sent in [client.send_push([(each, NOTHING, {"abort": True})]) for each in range(20)]:
        client.receive_push(sent)[0].ok()

    daemon.config_path.write_text("memory_limit = 64MiB")
    admin.call(reload={}).ok()
    assert_serves(admin, "m", 1)


@pytest.mark.parametrize("encrypted", [False, True])
def test_partial_headers_count_and_keep_no_neighbour_out(start_daemon, keys, encrypted):
    daemon = start_daemon(tcp=True, key=keys, memory_limit="3MiB", request_timeout="600s")
    neighbour = daemon.connect(key=keys[1])
    expected = neighbour.mel(noise_clip()).tobytes()
    before = peak_resident(daemon)

    crowd = [daemon.connect(key=keys[0] if encrypted else None) for _ in range(120)]
    for client in crowd:
        data = client.channel.seal(LONG_PING) if encrypted else LONG_PING
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(data[:-1])
    eventually(lambda: neighbour.report().memory_used > MIB)
    eventually(lambda: len(has_input(crowd)) >= 120 - 3 * MIB // 60_000)
    assert neighbour.mel(noise_clip()).tobytes() == expected
    assert neighbour.report().memory_peak <= 3 * MIB
    assert SANITIZED or peak_resident(daemon) - before < 5 * MIB

    # Part of a record cannot be skipped, so only a plain connection outlives its refusal.
    if encrypted:
        has_input(crowd)[0].receive(0).expect(pb.STATUS_OVERLOADED, "memory")
    else:
        statuses = set()
        for client in crowd:
            client.write(LONG_PING[-1:])
            answer = client.receive(77)
            assert answer.status == pb.STATUS_OK or "memory" in answer.message
            statuses.add(answer.status)
            client.call(ping={}).ok()
        assert statuses == {pb.STATUS_OK, pb.STATUS_OVERLOADED}
    for client in crowd:
        client.close()
    eventually(lambda: neighbour.report().memory_used < MIB // 2)


def test_the_headers_of_requests_whose_payloads_do_not_come_count(start_daemon):
    daemon = start_daemon()
    admin = daemon.connect()
    admin.mel(noise_clip(400))
    before = admin.report().memory_used
    clip = noise_clip(1)
    for _ in range(20):
        daemon.connect().write(encode(clip.tobytes(), id=1, compute=compute_body(clip, KALDI))[:-1])
    eventually(lambda: admin.report().memory_used - before > 20 * 13_000)


def with_header(header):
    return len(header).to_bytes(8, "little") + header


@pytest.mark.parametrize("body", [{"upload_model": {}}, {"import_model": {"name": "m"}}])
def test_parsing_a_checkpoints_header_counts(start_daemon, body):
    daemon = start_daemon(memory_limit="16MiB")
    client = daemon.connect()
    in_header = with_header(b'{"a":[' + b"{}," * 200_000 + b"{}]}")
    in_record = pack({"freq_mask": np.ones(8, "f2")}, training=json.dumps([{}] * 150_000))
    for data in (in_header, in_record):
        client.call(data, **body).expect(pb.STATUS_TOO_LARGE, "memory_limit")
    assert SANITIZED or peak_resident(daemon) < 32 * MIB


@pytest.mark.parametrize("item", ["{}", "[[]]", '""', "0", '{"":{"":0}}'])
def test_parsing_takes_no_more_than_it_reserves(start_daemon, item):
    daemon = start_daemon()
    client = daemon.connect()
    client.call(checkpoint(1), upload_model={}).ok()
    before = peak_resident(daemon)
    header = '{"a":[' + ",".join([item] * (400_000 // (len(item) + 1))) + "]}"
    client.call(with_header(header.encode()), upload_model={}).expect(pb.STATUS_INVALID, "dtype")
    assert SANITIZED or peak_resident(daemon) - before < client.report().memory_peak


def test_an_ordinary_checkpoint_loads_under_the_least_limit(start_daemon):
    client = start_daemon(memory_limit=MIB).connect()
    data = checkpoint(1, 512, training=json.dumps({"losses": [0.123456] * 512}))
    client.import_model("m", data).ok()
    assert_serves(client, "@" + client.call(data, upload_model={}).ok().model.hash, 1, 512)


def test_an_upload_that_was_admitted_keeps_its_memory(start_daemon):
    daemon = start_daemon(config="memory_limit = 16MiB")
    admin, client = daemon.connect(), daemon.connect()
    before = admin.report().memory_used
    message = encode(checkpoint(1), id=1, upload_model={})
    client.write(message[:-1])
    eventually(lambda: admin.report().memory_used > before)
    take_share(daemon)
    daemon.config_path.write_text("memory_limit = 2MiB")
    admin.call(reload={}).ok()
    client.write(message[-1:])
    client.receive(1).ok()
