"""Requests that wait for a model to load. Those that wait for a plan are in test_compiling.py."""

import contextlib
import os

import pytest
from harness.checkpoints import assert_serves, checkpoint
from harness.wire import compute_body, features, noise_clip, pb

CLIP = noise_clip(1000)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(config="", env={"UV_THREADPOOL_SIZE": "1"})


@contextlib.contextmanager
def nothing_loads(daemon):
    """Keeps the one thread that loads models busy, reading a pipe as the configuration."""
    daemon.config_path.unlink()
    os.mkfifo(daemon.config_path)
    with daemon.connect() as admin:
        reload = admin.send(reload={})
        with daemon.config_path.open("w"):
            yield
        admin.receive(reload).ok()


def send(client, wanted, **fields):
    return client.send(CLIP.tobytes(), compute=compute_body(CLIP, wanted), **fields)


@pytest.mark.parametrize("model", ["m@1", "absent"])
def test_a_deadline_ends_the_wait_and_the_connection_carries_on(daemon, client, model):
    for seed in (1, 2):
        client.import_model("m", checkpoint(seed)).ok()
    warm = client.mel(CLIP)
    wanted = features("", [pb.OUTPUT_SPECTRUM], model=model)
    with nothing_loads(daemon):
        client.receive(send(client, wanted, deadline_ms=1)).expect(pb.STATUS_DEADLINE, "ready")
        client.call(describe={"features": wanted, "rate": 8000}, deadline_ms=1).expect(
            pb.STATUS_DEADLINE
        )
        assert client.mel(CLIP).tobytes() == warm.tobytes()
        with daemon.connect() as leaving:
            leaving.receive(send(leaving, wanted, deadline_ms=1)).expect(pb.STATUS_DEADLINE)
    assert_serves(client, "m@1", seed=1)
    daemon.wait_for_report(lambda report: report.requests_in_flight == 1)
