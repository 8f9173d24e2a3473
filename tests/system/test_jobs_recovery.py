"""Jobs that are stopped, killed, crash or run out of something."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness.checkpoints import assert_serves, checkpoint
from harness.jobs import (
    BRIEF,
    ENDLESS,
    add_audio,
    details,
    draft,
    eventually,
    job_files,
    process_fields,
    results,
    show,
    steps_in_a_second,
    submit,
    until_ended,
    until_stepping,
)
from harness.wire import pb


def restart(start_daemon, daemon):
    again = start_daemon(state_dir=daemon.state_dir)
    return again, again.connect()


def test_a_job_resumes_to_the_same_bits(start_daemon, daemon, client):
    options = f"{ENDLESS} steps={3 * steps_in_a_second(client) // 2} log-every=10"
    job = submit(client, options)
    process = until_stepping(client, job).process_id
    eventually(lambda: f"{job}.state" in job_files(daemon))
    daemon.kill()
    eventually(lambda: not process_fields(process))

    daemon, client = restart(start_daemon, daemon)
    reached = until_stepping(client, job, resumes=1).step
    daemon.stop()
    daemon, client = restart(start_daemon, daemon)
    assert until_stepping(client, job, resumes=2).step >= reached

    (resumed,) = results(client, job)
    straight = submit(client, options, name="straight")
    assert resumed["hash"] == results(client, straight)[0]["hash"]
    assert details(client, job)["losses"] == details(client, straight)["losses"]
    assert details(client, job)["notes"] == []
    assert job_files(daemon) == []


def test_nothing_is_published_twice_even_if_the_state_is_lost(start_daemon, daemon, client):
    interval = steps_in_a_second(client) // 4
    job = submit(client, f"{ENDLESS} steps={5 * interval + 1} swap-every={interval}")
    daemon.log.wait("stored m@2")
    daemon.kill()
    (daemon.state_dir / "jobs" / f"{job}.state").write_bytes(b"{}\0 torn")

    daemon, client = restart(start_daemon, daemon)
    steps = [each["step"] for each in results(client, job)]
    assert steps == [interval * count for count in range(1, 6)] + [5 * interval + 1]
    assert len(client.list_models("m")) == 6
    assert "from its beginning" in details(client, job)["notes"][0]


def test_a_job_is_resumed_three_times_at_most(start_daemon, daemon, client):
    job, behind = submit(client, ENDLESS), submit(client, BRIEF, name="behind")
    for resumes in range(4):
        until_stepping(client, job, resumes)
        daemon.kill()
        daemon, client = restart(start_daemon, daemon)
    assert "resumed 3 times" in until_ended(client, job, pb.JOB_STATE_FAILED).message
    assert until_ended(client, behind).resumes == 0
    assert job_files(daemon) == []


def test_a_crashing_job_harms_nothing_else(start_daemon):
    daemon = start_daemon(popen={"preexec_fn": limit(resource.RLIMIT_CORE, 0)})
    client = daemon.connect()
    client.import_model("m", checkpoint(1, purpose="fft")).ok()
    job = submit(client, ENDLESS)
    for resumes, number in enumerate([signal.SIGKILL, signal.SIGTERM] + [signal.SIGSYS] * 3):
        process = until_stepping(client, job, resumes).process_id
        assert int(process_fields(process)[4]) == daemon.process.pid
        os.kill(process, number)
        assert_serves(client, "m", 1)
    assert f"signal {signal.SIGSYS:d}" in until_ended(client, job, pb.JOB_STATE_FAILED).message
    assert len(client.list_models()) == 1
    assert job_files(daemon) == []


def limit(which, size):
    return lambda: resource.setrlimit(which, (size, size))


def test_a_full_disk_fails_the_job_and_spares_the_live_model(start_daemon):
    daemon = start_daemon(popen={"preexec_fn": limit(resource.RLIMIT_FSIZE, 150_000)})
    client = daemon.connect()
    client.import_model("m", checkpoint(1)).ok()
    for steps in (1, 100_000):  # the result does not fit; nor does the state
        job = submit(client, f"n-fft=4096 init=exact steps={steps}", force=True)
        assert "File too large" in until_ended(client, job, pb.JOB_STATE_FAILED).message
    draft(client, "preset=kaldi", kind="calibrate", name="other").ok()
    add_audio(client, np.ones(100_000, "<i2")).expect(pb.STATUS_SYSTEM, "File too large")
    client.call(submit_job={}).expect(pb.STATUS_CONFLICT, "no draft")

    eventually(lambda: not job_files(daemon))
    assert len(client.list_models()) == 1
    assert_serves(client, "m", 1)
    until_ended(client, submit(client, BRIEF, name="small"))


def test_a_job_over_its_memory_fails(start_daemon):
    daemon = start_daemon(max_job_memory="96MiB")
    client = daemon.connect()
    job = submit(client, f"{ENDLESS} n-fft=131072 batch=128", kind="encdec")
    ended = until_ended(client, job, pb.JOB_STATE_FAILED)
    assert "max_job_memory of 96 MiB" in ended.message
    assert ended.resumes == 0


def test_what_a_killed_daemon_left_is_swept(start_daemon, daemon, client):
    draft(client, BRIEF).ok()
    daemon.kill()
    for name in ("7.input", "7.state.tmp", "7.0.output", "notes.txt"):
        (daemon.state_dir / "jobs" / name).touch()
    assert len(job_files(daemon)) == 5
    restart(start_daemon, daemon)
    assert job_files(daemon) == ["notes.txt"]


def test_a_private_daemon_runs_only_its_own_job(start_daemon, daemon, client, bfly):
    left = submit(client, ENDLESS, name="left")
    until_stepping(client, left)
    private = ["--state-dir", daemon.state_dir, "--json"]
    refused = bfly("train", "fft", "--name", "m", *private, status=1)
    assert "locked by another bflyd" in refused.stderr
    daemon.kill()

    own = json.loads(bfly("train", "fft", "--n-fft", 8, "--name", "m", *private).stdout)
    assert own["state"] == "done"
    first, _ = json.loads(bfly("job", "list", *private).stdout)
    assert (first["state"], first["resumes"]) == ("queued", 0)
    bfly("job", "cancel", left, *private)
    daemon, client = restart(start_daemon, daemon)
    assert show(client, left).state == pb.JOB_STATE_CANCELLED
    assert job_files(daemon) == []


@pytest.mark.parametrize(("victim", "state"), [("command", "cancelled"), ("daemon", "failed")])
def test_an_interrupted_private_daemon_leaves_no_job(start_daemon, bfly, home, victim, state):
    private = ["--state-dir", home / "own", "--json"]
    flags = ["--name", "m", "--init", "exact", "--steps", 10**8]
    with bfly.start("train", "fft", *flags, *private, stderr=subprocess.PIPE) as command:
        process = next(filter(None, (json.loads(line)["process_id"] for line in command.stderr)))
        daemon_id = int(process_fields(process)[4])
        assert int(process_fields(daemon_id)[4]) == command.pid
        if victim == "command":
            command.send_signal(signal.SIGINT)
        else:
            os.kill(daemon_id, signal.SIGKILL)
        command.stderr.read()
    eventually(lambda: not process_fields(process) and not process_fields(daemon_id))
    assert json.loads(bfly("job", "show", 1, *private).stdout)["state"] == state

    daemon = start_daemon(state_dir=home / "own")
    assert pb.JobState.Name(show(daemon.connect(), 1).state) == f"JOB_STATE_{state.upper()}"
    assert job_files(daemon) == []
