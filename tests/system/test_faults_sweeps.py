"""The Nth allocation, disk operation or descriptor fails, for each N in turn. A request then gives
its usual result or names the cause, the daemon stays up, and nothing is lost or left behind."""

import contextlib
import os
import re
import resource
import signal

import pytest
from harness import jobs, scenarios
from harness.faults import (
    ALLOCATION,
    DISK,
    EXTENTS,
    LASTING,
    ONCE,
    SQLITE_ALLOCATION,
    Faults,
    RefusalError,
    WaryClient,
)
from harness.files import same_bits
from harness.scenarios import Changes, assert_whole

pytestmark = pytest.mark.usefixtures("loops")

EFFECTS = pytest.mark.parametrize("effect", [ONCE, LASTING], ids=["once", "lasting"])
SCENARIOS = ["changes", "training", "calibration"]
SCENARIOS += [
    "clips",
    "streams",
    "shared_memory",
    "control",
    "uploads",
    "model_queries",
    "evaluation",
]


class Rig:
    """A daemon that has run one scenario without a fault."""

    def __init__(self, start_daemon, home, name):
        self.faults = Faults(home)
        self.daemon = start_daemon(env=self.faults.env, max_cached_plans=1, kept_versions=2)
        self.admin = self.daemon.connect()
        self.admin.import_model("stored", scenarios.STORED).ok()
        self.scenario = Changes() if name == "changes" else getattr(scenarios, name)
        self.expected = self.play()
        self.resting = self.rest()

    def play(self):
        with WaryClient(self.daemon.address) as client:
            return self.scenario(client)

    def rest(self):
        """Waits until nothing is under way, and gives what the daemon then holds."""
        self.daemon.wait_for_report(
            lambda report: (
                (report.connections, report.requests_in_flight, report.streams) == (2, 1, 0)
                and report.jobs_queued + report.jobs_running == 0
            )
        )
        jobs.eventually(lambda: not self.counts_a_memfd())
        self.admin.mel(scenarios.CLIP, "rlx")  # displaces the scenario's plans and models
        # Another loop may not have freed the last of those reports yet.
        jobs.eventually(lambda: self.admin.report().requests_in_flight == 1)
        return self.admin.report().memory_used

    def counts_a_memfd(self):
        """One counts, as 128 KiB or more, until the daemon has noticed that it is gone."""
        metrics = self.admin.call(status={}).ok().payload
        return int(re.search(rb"\nbfly_tenant_memory_bytes\S* (\d+)", metrics)[1]) >= 128 << 10

    def attempt(self, fault, cause, in_doubt=False):
        """Returns whether it was refused."""
        refusal = None
        try:
            with fault:
                outcome = self.play()
        except RefusalError as error:
            refusal = str(error)
        assert self.daemon.process.poll() is None
        assert re.search(cause, refusal) if refusal else outcome == self.expected, refusal
        self.rest()
        if isinstance(self.scenario, Changes):
            self.scenario.check(self.admin, in_doubt or "hung up" in str(refusal))
        return bool(refusal)

    def sweep(self, call, effect, most, cause, in_doubt=False):
        refusals = 0
        for number in self.faults.points(call, self.play, most):
            print("failing call", number)
            self.rest()
            refusals += self.attempt(self.faults.at(call, number, effect), cause, in_doubt)
        assert refusals > 0
        self.finish()

    def finish(self):
        assert self.play() == self.expected
        assert self.rest() == self.resting
        assert_whole(self.daemon)


@EXTENTS
@EFFECTS
@pytest.mark.parametrize("name", SCENARIOS)
def test_failed_allocations(start_daemon, home, name, effect, most):
    Rig(start_daemon, home, name).sweep(ALLOCATION, effect, min(most, 1000), "memory|hung up")


@EXTENTS
@EFFECTS
@pytest.mark.parametrize("name", ["changes", "training", "model_queries"])
def test_failed_allocations_in_the_catalog(start_daemon, home, name, effect, most):
    Rig(start_daemon, home, name).sweep(SQLITE_ALLOCATION, effect, min(most, 400), "memory")


@EXTENTS
@EFFECTS
@pytest.mark.parametrize("name", ["changes", "training"])
def test_failed_writes(start_daemon, home, name, effect, most):
    Rig(start_daemon, home, name).sweep(DISK, effect, most, "No space|is full", in_doubt=True)


def test_a_reply_that_is_lost_at_its_deadline_ends_only_its_connection(start_daemon, home):
    faults = Faults(home)
    daemon = start_daemon(env=faults.env)
    client, other = daemon.connect(), daemon.connect()
    running = jobs.submit(other, jobs.ENDLESS)
    queued = jobs.submit(other, jobs.BRIEF)
    os.kill(jobs.until_stepping(other, running).process_id, signal.SIGSTOP)
    pending = client.send(watch_job={"id": queued})
    client.call(ping={}).ok()
    with faults.at(ALLOCATION, 1, LASTING), contextlib.suppress(EOFError):
        client.receive(pending).ok()  # only if this test was held up for a second
    other.call(cancel_job={"id": running}).ok()
    jobs.until_ended(other, queued)


@contextlib.contextmanager
def free_descriptors(daemon, count):
    """The limit is on descriptors' numbers, so gaps among the open ones count as free."""
    used, process = daemon.descriptors(), daemon.process.pid
    limit = [number for number in range(len(used) + count + 1) if number not in used][count]
    usual = resource.prlimit(process, resource.RLIMIT_NOFILE)
    resource.prlimit(process, resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(process, resource.RLIMIT_NOFILE, usual)


@pytest.mark.parametrize("name", ["shared_memory", "model_queries", "changes", "training"])
def test_too_few_descriptors(start_daemon, home, name):
    rig = Rig(start_daemon, home, name)
    causes = "Too many open files|descriptor"
    refused = [rig.attempt(free_descriptors(rig.daemon, count), causes) for count in range(1, 8)]
    assert refused[0] and not refused[-1]
    rig.finish()


def test_a_connection_waits_for_a_descriptor_while_others_are_served(daemon, client):
    expected = client.mel(scenarios.CLIP)
    with free_descriptors(daemon, 0):
        waiting = daemon.connect()
        pending = waiting.send(ping={})
        daemon.log.wait("cannot accept a connection: too many open files")
        assert same_bits(client.mel(scenarios.CLIP), expected)
    waiting.receive(pending).ok()
