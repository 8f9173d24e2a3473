"""Drafts, the queue and a job's process, over the wire."""

import json
import os
import signal
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from harness.checkpoints import checkpoint
from harness.files import same_bits
from harness.jobs import (
    BRIEF,
    ENDLESS,
    add_audio,
    details,
    draft,
    eventually,
    handset,
    job_files,
    process_fields,
    results,
    show,
    speech,
    submit,
    until_ended,
    until_stepping,
)
from harness.wire import noise_clip, pb

CALIBRATION = {"kind": "calibrate", "options": "preset=kaldi steps=20"}


def test_only_admins_start_feed_or_cancel_jobs(start_daemon):
    daemon = start_daemon(tcp=True)
    job = submit(daemon.connect(), ENDLESS)
    guest = daemon.connect(daemon.tcp_address)
    for request in ("draft_job", "add_job_audio", "submit_job", "cancel_job"):
        guest.call(**{request: {}}).expect(pb.STATUS_DENIED, "admin")
    assert until_stepping(guest, job).state == pb.JOB_STATE_RUNNING


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"kind": "dream"}, pb.STATUS_INVALID, "the kinds are"),
        ({"options": "steps=0"}, pb.STATUS_INVALID, "steps"),
        ({"options": "unpaired=on"}, pb.STATUS_INVALID, "not an option of fft"),
        ({"options": "n-fft=131072 batch=256"}, pb.STATUS_TOO_LARGE, "batch"),
        ({"options": "init=absent"}, pb.STATUS_NOT_FOUND, "absent"),
        ({"name": "../m"}, pb.STATUS_INVALID, "name"),
        ({"kind": "multi", "name": "n" * 61}, pb.STATUS_INVALID, "64"),
        ({"name": "taken", "options": "n-fft=128"}, pb.STATUS_CONFLICT, "size 64"),
        ({"name": "taken", "kind": "ifft"}, pb.STATUS_CONFLICT, "purpose"),
    ],
)
def test_a_bad_draft_is_refused_before_any_audio(daemon, client, fields, status, cause):
    client.import_model("taken", checkpoint(1, purpose="fft")).ok()
    draft(client, **({"options": ""} | fields)).expect(status, cause)
    client.call(submit_job={}).expect(pb.STATUS_CONFLICT, "draft")
    assert job_files(daemon) == []


def test_a_name_keeps_its_front_end(client):
    clean = speech()
    until_ended(client, submit(client, pair=[handset(clean), clean], **CALIBRATION))
    draft(client, **CALIBRATION).ok()
    other = "preset=kaldi fmax=7000"
    draft(client, other, kind="calibrate").expect(pb.STATUS_CONFLICT, "fmax")
    draft(client, other, kind="calibrate", force=True).ok()


def test_an_unknown_device_is_refused_at_submission(client):
    draft(client, BRIEF, device="abacus").ok()
    client.call(submit_job={}).expect(pb.STATUS_NOT_FOUND, "abacus")


def test_a_refused_piece_leaves_the_draft_as_it_was(start_daemon):
    client = start_daemon(max_job_data="1MiB").connect()
    clean = speech()
    add_audio(client, clean).expect(pb.STATUS_CONFLICT, "draft_job")
    whole = results(client, submit(client, pair=[handset(clean), clean], **CALIBRATION))

    draft(client, **CALIBRATION).ok()
    add_audio(client, clean, continues=True).expect(pb.STATUS_INVALID, "nothing to continue")
    for target, samples in enumerate([handset(clean), clean]):
        add_audio(client, samples[:1], target=target).ok()
        add_audio(client, np.zeros(3, "u1"), continues=True).expect(pb.STATUS_INVALID, "whole")
        add_audio(client, clean, audio={"format": pb.FORMAT_S16}).expect(pb.STATUS_INVALID, "rate")
        add_audio(client, np.zeros(1 << 19, "<i2")).expect(pb.STATUS_TOO_LARGE, "max_job_data")
        add_audio(client, np.zeros(3 << 20, "<i2")).expect(pb.STATUS_TOO_LARGE, "piece")
        for piece in np.array_split(samples[1:], 7):
            add_audio(client, piece, continues=True).ok()
    pieced = results(client, client.call(submit_job={}).ok().job.id)
    assert pieced[0]["hash"] == whole[0]["hash"]


def test_a_draft_dies_with_its_connection_and_names_stay_text(daemon, client, home):
    draft(client, **CALIBRATION).ok()
    add_audio(client, speech(), name=f"../../../..{home}/escaped").ok()
    (only,) = job_files(daemon)
    assert only.startswith("draft-")
    client.close()
    eventually(lambda: not job_files(daemon))
    assert not (home / "escaped").exists()


def test_drafts_are_bounded(daemon):
    clients = [daemon.connect() for _ in range(17)]
    for each in clients[:16]:
        draft(each, BRIEF).ok()
    draft(clients[16], BRIEF).expect(pb.STATUS_OVERLOADED, "retry")
    draft(clients[0], BRIEF).ok()


def test_jobs_take_turns_and_are_counted(start_daemon):
    daemon = start_daemon(metrics=True, config="max_jobs = 1\n")
    client = daemon.connect()
    first, second, third, fourth = (submit(client, ENDLESS, name=name) for name in "abcd")
    process = until_stepping(client, first).process_id
    assert show(client, second).state == pb.JOB_STATE_QUEUED
    assert (client.report().jobs_running, client.report().jobs_queued) == (1, 3)

    assert client.call(cancel_job={"id": second}).ok().job.state == pb.JOB_STATE_CANCELLED
    assert client.call(cancel_job={"id": first}).ok().job.state == pb.JOB_STATE_CANCELLED
    assert not Path(f"/proc/{process}").exists()
    until_stepping(client, third)
    assert show(client, fourth).state == pb.JOB_STATE_QUEUED
    daemon.config_path.write_text("max_jobs = 2\n")
    client.call(reload={}).ok()
    until_stepping(client, fourth)

    assert {int(name.split(".")[0]) for name in job_files(daemon)} == {third, fourth}
    assert client.list_models() == []
    with urllib.request.urlopen(daemon.metrics_url + "/metrics") as page:
        lines = set(page.read().decode().splitlines())
    assert {"bfly_jobs_running 2", "bfly_jobs_queued 0", "bfly_jobs_cancelled_total 2"} <= lines


def test_the_queue_is_bounded_and_listed_in_pages(client):
    jobs = [submit(client, ENDLESS)]
    os.kill(until_stepping(client, jobs[0]).process_id, signal.SIGSTOP)  # to spare the processor
    jobs += [submit(client, ENDLESS) for _ in range(63)]
    draft(client, BRIEF).expect(pb.STATUS_OVERLOADED, "cancel one")
    listed, more = [0], True
    while more:
        page = client.call(list_jobs={"after_id": listed[-1]}).ok().job_list
        listed, more = listed + [job.id for job in page.jobs], page.more
    assert listed[1:] == jobs
    client.call(cancel_job={"id": jobs[0]}).ok()


def test_asking_about_a_job_that_is_over_or_absent(client):
    job = submit(client, BRIEF)
    ended = until_ended(client, job)
    assert (ended.step, ended.total_steps, ended.device) == (100, 100, "cpu")
    client.call(cancel_job={"id": job}).expect(pb.STATUS_CONFLICT, "already finished")
    client.call(fetch_job_file={"id": job}).expect(pb.STATUS_NOT_FOUND, "no such file")
    for request in ("show_job", "watch_job", "cancel_job", "fetch_job_file"):
        for absent in (0, job + 1, 2**64 - 1):
            client.call(**{request: {"id": absent}}).expect(pb.STATUS_NOT_FOUND, "no job")


def test_a_watch_ends_in_time_or_with_its_client(daemon, client):
    submit(client, ENDLESS)
    queued = submit(client, ENDLESS)
    leaver = daemon.connect()
    leaver.send(watch_job={"id": queued})
    leaver.call(ping={}).ok()
    leaver.close()
    assert client.call(watch_job={"id": queued}).ok().job.state == pb.JOB_STATE_QUEUED


def test_the_loss_history_is_bounded_and_spans_the_job(client):
    job = submit(client, "n-fft=8 init=noisy:0.1 steps=3000 log-every=1")
    until_ended(client, job)
    steps, losses = np.transpose(details(client, job)["losses"])
    assert 256 <= len(steps) <= 512
    assert steps[0] <= 1 and steps[-1] > 2980
    assert len(set(np.diff(steps))) == 1
    assert losses[-1] < losses[0] / 100


def test_a_job_gives_way_to_serving(start_daemon):
    daemon = start_daemon(job_priority=None)
    client, clip = daemon.connect(), noise_clip()
    alone = client.mel(clip)
    process = until_stepping(client, submit(client, ENDLESS)).process_id
    assert all(same_bits(client.mel(clip), alone) for _ in range(50))

    assert int(process_fields(process)[4]) == daemon.process.pid
    assert os.getsid(process) == os.getsid(daemon.process.pid)
    assert os.getpriority(os.PRIO_PROCESS, process) == 19
    assert os.sched_getscheduler(process) == os.SCHED_IDLE
    assert subprocess.check_output(["ionice", "-p", str(process)], text=True) == "idle\n"
    assert Path(f"/proc/{process}/oom_score_adj").read_text() == "1000\n"


def assert_has_our_priority(process):
    assert os.getpriority(os.PRIO_PROCESS, process) == os.getpriority(os.PRIO_PROCESS, 0)
    assert os.sched_getscheduler(process) == os.sched_getscheduler(0)
    assert Path(f"/proc/{process}/oom_score_adj").read_text() == "1000\n"


def test_a_job_may_be_given_the_daemons_priority(start_daemon):
    client = start_daemon(job_priority="normal").connect()
    assert_has_our_priority(until_stepping(client, submit(client, ENDLESS)).process_id)


def test_a_private_daemons_job_has_the_priority_of_its_user(bfly):
    flags = ["--name", "m", "--init", "exact", "--steps", 10**8, "--json"]
    with bfly.start("train", "fft", *flags, stderr=subprocess.PIPE) as command:
        try:
            stepping = next(job for job in map(json.loads, command.stderr) if job["step"])
            assert_has_our_priority(stepping["process_id"])
        finally:
            command.send_signal(signal.SIGINT)
            command.stderr.read()


def test_a_job_inherits_no_descriptors(start_daemon, home):
    with (home / "secret").open("w") as secret:
        daemon = start_daemon(popen={"pass_fds": [secret.fileno()]})
    client = daemon.connect()
    process = until_stepping(client, submit(client, ENDLESS)).process_id
    opened = subprocess.run(
        ["ls", "-l", f"/proc/{process}/fd"], capture_output=True, text=True, check=False
    ).stdout
    assert opened.count("socket:") == 1
    assert not any(word in opened for word in ("secret", "lock", "catalog", "eventpoll"))
