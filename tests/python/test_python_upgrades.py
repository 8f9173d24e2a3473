"""The Python clients through an upgrade or a restart, and their view of the daemon's clients."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import bfly
import numpy as np
import pytest
from harness.files import voice
from harness.jobs import eventually
from harness.keys import write_key
from harness.programs import TIMEOUT
from harness.wire import features, pb

SAMPLES = voice()
KALDI = {"rate": 16000, "preset": "kaldi"}


def test_clients_are_listed_and_disconnected(start_daemon, connect, home):
    key = write_key(home / "acme.key", name="acme-1.b")
    daemon = start_daemon(tcp=True, key=key)
    admin, guest = connect(daemon), connect(daemon.tcp_address, key=key.path)
    assert (admin.tenant(), guest.tenant()) == (f"user:{os.getuid()}", "key:acme-1.b")
    stream = guest.stream(**KALDI)
    crowd = []
    for _ in range(40):
        crowd.append(daemon.connect())
        crowd[-1].call(ping={}).ok()  # so that they are numbered in this order

    listed = admin.clients()
    assert len(listed) == 42 and (listed[1]["tenant"], listed[1]["streams"]) == ("key:acme-1.b", 1)
    with pytest.raises(bfly.DeniedError):
        guest.clients()
    assert admin.disconnect_clients(listed[2]["connection"]) == 1
    crowd[0].until_closed()
    assert admin.disconnect_clients("key:acme-1.b") == 1
    with pytest.raises(bfly.Error):
        stream.push(SAMPLES)
    with pytest.raises(bfly.InvalidError):
        admin.disconnect_clients(0)


def test_the_catalog_has_presets_and_settings(client):
    catalog = client.catalog()
    assert "n-mels" in [each["name"] for each in catalog["settings"]]
    assert "kaldi" in [each["name"] for each in catalog["presets"]]


def test_a_private_daemon_is_not_upgraded(connect):
    with pytest.raises(bfly.ConflictError, match="private"):
        connect(private=True).upgrade()


def test_streams_stay_and_new_work_goes_to_the_successor(start_daemon, connect):
    daemon = start_daemon()
    client = connect(daemon)
    expected = client.mel(SAMPLES, **KALDI)
    old = client.stream(**KALDI)
    first = old.push(SAMPLES[:4000])
    successor = client.upgrade()
    daemon.notifications.wait(f"^MAINPID={successor['pid']}$")
    client.reload()
    assert client.status()["pid"] == successor["pid"] != daemon.process.pid

    new = client.stream(**KALDI)
    last = client.push({old: bfly.Chunk(SAMPLES[4000:], close=True), new: SAMPLES})
    assert not old.going_away
    np.testing.assert_array_equal(np.concatenate([first, last[old]]), expected)
    assert daemon.process.wait(TIMEOUT) == 0
    np.testing.assert_array_equal(np.concatenate([last[new], new.close()]), expected)


def test_tasks_go_on_through_upgrades(start_daemon):
    daemon = start_daemon()

    async def call(client):
        async with await client.stream(**KALDI) as stream:
            frames = [await stream.push(chunk) for chunk in np.array_split(SAMPLES, 8)]
            frames.append(await stream.close())
        np.testing.assert_array_equal(np.concatenate(frames), await client.mel(SAMPLES, **KALDI))
        await client.reload()

    async def main():
        async with bfly.AsyncClient(daemon.address) as client:
            for _ in range(3):
                upgrading = asyncio.ensure_future(client.upgrade())
                while not upgrading.done():
                    await asyncio.gather(call(client), call(client))
                daemon.notifications.wait(f"^MAINPID={upgrading.result()['pid']}$")
            await call(client)
            assert (await client.status())["pid"] == daemon.main_pid

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))


def test_new_work_keeps_a_stream_on_hold_with_the_predecessor(start_daemon, connect):
    daemon = start_daemon(idle_timeout="2s")
    client = connect(daemon)
    stream = client.stream(**KALDI)
    with ThreadPoolExecutor() as pool:  # which may itself outlast the timeout
        upgrading = pool.submit(daemon.upgrade)
        eventually(lambda: client.describe(**KALDI) and upgrading.done())
        upgrading.result()
    until = time.monotonic() + 2.5
    eventually(lambda: client.describe(**KALDI) and time.monotonic() > until)
    assert len(stream.push(SAMPLES)) > 0


def test_a_new_stream_waits_out_a_drain_that_outlasts_its_attempts(start_daemon, connect, home):
    as_service = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]
    first, second = start_daemon(wrapper=as_service, drain_timeout="1h"), start_daemon()
    front = home / "front"
    front.symlink_to(first.socket_path)
    holder, client = first.connect(), connect(f"unix:{front}", attempts=2)
    holder.open_stream(1, features("kaldi")).ok()
    first.terminate()
    holder.receive(0)
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(client.stream, **KALDI)
        first.wait_for_report(lambda got: got.requests[pb.STATUS_UNAVAILABLE] > 2 or opening.done())
        (home / "next").symlink_to(second.socket_path)
        (home / "next").replace(front)
        assert len(opening.result().push(SAMPLES)) > 0
    holder.close()
    first.wait()
