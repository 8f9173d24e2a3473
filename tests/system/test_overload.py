"""More live calls than the daemon has time for, and tenants' shares of that time."""

import json
import signal
import urllib.error
import urllib.request

import pytest
from harness.daemon import Daemon
from harness.jobs import eventually
from harness.keys import write_key
from harness.programs import TIMEOUT
from harness.wire import compute_body, encode, features, noise_clip, pb

CROWD = range(128)
# Its long window is not filled by a first chunk, so what it promises to cost is never spent.
COSTLY = features("kaldi", settings="n-fft=8192 win=8192 hop=4")
CHUNK = noise_clip(320)


def page(daemon, path):
    try:
        with urllib.request.urlopen(daemon.metrics_url + path, timeout=TIMEOUT) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def metric(daemon, name):
    lines = page(daemon, "/metrics")[1].splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"bfly_{name} "))


def open_all(client, streams, wanted):
    for stream in streams:
        client.open_stream(stream, wanted).ok()


def push_all(client, streams, samples=CHUNK, **fields):
    return client.receive_push(client.send_push((each, samples, fields) for each in streams))


def refused_of(chunks):
    assert {each.status for each in chunks} <= {pb.STATUS_OK, pb.STATUS_OVERLOADED}
    return [each.stream for each in chunks if each.status]


def test_a_crowd_that_was_opened_before_any_pushed_is_cut_down_to_size(start_daemon):
    daemon = start_daemon(metrics=True, max_load=None)
    client = daemon.connect()
    open_all(client, CROWD, COSTLY)
    assert page(daemon, "/readyz") == (200, "ok\n")

    chunks = push_all(client, CROWD)
    refused = refused_of(chunks)
    assert refused
    assert refused == list(CROWD[refused[0] :])
    assert refused[0] >= 30
    assert "max_load of 75%" in chunks[-1].message
    assert (chunks[-1].closed, chunks[-1].next_sample) == (False, 0)
    assert not refused_of(push_all(client, CROWD[: refused[0]]))
    daemon.log.wait(r"refused \S+: live streams take all the time")
    daemon.log.wait("overloaded: live streams have reached the max_load")
    assert metric(daemon, 'chunks_refused_total{status="overloaded"}') == len(refused)

    # The others have fallen silent, so there is room after all.
    assert eventually(lambda: client.push(refused[0], CHUNK).next_sample) == len(CHUNK)


def test_calls_that_fill_the_time_turn_new_ones_away_until_they_end(start_daemon):
    daemon = start_daemon(metrics=True, max_load=1)
    client = daemon.connect()
    open_all(client, CROWD, features("kaldi", settings="hop=16"))
    # No estimate is made from so long a chunk, which leaves it to what is measured.
    assert not refused_of(push_all(client, CROWD, noise_clip(16001)))

    def is_refused_everywhere():
        assert not refused_of(push_all(client, CROWD))
        answer = client.open_stream(1000, features("kaldi"))
        if answer.status == pb.STATUS_OK:
            client.push(1000, CHUNK[:0], abort=True).ok()
            return False
        answer.expect(pb.STATUS_OVERLOADED, "max_load of 1%")
        report = client.report()
        readiness = (page(daemon, "/readyz"), report.ready, report.not_ready)
        return readiness == ((503, "overloaded\n"), False, "overloaded")

    eventually(is_refused_everywhere)
    assert page(daemon, "/healthz")[0] == 200
    assert len(client.mel(noise_clip())) == 98
    client.close()
    eventually(lambda: page(daemon, "/readyz")[0] == 200)
    daemon.log.wait("no longer overloaded")
    daemon.connect().open_stream(1, features("kaldi")).ok()


def test_a_reload_turns_the_limit_off(start_daemon):
    daemon = start_daemon(config="max_load = 50")
    client = daemon.connect()
    open_all(client, CROWD, COSTLY)
    refused = refused_of(push_all(client, CROWD))
    assert len(refused) > len(CROWD) / 2
    daemon.config_path.write_text("max_load = 0")
    client.call(reload={}).ok()
    assert not refused_of(push_all(client, refused))
    assert client.report().ready


def test_a_stream_of_one_chunk_is_no_call(start_daemon):
    client = start_daemon(max_load=None).connect()
    open_all(client, CROWD, COSTLY)
    assert not refused_of(push_all(client, CROWD, close=True))


@pytest.mark.parametrize("chunk_size", [0, 16, 1600, 160_000], ids="chunks-of-{}".format)
def test_work_that_can_wait_is_no_load(start_daemon, chunk_size):
    """It keeps the only worker, or a loop, as busy as it can. A size of 0 stands for clips."""
    daemon = start_daemon(metrics=True, workers=1, max_load=None)
    client = daemon.connect()
    wanted, samples = features("kaldi", settings="hop=8 n-mels=4"), noise_clip(chunk_size or 32000)
    client.open_stream(0, wanted).ok()
    body = {"push": {"chunks": [{"stream": 0, "size": samples.nbytes}]}}
    if not chunk_size:
        body = {"compute": compute_body(samples, wanted)}
    count = min(200, 320_000 // len(samples))
    burst = encode(samples.tobytes(), id=1, **body) * count

    while metric(daemon, "loop_lag_seconds_count") < 12:  # ticks, which are twice the averaging
        client.write(burst)
        for _ in range(count):
            client.receive().ok()
    client.open_stream(1, wanted).ok()
    client.push(1, CHUNK).ok()
    assert not daemon.log.matches("overloaded")


@pytest.fixture
def neighbours(start_daemon, home, monkeypatch):
    """A daemon with one loop and one worker, and the key of a second tenant."""
    monkeypatch.setattr(Daemon, "loops", 1)
    key = write_key(home / "neighbour.key")
    return start_daemon(tcp=True, key=key, workers=1, max_load=None), key


def test_a_tenant_with_few_calls_may_add_one_while_its_neighbour_may_not(neighbours):
    daemon, key = neighbours
    modest = daemon.connect(key=key)

    def is_let_in_between_two_refusals():
        """On a slow machine the crowd's silence may be noticed before the second."""
        with daemon.connect() as greedy:
            open_all(greedy, CROWD, COSTLY)
            assert refused_of(push_all(greedy, CROWD))
            modest.open_stream(1, features("kaldi")).ok()
            modest.push(1, CHUNK).ok()
            second = greedy.open_stream(1000, COSTLY)
            modest.push(1, CHUNK, close=True).ok()
        daemon.wait_for_report(lambda report: report.streams == 0)
        return second.status == pb.STATUS_OVERLOADED

    eventually(is_let_in_between_two_refusals)


def test_many_connections_get_no_more_of_a_worker_than_one(neighbours):
    """Turns by connection would finish the longest clip last."""
    daemon, key = neighbours
    wanted = features("kaldi", settings="n-fft=4096 hop=1 n-mels=4")
    clients = [daemon.connect(key=key)] + [daemon.connect() for _ in range(16)]
    for client in clients:
        client.call(describe={"features": wanted}).ok()
    daemon.freeze()
    for client, length in zip(clients, [1000] + [700] * 16, strict=True):
        clip = noise_clip(length)
        client.send(clip.tobytes(), compute=compute_body(clip, wanted))
    daemon.process.send_signal(signal.SIGCONT)
    modest, *greedy = (client.receive().ok().result for client in clients)
    assert modest.queue_us + modest.compute_us < max(
        each.queue_us + each.compute_us for each in greedy
    )


def test_work_that_must_be_done_in_order_gives_way_to_another_tenant(neighbours):
    """The Welch clip takes several seconds, so it is still there to be cancelled."""
    daemon, key = neighbours
    greedy, modest = daemon.connect(), daemon.connect(key=key)
    clip = noise_clip(1_000_000)
    wanted = features("scipy", [pb.OUTPUT_PSD], settings="n-fft=4096 hop=1")
    request = greedy.send(clip.tobytes(), compute=compute_body(clip, wanted))
    daemon.wait_for_report(lambda report: report.devices[0].batches > 1)
    assert len(modest.mel(noise_clip())) == 98
    greedy.call(cancel={"target_id": request}).ok()
    greedy.receive(request).expect(pb.STATUS_CANCELLED)


def test_many_connections_get_no_more_of_a_loop_than_one(neighbours):
    daemon, key = neighbours
    greedy = [daemon.connect() for _ in range(50)]
    modest = [daemon.connect(key=key) for _ in range(2)]
    for client in greedy + modest:
        before = sum(client.report().requests)
    daemon.freeze()
    modest[0].send(status={})
    for client in greedy:
        client.write(encode(id=1, ping={}) * 30)
    modest[1].send(status={})
    daemon.process.send_signal(signal.SIGCONT)
    for client in modest:
        assert sum(client.receive().ok().report.requests) - before < 30 * len(greedy) / 2
    for client in greedy:
        for _ in range(30):
            client.receive().ok()


def test_bfly_load_hangs_up_the_calls_that_are_refused(start_daemon, bfly):
    daemon = start_daemon(max_load=50)
    words = ("load", "--streams", 128, "--per-push", 128, "--hop", 1, "--n-mels", 4, "--json")
    result = json.loads(bfly(*words, "--duration", 0.1, "--connect", daemon.address).stdout)
    assert result["refused"] == {"overloaded": result["streams_refused"]}
    assert result["sent"] == result["ok"] + result["streams_refused"] + result["unanswered"]
