"""Which interruptions count against a job, and jobs that make no progress."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time

import pytest
from harness.jobs import (
    BRIEF,
    ENDLESS,
    add_audio,
    details,
    draft,
    eventually,
    job_files,
    process_fields,
    show,
    speech,
    submit,
    until_ended,
    until_stepping,
)
from harness.programs import BFLYD
from harness.versions import version
from harness.wire import features, pb

IMPATIENT = {"job_stall_timeout": "300ms"}
PTRACE_SEIZE = 0x4206


def stop(process):
    os.kill(process, signal.SIGSTOP)
    eventually(lambda: process_fields(process)[3] == "T")


@contextlib.contextmanager
def unable_to_save(daemon, job):
    """Opening a FIFO blocks, as writing to a dead disk does."""
    path = daemon.state_dir / "jobs" / f"{job}.state.tmp"

    def made():
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path)
        return path.is_fifo()

    eventually(made)
    yield
    path.unlink(missing_ok=True)


def stall_count(client):
    text = client.call(status={}).ok().payload.decode()
    return int(re.search(r"^bfly\w*_job_stalls_total (\d+)", text, re.MULTILINE)[1])


def test_clean_stops_never_count(start_daemon, daemon, client):
    job = submit(client, ENDLESS)
    for resumes in range(5):
        if resumes % 2:  # the others come before its first step, or about then
            until_stepping(client, job, resumes)
        daemon.stop()
        daemon = start_daemon(state_dir=daemon.state_dir)
        client = daemon.connect()
    assert until_stepping(client, job, resumes=5).message == ""
    assert "crashes" not in details(client, job)


def test_upgrades_never_count(daemon, client):
    job = submit(client, ENDLESS)
    for _ in range(5):
        daemon.upgrade()
    client = daemon.connect()
    until_stepping(client, job, resumes=5)
    assert "crashes" not in details(client, job)


@pytest.mark.slow
def test_jobs_pass_to_and_from_the_released_daemon(start_daemon):
    released = version("released").bflyd
    daemon = start_daemon(program=released)
    job = submit(daemon.connect(), ENDLESS)
    until_stepping(daemon.connect(), job)
    daemon.kill()
    daemon = start_daemon(state_dir=daemon.state_dir)
    until_stepping(daemon.connect(), job, resumes=1)
    daemon.stop()
    for resumes, program in enumerate([released, released, BFLYD], 2):
        daemon = start_daemon(state_dir=daemon.state_dir, program=program)
        until_stepping(daemon.connect(), job, resumes)
        daemon.stop()


def test_crashes_are_remembered_across_clean_stops(start_daemon, daemon, client):
    job = submit(client, ENDLESS)
    os.kill(until_stepping(client, job).process_id, signal.SIGKILL)
    assert "resumed, since its process was ended" in until_stepping(client, job, 1).message
    for resumes, end in enumerate(["stop", "kill", "stop"], 2):
        getattr(daemon, end)()
        daemon = start_daemon(state_dir=daemon.state_dir)
        client = daemon.connect()
        until_stepping(client, job, resumes)
    assert details(client, job)["crashes"] == 2
    for resumes in (4, 5):
        os.kill(until_stepping(client, job, resumes).process_id, signal.SIGKILL)
    assert "resumed 3 times" in until_ended(client, job, pb.JOB_STATE_FAILED).message


@pytest.mark.slow
def test_a_job_that_cannot_save_in_time_has_not_crashed(start_daemon, daemon, client):
    job = submit(client, ENDLESS)
    until_stepping(client, job)
    with unable_to_save(daemon, job):
        start = time.monotonic()
        daemon.stop()
        assert time.monotonic() - start >= 5
    client = start_daemon(state_dir=daemon.state_dir).connect()
    until_stepping(client, job, resumes=1)
    assert "crashes" not in details(client, job)


def test_a_stopped_job_is_noticed_and_the_queue_moves_on(start_daemon):
    daemon = start_daemon(**IMPATIENT)
    client = daemon.connect()
    job, behind = submit(client, ENDLESS), submit(client, BRIEF, name="behind")
    seen = {0}
    while (now := client.call(watch_job={"id": job}).ok().job).state < pb.JOB_STATE_DONE:
        if now.process_id not in seen:
            seen.add(now.process_id)
            os.kill(now.process_id, signal.SIGSTOP)
    assert now.state == pb.JOB_STATE_FAILED
    assert "job_stall_timeout; its process was stopped" in now.message
    until_ended(client, behind)
    daemon.log.wait(f"warning.*job {job} has made no progress", 4)
    assert not any(process_fields(process) for process in seen)
    eventually(lambda: stall_count(client) >= 4)


def test_a_job_that_spins_in_a_call_to_its_gpu_is_noticed(start_daemon):
    daemon = start_daemon(env={"BFLY_FAULTS": "freeze:100"}, gpus="on", **IMPATIENT)
    client = daemon.connect()
    job = submit(client, ENDLESS, device="gpu")
    daemon.log.wait(f"job {job} was interrupted: it made no progress")
    assert details(client, job)["crashes"] >= 1


def test_a_silent_job_shows_why_and_can_be_cancelled(start_daemon, bfly):
    daemon = start_daemon(job_stall_timeout=0)
    client = daemon.connect()
    job = submit(client, ENDLESS)
    process = until_stepping(client, job).process_id
    stop(process)
    eventually(lambda: "is stopped" in show(client, job).message)
    assert (
        "running: no progress for" in bfly("job", "show", job, "--connect", daemon.address).stdout
    )
    assert client.call(cancel_job={"id": job}).ok().job.state == pb.JOB_STATE_CANCELLED
    assert not process_fields(process)


def test_a_stopped_job_saves_its_state_when_the_daemon_stops(daemon, client):
    job = submit(client, ENDLESS)
    stop(until_stepping(client, job).process_id)
    state = daemon.state_dir / "jobs" / f"{job}.state"
    state.unlink(missing_ok=True)
    daemon.stop()
    assert state.exists()


def test_a_long_step_is_no_stall(start_daemon):
    client = start_daemon(job_stall_timeout="100ms").connect()
    job = submit(client, f"{ENDLESS} n-fft=131072 batch=64", kind="encdec")

    def has_outlasted_it():
        now = show(client, job)
        assert now.resumes == 0
        silence = re.match(r"no progress for ([\d.]+) s", now.message)
        return silence and float(silence[1]) >= 0.15

    eventually(has_outlasted_it)
    client.call(cancel_job={"id": job}).ok()


def test_a_job_that_gets_no_cpu_is_waiting(start_daemon):
    daemon = start_daemon(env={"BFLY_FAULTS": "none"}, gpus="on", **IMPATIENT)
    client = daemon.connect()
    job = submit(client, ENDLESS, device="gpu")  # where even computing would count
    process = until_stepping(client, job).process_id
    core = {min(os.sched_getaffinity(0))}

    def has_outlasted_it():
        now = show(client, job)
        assert now.process_id == process
        silence = re.match(r"no progress for ([\d.]+) s: .* waiting for a spare CPU", now.message)
        return silence and float(silence[1]) >= 0.6

    with contextlib.ExitStack() as cleanup:
        for _ in range(3):
            hog = cleanup.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            cleanup.callback(hog.kill)
            os.sched_setaffinity(hog.pid, core)
        os.sched_setaffinity(process, core)
        os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))
        eventually(has_outlasted_it)
    client.call(cancel_job={"id": job}).ok()


def test_a_suspension_is_no_stall(start_daemon):
    daemon = start_daemon(job_stall_timeout="1s")
    client = daemon.connect()
    job = submit(client, ENDLESS)
    process = until_stepping(client, job).process_id
    daemon.freeze()
    stop(process)
    time.sleep(1.2)  # the suspension itself
    daemon.process.send_signal(signal.SIGCONT)
    show(client, job)
    os.kill(process, signal.SIGCONT)
    assert until_stepping(client, job).process_id == process


@pytest.mark.slow
def test_a_process_that_will_not_end_is_left_behind(daemon, client):
    job, behind = submit(client, ENDLESS), submit(client, BRIEF, name="behind")
    process = until_stepping(client, job).process_id
    # Its parent cannot reap it until its tracer has.
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, process, None, None) != 0:
        pytest.skip("needs ptrace")
    client.call(cancel_job={"id": job}).ok()
    daemon.log.wait(f"process {process} .* has not ended")
    until_ended(client, behind)
    os.waitpid(process, 0)
    eventually(lambda: not os.path.exists(f"/proc/{process}"))


def test_a_stop_drops_drafts_at_once(daemon, client):
    draft(client, "preset=kaldi", kind="calibrate").ok()
    client.open_stream(1, features("kaldi")).ok()  # it keeps the daemon draining
    assert job_files(daemon)
    daemon.process.terminate()
    eventually(lambda: not job_files(daemon))
    add_audio(client, speech(1)).expect(pb.STATUS_UNAVAILABLE, "stopping")
    client.close()
    daemon.wait()
