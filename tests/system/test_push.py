"""bfly model push."""

import hashlib
import json

import pytest
from harness.checkpoints import assert_serves, checkpoint
from harness.keys import write_key


@pytest.fixture
def push(bfly, daemon, client):
    """From a daemon that has mic@1 and mic@2, of those seeds."""
    for seed in 1, 2:
        client.import_model("mic", checkpoint(seed)).ok()

    def run(*words, **options):
        said = bfly("model", "push", *words, "--json", "--connect", daemon.address, **options)
        return json.loads(said.stdout)["daemons"]

    return run


def summary(daemons):
    return [(each["result"], each.get("version"), each.get("active")) for each in daemons]


def test_each_daemon_gets_only_what_it_lacks(push, client, start_daemon):
    targets = [start_daemon() for _ in range(3)]
    for target, seeds in zip(targets, [(), (2, 7), (7, 8, 2)], strict=True):
        for seed in seeds:
            target.connect().import_model("mic", checkpoint(seed)).ok()
    addresses = [target.address for target in targets]
    done = push("mic", *addresses)
    assert [each["address"] for each in done] == addresses
    assert summary(done) == [("stored", 1, True), ("activated", 1, True), ("unchanged", 3, True)]
    assert summary(push("mic", *addresses)) == [("unchanged", number, True) for number in (1, 1, 3)]
    for target, count in zip(targets, [1, 2, 3], strict=True):
        assert len(target.connect().list_models()) == count
        assert assert_serves(target.connect(), "mic", 2).model_hash == client.list_models()[1].hash


def test_a_version_can_be_spread_before_it_is_activated(push, start_daemon):
    target = start_daemon()
    push("mic@1", target.address)
    for result in "stored", "unchanged":
        assert summary(push("mic@2", target.address, "--no-activate")) == [(result, 2, False)]
    assert_serves(target.connect(), "mic", 1)
    assert summary(push("mic@2", target.address)) == [("activated", 2, True)]
    assert_serves(target.connect(), "mic", 2)


def test_daemons_that_fail_do_not_stop_the_rest(push, start_daemon, home):
    key = write_key(home / "admin.key", "admin")
    (home / "serve.key").touch(mode=0o600)
    (home / "serve.key").write_text(f"serve:{key.secret.hex()}\n")
    down, bound, good = start_daemon(), start_daemon(), start_daemon(tcp=True, key=key)
    strict = start_daemon(tcp=True, key=home / "serve.key")
    down.kill()
    bound.connect().import_model("mic", checkpoint(1, 32)).ok()

    addresses = down.address, strict.tcp_address, bound.address, good.tcp_address
    *failed, last = push("mic", *addresses, "--key", key.path, status=1)
    for each, cause in zip(failed, ["cannot connect", "admin role", "has size 32"], strict=True):
        assert each["result"] == "failed" and cause in each["error"]
    assert last["result"] == "stored"
    assert_serves(good.connect(), "mic", 2)
    assert summary(push("mic", bound.address, "--force")) == [("stored", 2, True)]


def test_a_push_repairs_a_damaged_copy(push, start_daemon):
    target = start_daemon()
    push("mic", target.address)
    target.stop()
    (file,) = (target.state_dir / "checkpoints").iterdir()
    file.write_bytes(b"damaged")
    target = start_daemon(state_dir=target.state_dir)
    assert target.connect().call(show_model={"model": "mic"}).status != 0
    assert summary(push("mic", target.address)) == [("stored", 2, True)]
    assert_serves(target.connect(), "mic", 2)


def test_a_file_is_pushed_under_a_name(bfly, daemon, client, tmp_path):
    (tmp_path / "mic.safetensors").write_bytes(checkpoint(1))
    words = ("model", "push", "mic.safetensors", daemon.address)
    assert "--name" in bfly(*words, status=2).stderr
    bfly(*words, "tcp:nowhere", "--name", "mic", status=2)
    assert client.list_models() == []

    said = bfly(*words, "--name", "mic").stdout
    stored = client.call(export_model={"model": "mic"}).ok().payload
    digest = hashlib.blake2b(stored, digest_size=32).hexdigest()
    assert said == f"{daemon.address}: stored mic@1 ({digest[:12]}), active\n"
