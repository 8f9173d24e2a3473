"""The commands with which an admin sees and ends clients, names keys and upgrades a daemon."""

import json
import os
import pwd
import re

import pytest
from harness.jobs import eventually
from harness.keys import Key, write_key
from harness.programs import BFLYD
from harness.versions import version
from harness.wire import features

USER = f"user:{os.getuid()}"


def as_json(bfly, daemon, *words):
    return json.loads(bfly(*words, "--json", "--connect", daemon.address).stdout)


@pytest.fixture
def user_name():
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        pytest.skip("this user has no name")


def test_a_named_key_is_a_tenant(bfly, start_daemon):
    made = json.loads(bfly("keygen", "--name", "gate-1.a_b", "-o", "a.key", "--json").stdout)
    assert made == {"output": "a.key", "role": "serve", "name": "gate-1.a_b"}
    path = bfly.cwd / "a.key"
    digits = re.fullmatch(r"serve:([0-9a-f]{64}) name=gate-1.a_b\n", path.read_text())[1]
    key = Key(path, bytes.fromhex(digits))
    daemon = start_daemon(tcp=True, key=key)
    assert daemon.connect(key=key).call(hello={}).welcome.tenant == "key:gate-1.a_b"
    bfly("status", "--connect", daemon.tcp_address, "--key", path)


@pytest.mark.parametrize("name", ["", "a b", "x" * 41, "a\nadmin:00"])
def test_a_bad_name_makes_no_key(bfly, name):
    assert "--name" in bfly("keygen", "--name", name, "-o", "a.key", status=2).stderr
    assert not (bfly.cwd / "a.key").exists()


def test_the_list_has_every_client_on_every_page(bfly, start_daemon, home, user_name):
    key = write_key(home / "acme.key", "admin", "acme")
    daemon = start_daemon(tcp=True, key=key)
    daemon.connect(key=key).open_stream(1, features("kaldi")).ok()
    for _ in range(40):
        daemon.connect().call(ping={}).ok()

    first, *others = as_json(bfly, daemon, "client", "list")
    assert (first["tenant"], first["streams"], "user" in first) == ("key:acme", 1, False)
    assert first["peer"].startswith("tcp:127.0.0.1:") and first["memory"] > 0
    assert len({each["connection"] for each in others}) == len(others) == 41
    assert {(each["tenant"], each["user"]) for each in others} == {(USER, user_name)}
    assert others[0]["peer"] == f"pid {os.getpid()}" and others[0]["requests"] >= 1

    heading, *rows = bfly("client", "list", "--connect", daemon.address).stdout.splitlines()
    assert " ".join(heading.split()) == "connection tenant peer age streams memory requests"
    assert re.fullmatch(r" *\d+  key:acme +tcp:\S+ +\w+ +1 +[\d.]+ MiB +\d+", rows[0])
    assert f"{USER} ({user_name})" in rows[1]
    remote = ("--connect", daemon.tcp_address, "--key", key.path)
    assert f"({user_name})" not in bfly("client", "list", *remote).stdout
    assert "user:UID" in bfly("client", "disconnect", f"user:{user_name}", *remote, status=2).stderr


def test_clients_are_disconnected_by_number_tenant_or_user(bfly, start_daemon, user_name):
    daemon = start_daemon(tcp=True)
    clients = []
    for address in (daemon.address, daemon.address, daemon.tcp_address):
        clients.append(daemon.connect(address))
        clients[-1].call(ping={}).ok()  # so that they are numbered in this order

    def disconnect(whom, status=0):
        return bfly("client", "disconnect", whom, "--connect", daemon.address, status=status)

    def listed():
        return as_json(bfly, daemon, "client", "list")

    number = listed()[0]["connection"]
    assert disconnect(number).stdout == "Closed 1 connection.\n"
    clients[0].until_closed()
    clients[1].call(ping={}).ok()
    assert as_json(bfly, daemon, "client", "disconnect", "tcp") == {"disconnected": 1}
    clients[2].until_closed()
    clients[1].call(ping={}).ok()
    disconnect(f"user:{user_name}")
    clients[1].until_closed()
    eventually(lambda: len(listed()) == 1)

    assert disconnect("key:nobody").stdout == "Closed 0 connections.\n"
    assert f"no connection {number}" in disconnect(number, 1).stderr
    assert "no user 'no such user'" in disconnect("user:no such user", 1).stderr
    for whom in ("0", "acme", "9" * 20):
        assert "bfly client list" in disconnect(whom, 2).stderr


@pytest.mark.parametrize("words", ["upgrade", "client list", "client disconnect tcp"])
def test_they_need_a_running_daemon_and_an_admin(bfly, shared_daemon, words):
    assert "no daemon listens" in bfly(*words.split(), status=1).stderr
    assert "running daemon" in bfly(*words.split(), "--private", status=2).stderr
    assert "admin" in bfly(*words.split(), "--connect", shared_daemon.tcp_address, status=1).stderr


def test_upgrade_gives_the_successor_and_status_the_predecessor(bfly, daemon, client):
    client.open_stream(1, features("kaldi")).ok()
    before = as_json(bfly, daemon, "status")
    assert before["pid"] == before["process_id"] == daemon.process.pid
    assert (before["predecessors"], before["not_ready"], before["gpu_trouble"]) == (0, "", "")

    successor = as_json(bfly, daemon, "upgrade")
    daemon.notifications.wait(f"^MAINPID={successor['pid']}$")
    after = as_json(bfly, daemon, "status")
    assert successor == {"version": after["version"], "pid": after["pid"]}
    assert after["pid"] != before["pid"] and after["predecessors"] == 1
    assert "1 from before an upgrade" in bfly("status", "--connect", daemon.address).stdout


def test_status_says_why_a_daemon_is_not_ready(bfly, start_daemon):
    as_service = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]
    daemon = start_daemon(wrapper=as_service, drain_timeout="1h")
    client = daemon.connect()
    client.open_stream(1, features("kaldi")).ok()
    daemon.terminate()
    client.receive(0)
    assert "is not ready: draining\n" in bfly("status", "--connect", daemon.address).stdout
    assert as_json(bfly, daemon, "status")["not_ready"] == "draining"
    client.close()
    daemon.wait()


def test_upgrade_outlasts_its_timeout_and_gives_the_cause_of_a_failure(bfly, start_daemon, home):
    installed = home / "bflyd"
    installed.symlink_to(BFLYD)
    daemon = start_daemon(program=installed, upgrade_timeout="3s")
    installed.unlink()
    installed.write_text("#!/bin/sh\nexec sleep 600\n")
    installed.chmod(0o755)
    failed = bfly("upgrade", "--timeout", 2.5, "--connect", daemon.address, status=1)
    assert "not ready within the upgrade_timeout" in failed.stderr and not failed.stdout
    assert as_json(bfly, daemon, "status")["pid"] == daemon.process.pid


@pytest.mark.slow
@pytest.mark.parametrize("words", ["upgrade", "client list"])
def test_the_released_daemon_is_to_be_restarted(bfly, start_daemon, words):
    daemon = start_daemon(program=version("released").bflyd)
    assert "restart it" in bfly(*words.split(), "--connect", daemon.address, status=1).stderr
    assert as_json(bfly, daemon, "status")["pid"] == daemon.process.pid
