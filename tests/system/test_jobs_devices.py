"""Which device a job trains on, and what happens when a GPU fails.

Without a GPU, BFLY_FAULTS simulates one on the CPU.
"""

import pytest
from harness.jobs import (
    BRIEF,
    details,
    draft,
    handset,
    speech,
    submit,
    until_ended,
    until_stepping,
)
from harness.wire import pb

HEAVY = "n-fft=512 batch=256 init=noisy:0.1 steps=100000000"


@pytest.fixture
def connect(start_daemon):
    return lambda faults, gpus="on": start_daemon(env={"BFLY_FAULTS": faults}, gpus=gpus).connect()


@pytest.mark.parametrize("device", ["gpu", "cuda", "cuda:0"])
def test_a_gpu_is_used_when_it_is_asked_for(connect, device):
    client = connect("none")
    job = until_ended(client, submit(client, "n-fft=16", device=device))
    assert job.device.startswith("cuda:")
    assert details(client, job.id)["notes"] == []
    assert details(client, job.id)["results"][0]["error"] < 1e-6


@pytest.mark.parametrize(
    ("options", "device", "gpus", "expected"),
    [
        (HEAVY, "auto", "on", "cuda:"),
        (HEAVY, "auto", "off", "cpu"),
        (HEAVY, "cpu", "on", "cpu"),
        ("n-fft=64 init=noisy:0.1 steps=100000000", "auto", "on", "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_heavy_steps(connect, options, device, gpus, expected):
    client = connect("none", gpus)
    job = until_stepping(client, submit(client, options, device=device))
    assert job.device.startswith(expected)


@pytest.mark.parametrize(
    ("device", "gpus", "cause"),
    [("gpu", "off", "gpus option is off"), ("cuda:99", "on", "the last GPU is cuda:")],
)
def test_a_missing_gpu_is_refused_at_submission(connect, device, gpus, cause):
    client = connect("none", gpus)
    draft(client, BRIEF, device=device).ok()
    client.call(submit_job={}).expect(pb.STATUS_NOT_FOUND, cause)


def assert_moved(client, job_id):
    job = until_ended(client, job_id)
    assert (job.device, job.resumes) == ("cpu", 0)
    record = details(client, job_id)
    (note,) = (note for note in record["notes"] if "continuing on the CPU" in note)
    assert "injected fault" in note
    return record["results"][0]["error"]


@pytest.mark.parametrize("faults", ["compile", "memory:1", "lost:5000"])
def test_a_job_whose_gpu_fails_converges_on_the_cpu_and_says_so(connect, faults):
    client = connect(faults)
    assert assert_moved(client, submit(client, "n-fft=64", device="cuda")) < 1e-6


def test_a_failed_backward_pass_costs_a_calibration_nothing(connect):
    client = connect("lost:1000")
    pair = [handset(speech()), speech()]
    moved, stayed = (
        submit(client, "preset=kaldi steps=60", pair, kind="calibrate", name=device, device=device)
        for device in ("cuda", "cpu")
    )
    until_ended(client, stayed)
    expected = details(client, stayed)["results"][0]["error"]
    assert assert_moved(client, moved) == pytest.approx(expected, rel=0.01)
