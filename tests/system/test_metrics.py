"""The HTTP listener: /metrics, /healthz and /readyz."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness.jobs import eventually
from harness.keys import Key, write_key
from harness.programs import TIMEOUT
from harness.wire import features, noise_clip, pb


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(metrics=True)


def http_address(daemon):
    host, port = daemon.metrics_url.removeprefix("http://").split(":")
    return host, int(port)


def fetch(daemon, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection(*http_address(daemon), TIMEOUT)) as server:
        server.request(method, path)
        response = server.getresponse()
        return response.status, response.read().decode()


def parse(text):
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("bfly_"): float(value) for name, value in samples}


def scrape(daemon):
    status, text = fetch(daemon, "/metrics")
    assert status == 200
    return parse(text)


def mask_checkpoint(gain):
    safetensors = pytest.importorskip("safetensors.numpy")
    return safetensors.save({"freq_mask": np.full(1024, gain, np.float32)})


def test_counters_follow_the_work(daemon, client):
    clip = noise_clip()
    frames = sum(len(client.mel(clip)) for _ in range(3))
    client.compute(clip, features("kaldi", settings="hop=0")).expect(pb.STATUS_INVALID)
    client.open_stream(1, features("kaldi")).ok()

    eventually(lambda: scrape(daemon)["requests_in_flight"] == 0)  # A reply is sent before that.
    metrics = scrape(daemon)
    assert metrics['requests_total{kind="compute",status="ok"}'] == 3
    assert metrics['requests_total{kind="compute",status="invalid"}'] == 1
    assert metrics['frames_total{device="cpu"}'] == frames
    assert metrics['batch_frames_sum{device="cpu"}'] == frames
    assert metrics['batch_frames_count{device="cpu"}'] == metrics['batches_total{device="cpu"}']
    assert metrics["queue_seconds_count"] == metrics["compute_seconds_count"] == 3
    assert 0 < metrics["received_bytes_total"] - 4 * clip.nbytes < 1000
    assert 0 < metrics["sent_bytes_total"] - frames * 80 * 4 < 4000
    assert (metrics["connections"], metrics["streams"], metrics["ready"]) == (1, 1, 1)
    assert metrics["requests_in_flight"] == metrics["queued_frames"] == 0
    assert metrics['workers{device="cpu"}'] == 2
    assert 0 < metrics["memory_used_bytes"] <= metrics["memory_peak_bytes"]
    assert abs(metrics["start_time_seconds"] - time.time()) < 10 * TIMEOUT
    assert parse(client.call(status={}).payload.decode()).keys() >= metrics.keys()


def test_models_show_their_active_version(daemon, client):
    for gain in (0.5, 2):
        client.import_model("handset", mask_checkpoint(gain)).ok()
    before = scrape(daemon)
    client.call(rollback_model={"model": "handset"}).ok()
    after = scrape(daemon)
    assert [each['model_active_version{model="handset"}'] for each in (before, after)] == [2, 1]
    assert after["model_swaps_total"] == before["model_swaps_total"] + 1


def test_failures_are_counted(start_daemon, home):
    key = write_key(home / "serve.key")
    daemon = start_daemon(metrics=True, tcp=True, key=key)
    with pytest.raises(EOFError):
        daemon.connect(key=write_key(home / "wrong.key"))
    key.path.unlink()
    daemon.connect().call(reload={}).expect(pb.STATUS_INVALID, "serve.key")
    metrics = scrape(daemon)
    assert metrics["handshake_failures_total"] == metrics["reload_failures_total"] == 1
    assert metrics["reloads_total"] == 0


def test_refused_chunks_are_counted_by_status(daemon, client):
    client.open_stream(1, features("kaldi")).ok()
    client.push(1, noise_clip(160)).ok()
    client.push(1, noise_clip(160), first_sample=7)
    client.push(2, noise_clip(160))
    client.push(3, noise_clip(160))
    refused = {name: n for name, n in scrape(daemon).items() if n and "chunks_refused" in name}
    assert refused == {
        'chunks_refused_total{status="conflict"}': 1,
        'chunks_refused_total{status="not_found"}': 2,
    }


def test_memory_and_disk_agree_with_the_system(daemon):
    eventually(lambda: "state_free_bytes" in scrape(daemon))
    metrics, disk = scrape(daemon), shutil.disk_usage(daemon.state_dir)
    assert metrics["state_disk_bytes"] == disk.total
    assert metrics["state_free_bytes"] == pytest.approx(disk.free, abs=disk.total / 20)
    assert metrics["resident_memory_bytes"] == pytest.approx(daemon.resident_bytes(), rel=0.5)


def test_a_loop_that_was_held_up_shows_its_lag(daemon, client):
    client.call(ping={}).ok()
    daemon.freeze()
    time.sleep(0.2)  # the lag itself
    daemon.process.send_signal(signal.SIGCONT)

    def late_ticks():
        metrics = scrape(daemon)
        return metrics["loop_lag_seconds_count"] - metrics['loop_lag_seconds_bucket{le="0.131072"}']

    eventually(late_ticks)


def test_tenants_are_told_apart_under_the_smallest_memory_limit(start_daemon, home):
    """Only 32 keys can be configured at a time, so they come in three sets."""
    path = home / "all.keys"

    def configure(numbers):
        keys = [Key(path, os.urandom(32)) for _ in numbers]
        lines = (
            f"serve:{key.secret.hex()} name={n:040}\n" for n, key in zip(numbers, keys, strict=True)
        )
        path.touch(mode=0o600)
        path.write_text("".join(lines))
        return keys

    daemon = start_daemon(tcp=True, key=configure([0])[0], memory_limit="1MiB", max_streams=1)
    admin = daemon.connect()
    admin.open_stream(1, features("kaldi")).ok()
    for first in (0, 32, 64):
        keys = configure(range(first, first + 32))
        admin.call(reload={}).ok()
        for key in keys:
            daemon.connect(key=key).open_stream(1, features("kaldi")).expect(pb.STATUS_OVERLOADED)

    metrics = parse(admin.call(status={}).ok().payload.decode())
    refusals = [n for name, n in metrics.items() if 'limit="streams"' in name]
    assert refusals == [0] + [1] * 63 + [96 - 63]
    assert metrics['tenant_connections{tenant="other"}'] == 32
    assert sum(n for name, n in metrics.items() if name.startswith("tenant_streams")) == 1


def test_the_manual_names_every_metric(daemon, client):
    eventually(lambda: "state_free_bytes" in scrape(daemon))
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE bfly_(\w+)", fetch(daemon, "/metrics")[1])
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_finds_no_fault(daemon, client):
    client.mel(noise_clip())
    client.import_model("handset", mask_checkpoint(0.5)).ok()
    text = fetch(daemon, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_a_draining_daemon_is_healthy_but_not_ready(daemon, client):
    assert fetch(daemon, "/healthz") == fetch(daemon, "/readyz") == (200, "ok\n")
    client.open_stream(1, features("kaldi")).ok()
    daemon.process.terminate()
    assert client.receive(0).HasField("going_away")
    assert fetch(daemon, "/readyz")[0] == 503
    assert fetch(daemon, "/healthz")[0] == 200
    assert scrape(daemon)["ready"] == 0
    client.close()
    daemon.wait()


def test_other_requests_get_their_http_status(daemon):
    assert fetch(daemon, "/healthz?verbose=1", "HEAD") == (200, "")
    assert fetch(daemon, "/metrics", "POST")[0] == 405
    assert fetch(daemon, "/../etc/passwd") == (
        404,
        "the pages are /metrics, /healthz and /readyz\n",
    )


def test_stalled_http_clients_block_nobody_for_long(daemon, client):
    with contextlib.ExitStack() as sockets:
        for _ in range(40):  # more than the listener takes at once
            stalled = sockets.enter_context(socket.create_connection(http_address(daemon)))
            stalled.sendall(b"GET /met")
        client.call(ping={}).ok()
        assert fetch(daemon, "/healthz")[0] == 200
