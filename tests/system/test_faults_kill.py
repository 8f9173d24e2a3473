"""kill -9, at random moments and at each write: what was acknowledged stands, and the state opens
whole."""

import contextlib
import copy
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest
from harness import jobs, scenarios
from harness.checkpoints import assert_serves, checkpoint
from harness.faults import DISK, EXTENTS, KILL, LISTEN, STOP, Faults, RefusalError, WaryClient
from harness.scenarios import Changes, assert_whole
from harness.wire import Client, pb

pytestmark = pytest.mark.usefixtures("loops")

JOB = "n-fft=64 init=noisy:0.1 steps={steps} swap-every={interval}"


@dataclass
class Ledger:
    """What the name "mic" must be, by the rules of docs/models.md. A seed is a version's number."""

    pins: dict[int, bool] = field(default_factory=dict)  # of every version
    history: list[int] = field(default_factory=list)  # activations; the last is in force
    newest: int = 0

    def listing(self):
        return [(number, pin, number == self.history[-1]) for number, pin in self.pins.items()]

    def change(self, choices):
        """Makes some valid change, and gives the request for it."""
        others = [number for number in self.pins if number != self.history[-1]]
        kind = choices.choice(["import", "activate", "rollback", "pin", "delete"])
        if not others or (kind == "import" and len(others) < 6):
            self.newest += 1
            self.pins[self.newest] = False
            self.history.append(self.newest)
            return {"payload": checkpoint(self.newest), "import_model": {"name": "mic"}}
        number = choices.choice(others)
        if kind == "rollback" and self.history[-2:-1] not in ([], self.history[-1:]):
            self.history.pop()
            return {"rollback_model": {"model": "mic"}}
        if kind == "activate":
            self.history.append(number)
        elif kind == "pin" or self.pins[number]:
            kind = "unpin" if self.pins[number] else "pin"
            self.pins[number] ^= True
        else:
            kind = "delete"
            del self.pins[number]
            self.history = [each for each in self.history if each != number]
        return {f"{kind}_model": {"model": f"mic@{number}"}}


def change_until_killed(client, ledger, choices):
    """Gives the ledger as it was acknowledged, and as it would be with the change under way."""
    while True:
        attempted = copy.deepcopy(ledger)
        try:
            client.call(**attempted.change(choices)).ok()
        except (EOFError, ConnectionError):
            return ledger, attempted
        ledger = attempted


def settle(client, ledgers):
    listed = [(each.version, each.pinned, each.active) for each in client.list_models("mic")]
    ledger = next((each for each in ledgers if each.listing() == listed), None)
    assert ledger, (listed, ledgers)
    for number, _, active in listed:
        assert_serves(client, "mic" if active else f"mic@{number}", seed=number)
    return ledger


def take_results(client, job_id):
    """Waits for a job, deletes its versions, and gives their hashes."""
    name = jobs.until_ended(client, job_id).name
    hashes = [each.hash for each in client.list_models(name)]
    assert hashes == [each["hash"] for each in jobs.details(client, job_id)["results"]]
    client.call(delete_model={"model": name}).ok()
    return hashes


@pytest.mark.parametrize("rounds", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_kills_during_imports_swaps_and_training(start_daemon, home, rounds):
    choices, ledger = random.Random(rounds), Ledger()
    daemon = start_daemon(state_dir=home / "killed")
    client = daemon.connect()
    # The long version's jobs outlast their first save.
    steps = 2000 if rounds < 10 else jobs.steps_in_a_second(client) // 2
    options = JOB.format(steps=steps, interval=steps // 4)
    began = time.monotonic()
    undisturbed = take_results(client, jobs.submit(client, options, name="job-0"))
    duration = time.monotonic() - began

    unfinished, last_id = [], client.call(list_jobs={}).job_list.jobs[-1].id
    for number in range(1, rounds + 1):
        killer = threading.Timer(choices.uniform(0, min(duration, 1)), daemon.kill)
        with ThreadPoolExecutor(1) as thread:
            changing = thread.submit(
                change_until_killed, daemon.connect(), ledger, random.Random(number)
            )
            killer.start()
            with contextlib.suppress(EOFError, ConnectionError):
                unfinished = unfinished or [jobs.submit(client, options, name=f"job-{number}")]
        killer.join()
        daemon.stop()

        daemon = start_daemon(state_dir=home / "killed")
        client = daemon.connect()
        ledger = settle(client, changing.result())
        listed = client.call(list_jobs={"after_id": last_id}).ok().job_list.jobs
        assert [job.id for job in listed] == unfinished or (len(listed), unfinished) == (1, [])
        unfinished = [job.id for job in listed]
        if listed and (listed[0].resumes >= 2 or number == rounds or choices.random() < 0.4):
            last_id = unfinished.pop()
            assert take_results(client, last_id) == undisturbed
        if not unfinished:
            assert_whole(daemon)
            assert jobs.job_files(daemon) == []


def play(daemon, scenario):
    with WaryClient(daemon.address) as client:
        return scenario(client)


@EXTENTS
def test_kills_at_each_write_of_a_change(start_daemon, home, most):
    faults, changes = Faults(home), Changes()
    daemon = start_daemon(state_dir=home / "killed", env=faults.env)
    for number in faults.points(DISK, partial(play, daemon, changes), most):
        with faults.at(DISK, number, KILL), pytest.raises(RefusalError, match="hung up"):
            play(daemon, changes)
        daemon.wait(-signal.SIGKILL)
        daemon = start_daemon(state_dir=home / "killed", env=faults.env)
        assert_whole(daemon)
        changes.check(daemon.connect(), in_doubt=True)


@EXTENTS
def test_kills_at_each_write_of_a_job(start_daemon, home, most):
    """The victim is the daemon, the process that checks the job, or the one that trains."""
    faults = Faults(home)
    daemon = start_daemon(state_dir=home / "killed", env=faults.env)
    expected = play(daemon, scenarios.training)
    job_count = 2
    for number in faults.points(DISK, partial(play, daemon, scenarios.training), most):
        try:
            with faults.at(DISK, number, KILL):
                assert play(daemon, scenarios.training) == expected
        except RefusalError as error:
            if "signal 9" not in str(error):
                daemon.wait(-signal.SIGKILL)
                daemon = start_daemon(state_dir=home / "killed", env=faults.env)
        with Client(daemon.address) as client:
            for job in client.call(list_jobs={"after_id": job_count}).ok().job_list.jobs:
                assert scenarios.outcome_of(client, job.id) == expected
                job_count += 1
            newest = client.list_models("trained")[-1]
            assert (newest.version, newest.active) == (job_count, True)
        assert_whole(daemon)
        assert len(jobs.job_files(daemon)) == job_count  # each one's kept checkpoint


@pytest.mark.parametrize("contested", ["listen", "state_dir"])
def test_of_daemons_that_start_at_once_one_serves(start_daemon, home, contested):
    """On what a killed daemon left."""
    place = {"listen": f"unix:{home}/one.sock", "state_dir": home / "one"}[contested]
    start_daemon(**{contested: place}).kill()
    rivals = [start_daemon(**{contested: place}, ready=False) for _ in range(4)]
    outcomes = [each.log.wait("is ready|error: ")[0] for each in rivals]
    assert outcomes.count("is ready") == 1
    for each, outcome in zip(rivals, outcomes, strict=True):
        if outcome != "is ready":
            each.wait(status=1)
    winner = rivals[outcomes.index("is ready")]
    client = winner.connect(place if contested == "listen" else None)
    assert client.report().process_id == winner.process.pid
    client.import_model("mic", checkpoint(1)).expect(pb.STATUS_OK)


def test_a_socket_that_is_about_to_listen_is_not_taken_for_stale(start_daemon, home):
    faults, address = Faults(home), f"unix:{home}/one.sock"
    with faults.at(LISTEN, 1, STOP):
        first = start_daemon(listen=address, env=faults.env, ready=False)
        jobs.eventually(lambda: jobs.process_fields(first.process.pid)[3] == "T")
    second = start_daemon(listen=address, ready=False)
    try:
        jobs.eventually(lambda: second.log.lines or home.name in second.descriptors().values())
    finally:
        first.process.send_signal(signal.SIGCONT)
    second.log.wait("is ready|already listening")
    first.wait_until_ready()
    assert first.connect(address).report().process_id == first.process.pid
    second.wait(status=1)


def stopped_child(daemon):
    children = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    processes = [int(word) for path in children for word in path.read_text().split()]
    return next((each for each in processes if jobs.process_fields(each)[3:4] == ["T"]), None)


@pytest.mark.parametrize("how", ["cancels", "leaves"])
def test_a_submission_that_is_given_up_takes_its_process_along(start_daemon, home, how):
    faults = Faults(home)
    daemon = start_daemon(env=faults.env)
    client = daemon.connect()
    jobs.draft(client, jobs.BRIEF).ok()
    with faults.at(DISK, 1, STOP):
        pending = client.send(submit_job={})
        process = jobs.eventually(lambda: stopped_child(daemon))
    if how == "cancels":
        client.call(cancel={"target_id": pending}).ok()
        client.receive(pending).expect(pb.STATUS_CANCELLED)
    client.close()
    jobs.eventually(lambda: not jobs.process_fields(process) and not jobs.job_files(daemon))
    assert not daemon.connect().call(list_jobs={}).ok().job_list.jobs


@pytest.mark.slow
def test_a_job_that_hangs_does_not_hold_up_a_stop(start_daemon, daemon, client):
    job = jobs.submit(client, jobs.ENDLESS)
    process = jobs.until_stepping(client, job).process_id
    os.kill(process, signal.SIGSTOP)
    daemon.stop()
    assert not jobs.process_fields(process)
    jobs.until_stepping(start_daemon(state_dir=daemon.state_dir).connect(), job, resumes=1)
