"""Samples and results in memory that client and daemon share."""

import contextlib
import fcntl
import mmap
import os
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from harness.jobs import eventually
from harness.programs import SANITIZED
from harness.wire import compute_body, encode, features, noise_clip, pb, sealed_memory, span

MIB = 1 << 20
NOTHING = np.zeros(0, np.float32)
CLIP = noise_clip(100_000)
# A sanitizer makes each frame 20 to 100 times as slow.
SLOW = features("", [pb.OUTPUT_PSD], settings=f"n-fft=4096 hop={64 if SANITIZED else 4}")


def mapped_regions(daemon):
    return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("memfd:test")


def open_memfds(daemon):
    links = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    return sum("memfd:test" in os.path.realpath(link) for link in links)


@pytest.fixture
def memory(client):
    shared = client.share(1, 4 * MIB)
    shared[: len(CLIP)] = CLIP
    return shared


@pytest.mark.parametrize(
    "wanted",
    [
        features("nemo"),
        features("librosa"),
        features("", [pb.OUTPUT_SPECTRUM, pb.OUTPUT_PSD, pb.OUTPUT_PEAKS]),
    ],
)
def test_the_bits_are_those_of_the_socket(client, memory, wanted):
    expected = client.compute(CLIP, wanted).ok().payload
    count = len(expected) // 4
    source = span(1, 0, len(CLIP))
    memory[len(CLIP) :] = np.nan

    answer = client.compute(NOTHING, wanted, input=source, output=span(1, 200_001, count)).ok()
    assert answer.result.shared and answer.payload == b""
    assert memory[200_001 : 200_001 + count].tobytes() == expected
    assert np.isnan(memory[[200_000, 200_001 + count]]).all()

    too_small = client.compute(NOTHING, wanted, input=source, output=span(1, 0, count - 1)).ok()
    assert not too_small.result.shared and too_small.payload == expected


def test_a_stream_through_shared_memory(client, memory):
    expected = client.mel(CLIP, "icefall")
    client.open_stream(1, features("icefall")).ok()
    first = client.push(1, NOTHING, input=span(1, 0, 50_000), output=span(1, 200_000, 50_000)).ok()
    last = client.push(1, NOTHING, input=span(1, 50_000, 50_000), output=span(1, 0, 1), close=True)
    assert first.shared and not last.ok().shared
    in_place = memory[200_000:][: first.frames_size // 4]
    assert in_place.tobytes() + last.frames.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"input": span(2, 0, 1)}, pb.STATUS_NOT_FOUND, "region 2"),
        ({"input": span(1, MIB - 1, 2)}, pb.STATUS_INVALID, "outside"),
        ({"input": {"region": 1, "offset": 2**64 - 4, "size": 8}}, pb.STATUS_INVALID, "outside"),
        ({"output": {"region": 1, "offset": 4, "size": 2**64 - 4}}, pb.STATUS_INVALID, "outside"),
        ({"output": {"region": 1, "offset": 2, "size": 4}}, pb.STATUS_INVALID, "multiple of 4"),
        ({"input": span(1, 0, 400)}, pb.STATUS_INVALID, "not both"),
    ],
)
def test_bad_spans_are_refused(client, memory, fields, status, cause):
    client.compute(CLIP[:400], features("kaldi"), **fields).expect(status, cause)
    client.open_stream(1, features("kaldi")).ok()
    chunk = client.push(1, CLIP[:400], **fields)
    assert chunk.status == status and cause in chunk.message


def test_a_region_belongs_to_its_connection(daemon, memory):
    answer = daemon.connect().compute(NOTHING, features("kaldi"), input=span(1, 0, 400))
    answer.expect(pb.STATUS_NOT_FOUND)


def test_only_sealed_memory_is_taken(daemon, client, memory, tmp_path):
    (tmp_path / "plain").write_bytes(bytes(4096))
    client.call(share={"region": 2}).expect(pb.STATUS_INVALID, "SCM_RIGHTS")
    for opened, cause in [
        (sealed_memory(4096, fcntl.F_SEAL_GROW), "F_SEAL_SHRINK"),
        (sealed_memory(0), "not empty"),
        (sealed_memory(4096, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE), "writing"),
        ((tmp_path / "plain").open("r+b"), "memfd"),
    ]:
        with opened:
            client.send_share(2, [opened.fileno()]).expect(pb.STATUS_INVALID, cause)
    with sealed_memory(4096) as good:
        client.send_share(1, [good.fileno()]).expect(pb.STATUS_CONFLICT)
    assert open_memfds(daemon) == 0


@pytest.mark.parametrize("at_once", [1, 2, 8])
def test_descriptors_do_not_pile_up(daemon, client, at_once):
    with sealed_memory(4096) as file:
        for _ in range(3 if at_once == 1 else 1):
            socket.send_fds(client.socket, [encode(id=1, ping={})], [file.fileno()] * at_once)
    client.until_closed()[-1].expect(pb.STATUS_PROTOCOL, "descriptors")
    client.close()
    daemon.wait_for_report(lambda report: report.connections == 1)
    assert open_memfds(daemon) == 0


def test_regions_count_against_the_limits(start_daemon):
    client = start_daemon(memory_limit="32MiB").connect()
    with sealed_memory(17 * MIB) as huge, sealed_memory(10 * MIB) as large:
        client.send_share(1, [huge.fileno()]).expect(pb.STATUS_TOO_LARGE, "memory_limit")
        client.send_share(1, [large.fileno()]).ok()
        assert client.report().memory_used > 10 * MIB
        client.send_share(2, [large.fileno()]).expect(pb.STATUS_OVERLOADED)
    client.call(unshare={"region": 1}).ok()
    client.call(unshare={"region": 1}).expect(pb.STATUS_NOT_FOUND)
    with sealed_memory(1) as tiny:
        for region in range(64):
            client.send_share(region, [tiny.fileno()]).ok()
        client.send_share(64, [tiny.fileno()]).expect(pb.STATUS_TOO_LARGE, "64")


def allocated(file):
    return os.fstat(file.fileno()).st_blocks * 512


def compute_into(client, region, size):
    """Has the daemon write to nearly all of a region's pages."""
    wanted = features("", [pb.OUTPUT_SPECTRUM], settings=f"n-fft=510 hop=1 pad-to={size // 1024}")
    answer = client.compute(CLIP[:1], wanted, output=span(region, 0, size // 4))
    assert answer.ok().result.shared


@pytest.mark.parametrize("way", ["unshare", "disconnect", "punch", "grow"])
def test_memfds_that_a_client_keeps_count_until_they_are_gone(start_daemon, way):
    daemon = start_daemon(tcp=True, memory_limit="16MiB")
    admin, client = daemon.connect(), daemon.connect()
    with contextlib.ExitStack() as stack:
        kept = []
        for _ in range(10):
            file = stack.enter_context(sealed_memory(4096 if way == "grow" else 3 * MIB))
            if way == "grow":  # beside a small region of the same file, which stays
                admin.send_share(len(kept), [file.fileno()])
                os.ftruncate(file.fileno(), 3 * MIB)
            if way == "punch":
                os.posix_fallocate(file.fileno(), 0, 3 * MIB)
            message = encode(id=99, deadline_ms=1, share={"region": 1})
            socket.send_fds(client.socket, [message], [file.fileno()])
            if (answer := client.receive(99)).status != pb.STATUS_OK:
                assert "memory" in answer.message
                break
            if way == "punch":
                with mmap.mmap(file.fileno(), 0) as mapped:
                    mapped.madvise(mmap.MADV_REMOVE)
            compute_into(client, 1, 3 * MIB)
            kept.append(file)
            if way == "disconnect":
                client.close()
                client = daemon.connect()
            else:
                client.call(unshare={"region": 1}).ok()
        assert 6 * MIB < sum(map(allocated, kept)) <= admin.report().memory_used <= 16 * MIB
        assert len(daemon.connect(daemon.tcp_address).mel(CLIP)) == 623

        # One that is shared again, as after a reconnection, needs no more room.
        eventually(lambda: client.send_share(1, [kept[0].fileno()]).status == pb.STATUS_OK)
        assert admin.report().memory_used < 3 * MIB * len(kept) + 2 * MIB
    admin.close()
    client.close()
    daemon.wait_for_report(lambda report: report.memory_used < MIB)


def test_a_result_can_be_read_after_its_connection_and_its_daemon_have_gone(daemon, client, memory):
    expected = client.mel(CLIP).tobytes()
    client.compute(CLIP, features("kaldi"), output=span(1, 200_000, 100_000)).ok()
    client.close()
    eventually(lambda: not mapped_regions(daemon))
    daemon.stop()
    assert memory[200_000:].tobytes().startswith(expected)


def test_a_region_outlives_its_release_and_its_owner(daemon, client, memory):
    expected = client.compute(CLIP, SLOW).ok().payload
    body = compute_body(NOTHING, SLOW, input=span(1, 0, len(CLIP)), output=span(1, 200_000, 2049))
    pending = client.send(compute=body)
    client.call(unshare={"region": 1}).ok()
    client.receive(pending).ok()
    assert memory[200_000:202_049].tobytes() == expected

    with daemon.connect() as dying:
        dying.share(1, 4 * MIB)
        for _ in range(4):
            dying.send(compute=body)
        dying.call(ping={}).ok()
        owner = subprocess.Popen(["sleep", "infinity"], pass_fds=[dying.socket.fileno()])
    owner.kill()  # By now, it alone holds the connection.
    owner.wait()
    # This test still holds the first region's memory.
    daemon.wait_for_report(lambda got: got.memory_used < 5 * MIB and not mapped_regions(daemon))
    assert client.compute(CLIP, SLOW).ok().payload == expected


@pytest.mark.parametrize(
    "wanted", [features("nemo"), features("whisper"), features("", [pb.OUTPUT_PEAKS])]
)
def test_scribbling_spoils_only_the_scribbler(start_daemon, wanted):
    daemon = start_daemon(max_batch_delay_us=200)
    vandal, other = daemon.connect(), daemon.connect()
    memory = vandal.share(1, MIB).view(np.uint32)
    expected = other.compute(CLIP[:3000], wanted).ok().payload
    done = threading.Event()

    def scribble():
        generator = np.random.default_rng(0)
        while not done.is_set():
            memory[4000:8000] = generator.integers(0, 2**32, 4000, np.uint32)
            memory[:4000] = generator.integers(0, generator.choice([2**30, 2**32]), 4000, np.uint32)

    thread = threading.Thread(target=scribble)
    thread.start()
    try:
        body = compute_body(NOTHING, wanted, input=span(1, 0, 4000), output=span(1, 4000, 4000))
        for _ in range(40):
            pending = vandal.send(compute=body)
            assert other.compute(CLIP[:3000], wanted).ok().payload == expected
            assert vandal.receive(pending).status in (pb.STATUS_OK, pb.STATUS_INVALID)
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_the_command_shares_memory_for_a_long_input(start_daemon, bfly, tmp_path, transport):
    daemon = start_daemon(tcp=True)
    samples = (noise_clip(3_000_000) * 30000).astype(np.int16)
    samples.tofile(tmp_path / "long.s16")
    address = daemon.tcp_address if transport == "tcp" else daemon.address
    raw = ["--raw", "s16", "--rate", 16000]
    bfly("mel", "long.s16", *raw, "--preset", "whisper", "--connect", address, "-o", "out.npy")

    client = daemon.connect()
    metrics = client.call(status={}).payload.decode()
    received = int(metrics.split("\nbfly_received_bytes_total ")[1].split()[0])
    assert (received < samples.nbytes / 2) == (transport == "unix")
    expected = client.mel(samples, "whisper", device="cpu")
    assert np.load(tmp_path / "out.npy").tobytes() == expected.tobytes()
