"""An upgrade hands the listeners, the state and the jobs to a new process, with no outage."""

import concurrent.futures
import contextlib
import os
import shutil
import signal
import socket
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from harness.checkpoints import assert_serves, checkpoint
from harness.jobs import ENDLESS, eventually, process_fields, show, submit, until_stepping
from harness.keys import write_key
from harness.programs import BFLYD, TIMEOUT
from harness.wire import Client, features, noise_clip, pb

CLIP = noise_clip()


def has_ended(pid):
    """Its other threads may outlive the first, and keep its descriptors open."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return not process_fields(pid) and len(os.listdir(f"/proc/{pid}/task")) <= 1
    return True


def fetch(daemon, page):
    with urllib.request.urlopen(daemon.metrics_url + page, timeout=TIMEOUT) as response:
        return response.read().decode()


class Call:
    """A stream that is half-way through the clip."""

    def __init__(self, client):
        self.client, self.expected = client, client.mel(CLIP)
        client.open_stream(1, features("kaldi")).ok()
        self.before = client.push(1, CLIP[:5000]).ok().frames

    def finish(self):
        after = self.client.push(1, CLIP[5000:], close=True).ok().frames
        np.testing.assert_array_equal(np.concatenate([self.before, after]), self.expected)


@pytest.fixture
def installed(home):
    """A bflyd that the test may replace."""
    (home / "bflyd").symlink_to(BFLYD)
    return home / "bflyd"


def install_script(path, text):
    path.unlink()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def start_managed(start_daemon, listener, **options):
    """Passes a socket that the test keeps open, as systemd does."""
    script = 'export LISTEN_FDS=1 LISTEN_PID=$$ WATCHDOG_PID=$$; exec "$@" 3<&1 >/dev/null'
    wrapper = ["sh", "-c", script, "sh"]
    return start_daemon(wrapper=wrapper, popen={"stdout": listener}, **options)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as made:
        yield made


def address_of(listener):
    return f"tcp:127.0.0.1:{listener.getsockname()[1]}"


def test_a_signal_hands_over_and_a_stream_ends_where_it_began(start_daemon, loops):
    daemon = start_daemon(tcp=True, metrics=True, drain_timeout="0s")
    call, idle = Call(daemon.connect()), daemon.connect(daemon.tcp_address)
    idle.import_model("m", checkpoint(1)).expect(pb.STATUS_DENIED)
    call.client.import_model("m", checkpoint(1)).ok()

    daemon.process.send_signal(signal.SIGUSR2)
    assert call.client.receive(0).going_away.handed_over
    daemon.notifications.wait("^READY=1$", count=2)
    assert daemon.main_pid != daemon.process.pid
    for address in (daemon.address, daemon.tcp_address):
        client = daemon.connect(address)
        report = client.report()
        assert (report.process_id, report.predecessors, report.ready) == (daemon.main_pid, 1, True)
        assert_serves(client, "m", 1)
    assert fetch(daemon, "/readyz") == "ok\n"
    daemon.connect().import_model("m", checkpoint(2)).ok()

    assert [each.going_away.handed_over for each in idle.until_closed()] == [True]
    call.finish()
    call.client.close()
    assert daemon.process.wait(TIMEOUT) == 0
    daemon.wait_for_report(lambda report: report.predecessors == 0)
    assert "STOPPING=1" not in daemon.notifications.lines
    daemon.stop()
    assert not daemon.socket_path.exists()


def test_it_runs_the_file_that_is_installed_now(start_daemon, installed, home):
    daemon = start_daemon(program=installed)
    newer = Path(shutil.copy(BFLYD, home / "newer"))
    newer.replace(installed)
    pid = daemon.upgrade()
    assert Path(f"/proc/{pid}/exe").samefile(installed)
    assert int(process_fields(pid)[4]) != daemon.process.pid, "an orphan"


def test_the_old_process_serves_whatever_its_clients_still_send(daemon, client):
    call = Call(client)
    daemon.upgrade()
    np.testing.assert_array_equal(client.mel(CLIP), call.expected)
    client.open_stream(2, features("whisper"), clip_mode=pb.CLIP_MODE_RUNNING).ok()
    client.import_model("m", checkpoint(1)).expect(pb.STATUS_UNAVAILABLE, "connect again")
    client.call(upgrade={}).expect(pb.STATUS_UNAVAILABLE)
    assert client.list_models() == []
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.log.wait("cannot upgrade: this daemon has a successor already")
    call.finish()


def test_a_client_that_ignores_the_notice_does_not_keep_the_old_process(start_daemon):
    daemon = start_daemon(drain_timeout="0s")
    client = daemon.connect()
    client.mel(CLIP)
    daemon.upgrade()
    with pytest.raises((EOFError, ConnectionError)):
        eventually(lambda: client.call(ping={}).status != pb.STATUS_OK)
    assert daemon.process.wait(TIMEOUT) == 0


def test_earlier_processes_follow_swaps_keys_and_disconnections(start_daemon, home):
    keys = [write_key(home / f"{name}.key", name=name) for name in ("acme", "bolt")]
    lines = [f"key = {key.path}\n" for key in keys]
    daemon = start_daemon(tcp=True, config="".join(lines))
    first = daemon.connect()
    first.import_model("m", checkpoint(1, 512)).ok()
    first.open_stream(1, features("kaldi", model="m")).ok()
    calls = []
    for key in keys:
        calls.append(Call(daemon.connect(key=key)))
        daemon.upgrade()
    admin = daemon.connect()
    assert admin.report().predecessors == 2

    admin.import_model("m", checkpoint(2, 512)).ok()
    eventually(lambda: first.push(1, CLIP[:160]).ok().origin.model_version == 2)
    admin.call(delete_model={"model": "m"}).ok()
    eventually(lambda: first.compute(CLIP, features("kaldi", model="m")).status != pb.STATUS_OK)
    first.push(1, CLIP[:160]).ok()

    daemon.config_path.write_text(lines[1])
    admin.call(reload={}).ok()
    calls[0].client.until_closed()
    calls[1].client.call(ping={}).ok()
    admin.call(disconnect_clients={"tenant": "key:bolt"}).ok()
    calls[1].client.until_closed()
    daemon.wait_for_report(lambda report: report.predecessors == 1)


def test_a_stop_drains_the_earlier_processes_too(start_daemon):
    daemon = start_daemon(drain_timeout="1h")
    call = Call(daemon.connect())
    pid = daemon.upgrade()
    assert call.client.receive(0).going_away.handed_over
    daemon.terminate()
    assert call.client.receive(0).going_away == pb.GoingAway(drain_ms=3_600_000)
    assert not has_ended(pid)
    call.finish()
    daemon.wait()
    eventually(lambda: has_ended(pid))


def test_a_second_signal_ends_them_all(start_daemon):
    daemon = start_daemon(drain_timeout="1h")
    Call(daemon.connect())
    daemon.upgrade()
    daemon.terminate()
    daemon.notifications.wait("^STOPPING=1$")
    daemon.terminate()
    daemon.wait()


def test_streams_outlive_a_successor_that_dies(start_daemon):
    daemon = start_daemon()
    call = Call(daemon.connect())
    pid = daemon.upgrade()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: has_ended(pid))
    start_daemon(listen=daemon.address, state_dir=daemon.state_dir)
    call.finish()
    daemon.wait()
    assert daemon.socket_path.exists(), "it is the new daemon's"


def test_it_takes_up_options_that_a_reload_cannot(start_daemon, home):
    kept, dropped, added = (home / f"{name}.sock" for name in ("kept", "dropped", "added"))
    daemon = start_daemon(config=f"listen = {kept}\nlisten = {dropped}\nworkers = 1\n")
    daemon.address = f"unix:{kept}"
    inode = kept.stat().st_ino
    daemon.config_path.write_text(
        f"listen = {added}\nlisten = {kept}\nworkers = 3\nsocket_mode = 0600\n"
    )
    daemon.upgrade()
    assert daemon.connect(f"unix:{added}").report().devices[0].workers == 3
    assert (kept.stat().st_ino, kept.stat().st_mode & 0o777) == (inode, 0o600)
    assert not dropped.exists()


def test_a_job_moves_to_the_successor(daemon, client):
    job = submit(client, ENDLESS)
    before = until_stepping(client, job)
    daemon.upgrade()
    client = daemon.connect()
    eventually(lambda: show(client, job).step > before.step and show(client, job).process_id)
    assert has_ended(before.process_id)
    client.call(cancel_job={"id": job}).ok()


BROKEN = {
    "missing": (None, "cannot run"),
    "exits": ("exit 7", "exited with status 7"),
    "crashes": ("kill -SEGV $$", "ended by signal 11"),
    "hangs": ("exec sleep 600", "was not ready within the upgrade_timeout"),
    "misconfigured": (f'exec {BFLYD} "$@" --key /no/such.key', "/no/such.key does not exist"),
    "no state": (f'exec {BFLYD} "$@" --state-dir /dev/null/state', "/dev/null"),
}


@pytest.mark.parametrize(("script", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_successor_that_cannot_start_changes_nothing(start_daemon, installed, script, cause):
    timeout = "200ms" if "timeout" in cause else "10min"
    daemon = start_daemon(program=installed, metrics=True, config=f"upgrade_timeout = {timeout}\n")
    call, admin = Call(daemon.connect()), daemon.connect()
    if script:
        install_script(installed, script)
    else:
        installed.unlink()
    admin.call(upgrade={}).expect(pb.STATUS_CONFLICT, cause)
    daemon.log.wait(f"the upgrade failed, and process {daemon.process.pid} carries on")

    assert daemon.connect().report().process_id == daemon.main_pid == daemon.process.pid
    assert "\nbfly_upgrade_failures_total 1\n" in fetch(daemon, "/metrics")
    admin.import_model("m", checkpoint(1)).ok()
    installed.unlink(missing_ok=True)
    installed.symlink_to(BFLYD)
    daemon.config_path.write_text("")
    admin.call(reload={}).ok()
    daemon.upgrade()
    call.finish()
    assert_serves(daemon.connect(), "m", 1)


def test_jobs_and_the_state_come_back_from_a_successor_that_fails_late(start_daemon, listener):
    daemon = start_daemon(config="")
    client = daemon.connect()
    job = submit(client, ENDLESS)
    before = until_stepping(client, job)
    daemon.config_path.write_text(f"metrics_listen = {address_of(listener)}\n")
    client.call(upgrade={}).expect(pb.STATUS_CONFLICT, "metrics_listen")
    eventually(lambda: show(client, job).process_id not in (0, before.process_id))
    client.call(cancel_job={"id": job}).ok()
    rival = start_daemon(state_dir=daemon.state_dir, ready=False)
    rival.wait(status=1)
    assert rival.log.matches(f"locked by another bflyd .process {daemon.process.pid}")


def test_a_successor_that_is_left_alone_starts_no_job(start_daemon, daemon, client):
    job = submit(client, ENDLESS)
    until_stepping(client, job)
    daemon.stop()
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        ours.send(b"start")
        ours.send(b"state")
        ours.shutdown(socket.SHUT_WR)  # in place of "serve"
        wrapper = ["sh", "-c", 'BFLYD_SUCCESSOR=1 exec "$@" 3<&1 >/dev/null', "sh"]
        start_daemon(
            wrapper=wrapper, popen={"stdout": theirs}, state_dir=daemon.state_dir, ready=False
        )
        ours.settimeout(TIMEOUT)
        words = [ours.recv(1024).split()[0] for _ in range(4)]
    assert words == [b"started", b"prepared", b"ready", b"failed"]
    until_stepping(start_daemon(state_dir=daemon.state_dir).connect(), job, resumes=1)


def test_one_upgrade_at_a_time_and_a_stop_cancels_it(start_daemon, installed):
    daemon = start_daemon(program=installed)
    install_script(installed, "echo waiting >&2; exec sleep 600")
    admin = daemon.connect()
    request = admin.send(upgrade={})
    daemon.log.wait("^waiting$")
    admin.call(upgrade={}).expect(pb.STATUS_CONFLICT, "under way")
    admin.import_model("m", checkpoint(1)).ok()
    daemon.terminate()
    admin.receive(request).expect(pb.STATUS_CONFLICT, "told to stop")
    daemon.wait()


def test_only_an_admin_may_ask(start_daemon):
    daemon = start_daemon(tcp=True)
    daemon.connect(daemon.tcp_address).call(upgrade={}).expect(pb.STATUS_DENIED)


def test_systemd_is_told_of_the_successor_which_feeds_the_watchdog(start_daemon, listener):
    daemon = start_managed(start_daemon, listener, env={"WATCHDOG_USEC": "100000"})
    pid = daemon.upgrade()
    assert daemon.process.wait(TIMEOUT) == 0
    daemon.notifications.wait("^WATCHDOG=1$", len(daemon.notifications.matches("^WATCHDOG")) + 2)
    assert daemon.connect(address_of(listener)).report().process_id == pid


@contextlib.contextmanager
def flow_of(address, action, grace):
    """Repeats `action(client)` on a client that heeds notices, and lets no request fail, unless
    the machine has held it up for the `grace` in seconds that the daemon gives after a notice.
    """
    ending = threading.Event()

    def until_notice(client, began):
        count = 0
        while not ending.is_set() and not client.has_notice():
            earliest_notice, began = began, time.monotonic()
            try:
                action(client)
            except (AssertionError, EOFError, ConnectionError):
                is_late = time.monotonic() - earliest_notice > grace
                if not (is_late and client.receive(0).HasField("going_away")):
                    raise
                break
            count += 1
        return count

    def run():
        count = 0
        while not ending.is_set() and count < 100_000:
            began = time.monotonic()
            with Client(address) as client:
                count += until_notice(client, began)
        return count

    with concurrent.futures.ThreadPoolExecutor() as pool:
        result = pool.submit(run)
        try:
            yield
        finally:
            ending.set()
        assert result.result() > 0


def test_no_clip_and_no_change_is_lost_over_many_upgrades(daemon, client):
    acknowledged = []

    def import_one(admin):
        answer = admin.import_model(f"m{len(acknowledged) // 8}", checkpoint(1))
        if answer.status != pb.STATUS_UNAVAILABLE:
            acknowledged.append((answer.ok().model.name, answer.model.version))

    calls = [Call(client)]
    clips = flow_of(daemon.address, lambda each: each.mel(CLIP), grace=0.9)
    with clips, flow_of(daemon.address, import_one, grace=0.9):
        for _ in range(4):
            daemon.upgrade()
            calls.append(Call(daemon.connect()))
    for call in calls:
        call.finish()
    stored = [(each.name, each.version) for each in daemon.connect().list_models()]
    assert stored == sorted(acknowledged)


def test_clips_are_served_while_a_restart_waits_for_a_stream(start_daemon, listener):
    address = address_of(listener)
    first = start_managed(start_daemon, listener, drain_timeout="1h")
    call = Call(first.connect(address))
    with flow_of(address, lambda each: each.mel(CLIP), grace=0.2):
        first.terminate()
        assert call.client.receive(0).going_away == pb.GoingAway(drain_ms=3_600_000)
        newcomer = first.connect(address)
        np.testing.assert_array_equal(newcomer.mel(CLIP), call.expected)
        assert not newcomer.has_notice()
        assert newcomer.report().not_ready == "draining"
        newcomer.open_stream(1, features("kaldi")).expect(pb.STATUS_UNAVAILABLE, "stopping")
        assert newcomer.has_notice()
        call.finish()
        first.wait()
        second = start_managed(start_daemon, listener)
        assert second.connect(address).report().process_id == second.process.pid


def test_a_restart_under_systemd_keeps_its_own_sockets_open_too(start_daemon):
    wrapper = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]
    daemon = start_daemon(wrapper=wrapper, drain_timeout="1h")
    daemon.upgrade()
    call = Call(daemon.connect())
    daemon.terminate()
    call.client.receive(0)
    np.testing.assert_array_equal(daemon.connect().mel(CLIP), call.expected)
    call.finish()
    daemon.wait()
