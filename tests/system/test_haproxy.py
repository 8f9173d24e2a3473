"""Two daemons behind a real HAProxy, with the example's configuration and Noise."""

import csv
import re
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest
from harness.corpus import assert_results, kill_during_a_stream, save_slow, start_and_freeze, thaw
from harness.files import same_bits, voice, wav
from harness.keys import write_key
from harness.programs import ROOT, TIMEOUT
from harness.wire import Client, features, noise_clip

pytestmark = pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")


class Fleet:
    def __init__(self, home, start_daemon):
        self.key = write_key(home / "key")
        self.daemons = {
            name: start_daemon(tcp=True, metrics=True, key=self.key, config="")
            for name in ("one", "two")
        }
        self.control = home / "control"
        with socket.create_server(("127.0.0.1", 0)) as front:
            self.address = f"tcp:127.0.0.1:{front.getsockname()[1]}"
            (home / "haproxy.cfg").write_text(self.configuration(front.fileno()))
            command = ["haproxy", "-db", "-f", home / "haproxy.cfg"]
            self.process = subprocess.Popen(command, pass_fds=[front.fileno()])

    def configuration(self, front):
        changes = {"127.0.0.1:7400": f"fd@{front}", "/run/haproxy/bfly.sock": str(self.control)}
        changes["maxconn 4000"] = "maxconn 200"  # within any limit on open files
        for number, daemon in enumerate(self.daemons.values(), 1):
            checked = daemon.metrics_url.rpartition(":")[2]
            real = f"{daemon.tcp_address.removeprefix('tcp:')} port {checked}"
            changes[f"127.0.0.1:740{number} port 940{number}"] = real
        text = (ROOT / "examples/haproxy/haproxy.cfg").read_text()
        for example, real in changes.items():
            assert text.count(example) == 1
            text = text.replace(example, real)
        return text

    def tell(self, command):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.control))
            control.sendall(command.encode() + b"\n")
            with control.makefile() as answer:
                return answer.read()

    def wait_for(self, name, **wanted):
        """Until the server's row of HAProxy's statistics has these values."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            rows = csv.DictReader(self.tell("show stat").splitlines())
            row = next(row for row in rows if row["svname"] == name)
            if wanted.items() <= row.items():
                return
            assert time.monotonic() < deadline, row
            time.sleep(0.02)

    def connect(self):
        return Client(self.address, self.key)

    def name_of(self, client):
        process = client.report().process_id
        return next(name for name, each in self.daemons.items() if each.process.pid == process)


def has_queued_frames(client):
    return int(re.search(rb"\nbfly_queued_frames (\d+)", client.call(status={}).payload)[1]) > 0


@pytest.fixture
def fleet(home, start_daemon):
    started = Fleet(home, start_daemon)
    try:
        with started.connect():  # HAProxy has started once it passes a handshake on
            pass
        for name in started.daemons:
            started.wait_for(name, status="UP", check_status="L7OK", scur="0")
        yield started
    finally:
        started.process.terminate()
        started.process.wait(TIMEOUT)


@pytest.mark.parametrize("how", ["SIGTERM", "by hand"])
def test_a_stream_outlasts_the_drain_of_its_daemon(fleet, how):
    samples = noise_clip()
    with fleet.connect() as caller, fleet.connect() as other:
        name = fleet.name_of(caller)
        assert fleet.name_of(other) != name
        caller.open_stream(1, features("kaldi")).ok()
        first = caller.push(1, samples[:7000]).ok()

        if how == "SIGTERM":
            fleet.daemons[name].process.terminate()
            assert caller.receive(0).HasField("going_away")
            fleet.wait_for(name, status="DOWN", check_code="503")
        else:
            fleet.tell(f"set server daemons/{name} state drain")
        with fleet.connect() as second, fleet.connect() as third:
            assert name not in (fleet.name_of(second), fleet.name_of(third))

        rest = caller.push(1, samples[7000:], close=True).ok()
        assert same_bits(np.concatenate([first.frames, rest.frames]), other.mel(samples))
    if how == "SIGTERM":
        fleet.daemons[name].wait()


def test_a_corpus_loses_no_file_when_a_daemon_is_killed(fleet, bfly, tmp_path):
    clips = save_slow(tmp_path)
    process = start_and_freeze(bfly, "--connect", fleet.address, "--key", fleet.key.path)
    kill_during_a_stream(fleet.daemons["one"], process)
    assert "starting that file again" in thaw(process)
    assert_results(tmp_path / "out", clips, fleet.daemons["two"].connect(), "whisper")


def test_clips_that_die_with_a_daemon_are_computed_by_the_other(fleet, bfly, tmp_path):
    (tmp_path / "in").mkdir()
    clips = {f"{seed}": voice(8000 + 100 * seed, seed) for seed in range(40)}
    for name, samples in clips.items():
        (tmp_path / "in" / f"{name}.wav").write_bytes(wav(samples))
    # It waits for a batch that never fills, so it is sure to die with work in hand.
    victim, survivor = fleet.daemons.values()
    victim.config_path.write_text("max_batch_frames = 100000\nmax_batch_delay_us = 60000000\n")
    admin = victim.connect()
    admin.call(reload={}).ok()

    words = ("mel", "in", "--preset", "kaldi", "-o", "out", "--jobs", 4)
    with bfly.start(*words, "--connect", fleet.address, "--key", fleet.key.path) as run:
        try:
            victim.wait_for_report(lambda _: has_queued_frames(admin))
            survivor.wait_for_report(lambda report: report.devices[0].frames > 0)
            assert run.poll() is None
        finally:
            victim.kill()
        assert run.wait(TIMEOUT) == 0

    reference = survivor.connect()
    assert len(list((tmp_path / "out").rglob("*.npy"))) == len(clips)
    for name, samples in clips.items():
        assert same_bits(np.load(tmp_path / "out" / f"{name}.npy"), reference.mel(samples))
