"""Tenants: who is one, their shares of connections and streams, and what an admin sees of them."""

import contextlib
import os

import pytest
from harness.jobs import eventually
from harness.keys import write_key
from harness.wire import features, noise_clip, pb

ME = f"user:{os.getuid()}"


@pytest.fixture
def keys(home):
    return [write_key(home / f"{index}.key") for index in range(3)]


@pytest.fixture
def named(home):
    return [write_key(home / f"{name}.key", name=name) for name in ("acme", "bolt")]


def take_connections(daemon, key=None, most=100):
    """As many as serve a ping."""
    taken = []
    with contextlib.suppress(EOFError, ConnectionError):
        while len(taken) < most:
            client = daemon.connect(key=key)
            if client.call(ping={}).status != pb.STATUS_OK:
                break
            taken.append(client)
    return taken


def take_streams(client, most=200):
    for count in range(most):
        answer = client.open_stream(count, features("kaldi"))
        if answer.status != pb.STATUS_OK:
            answer.expect(pb.STATUS_OVERLOADED)
            return count
    return most


def list_clients(admin):
    rows, more = [], True
    while more:
        after = rows[-1].connection if rows else 0
        page = admin.call(list_clients={"after_connection": after}).ok().client_list
        rows += page.clients
        more = page.more
    return rows


def metrics(client):
    lines = client.call(status={}).ok().payload.decode().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


def test_one_tenant_leaves_connections_for_others_and_for_an_admin(start_daemon, keys, loops):
    daemon = start_daemon(tcp=True, key=keys, max_connections=40)
    assert [len(take_connections(daemon, key)) for key in keys[:2]] == [31, 4]
    daemon.connect(key=keys[2]).receive(0).expect(pb.STATUS_OVERLOADED, "connections")
    daemon.connect().call(reload={}).ok()
    daemon.log.wait(r"refused key:[0-9a-f]{8}: this tenant may hold 31 connections")


def test_an_admin_gets_in_beside_a_greedy_program_of_its_own_user(start_daemon, bfly, loops):
    daemon = start_daemon(max_connections=16)
    served = take_connections(daemon)
    idle = []
    for _ in range(30):
        idle.append(daemon.connect())
        idle[-1].call(hello={}).ok()
    bfly("reload", "--connect", daemon.address)
    assert len(served) == 13
    for client in served:
        client.call(ping={}).ok()
    assert idle[0].until_closed() == []


def test_a_spare_place_is_for_administration_until_there_is_room(start_daemon):
    daemon = start_daemon(tenant_limit="* connections=1")
    first = daemon.connect()
    first.call(ping={}).ok()
    spare = daemon.connect()
    assert spare.call(hello={}).ok().welcome.tenant == ME
    spare.compute(noise_clip(), features("kaldi")).expect(pb.STATUS_OVERLOADED, "tenant_limit")
    first.close()
    eventually(lambda: spare.report().connections == 1)
    spare.mel(noise_clip())


def test_one_tenant_leaves_streams_for_others(start_daemon, keys):
    daemon = start_daemon(tcp=True, key=keys, max_streams=128)
    greedy = daemon.connect(key=keys[0])
    assert take_streams(greedy) == 112
    assert take_streams(daemon.connect(key=keys[0])) == 0
    assert [take_streams(daemon.connect(key=key)) for key in keys[1:]] == [14, 2]
    greedy.close()
    daemon.wait_for_report(lambda report: report.streams == 16)
    assert take_streams(daemon.connect(key=keys[0])) == 98


def test_limits_go_by_name_and_follow_a_reload(start_daemon, named, home):
    rotated = write_key(home / "next.key", name="acme")
    config = "tenant_limit = key:acme streams=3\ntenant_limit = * streams=5 connections=2\n"
    daemon = start_daemon(tcp=True, key=[*named, rotated], config=config)
    acme, bolt = (daemon.connect(key=key) for key in named)
    assert (take_streams(acme), take_streams(bolt)) == (3, 5)
    assert len(take_connections(daemon, rotated)) == 1
    daemon.log.wait("refused key:acme: this tenant may hold 3 streams, which is its tenant_limit")

    daemon.config_path.write_text("tenant_limit = key:acme streams=4\n")
    daemon.connect().call(reload={}).ok()
    assert take_streams(daemon.connect(key=rotated)) == 1
    assert take_streams(daemon.connect(key=named[1]), most=20) == 20


def test_a_limit_as_large_as_the_daemons_gives_a_tenant_everything(start_daemon):
    daemon = start_daemon(max_streams=16, tenant_limit="* streams=16")
    assert take_streams(daemon.connect()) == 16


def test_limits_read_back_as_they_are_shown(bflyd):
    shown = bflyd("--check-config", "--tenant-limit", "user:root memory=1.5GiB  streams=7").stdout
    assert "\ntenant_limit = user:0 streams=7 memory=1536MiB\n" in shown


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (["acme streams=1"], "expected key:NAME, user:NAME, tcp or *"),
        (["key:a/b streams=1"], "a key's name has"),
        (["user:no-such-user streams=1"], 'there is no user "no-such-user"'),
        (["tcp"], "expected connections=N, streams=N or memory=SIZE"),
        (["* streams=0"], "above 0"),
        (["* memory=lots"], "a size"),
        (["* streams=1 streams=2"], "streams is given twice"),
        (["user:0 streams=1", "user:root streams=2"], "user:0 is given twice"),
        ([f"user:{number} streams=1" for number in range(65)], "at most 64"),
    ],
)
def test_a_wrong_limit_is_refused(bflyd, limits, cause):
    flags = [word for each in limits for word in ("--tenant-limit", each)]
    result = bflyd("--check-config", *flags, status=None)
    assert result.returncode != 0
    assert cause in result.stderr


def test_an_admin_lists_every_client(start_daemon, named):
    daemon = start_daemon(tcp=True, key=named)
    acme = daemon.connect(key=named[0])
    assert take_streams(acme, most=3) == 3
    take_connections(daemon, named[1], most=40)
    rows = list_clients(daemon.connect())

    assert [row.tenant for row in rows] == ["key:acme", *["key:bolt"] * 40, ME]
    assert [row.connection for row in rows] == list(range(1, 43))
    assert (rows[0].streams, rows[0].requests, rows[1].streams) == (3, 3, 0)
    assert rows[0].memory > 0
    assert rows[0].peer == f"tcp:127.0.0.1:{acme.socket.getsockname()[1]}"
    assert rows[-1].peer == f"pid {os.getpid()}"
    acme.call(list_clients={}).expect(pb.STATUS_DENIED)


def test_an_admin_disconnects_a_client_or_a_tenant(start_daemon, named, loops):
    daemon = start_daemon(tcp=True, key=named)
    acme, bolt = (take_connections(daemon, key, most=3) for key in named)
    take_streams(acme[0], most=2)
    admin, other = take_connections(daemon, most=2)

    def disconnect(**which):
        return admin.call(disconnect_clients=which)

    bolt[0].call(disconnect_clients={"tenant": "key:acme"}).expect(pb.STATUS_DENIED)
    assert disconnect(tenant="key:acme").ok().disconnected.count == 3
    assert disconnect(connection=5).ok().disconnected.count == 1
    assert disconnect(tenant=ME).ok().disconnected.count == 1
    assert [row.connection for row in list_clients(admin)] == [4, 6, 7]
    assert admin.report().streams == 0
    assert [each.until_closed() for each in (*acme, bolt[1], other)] == [[]] * 5
    daemon.log.wait("an admin has closed 3 connections of key:acme")

    assert disconnect(tenant="key:nobody").ok().disconnected.count == 0
    disconnect(connection=5).expect(pb.STATUS_NOT_FOUND)
    disconnect(connection=7).expect(pb.STATUS_INVALID, "the one that is asking")
    disconnect().expect(pb.STATUS_INVALID)
    disconnect(connection=4, tenant="key:bolt").expect(pb.STATUS_INVALID)
