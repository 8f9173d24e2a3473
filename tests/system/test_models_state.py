"""The state directory across crashes, and between daemons."""

import contextlib
import itertools
import random
import threading

import numpy as np
from harness.checkpoints import assert_serves, checkpoint, transform
from harness.programs import TIMEOUT
from harness.wire import noise_clip


def import_until_killed(daemon, first, delay):
    """Imports versions whose seed is their number. Returns the last that was acknowledged."""
    client = daemon.connect()
    acknowledged = client.import_model("mic", checkpoint(first)).ok().model.version
    killer = threading.Timer(delay, daemon.kill)
    killer.start()
    with contextlib.suppress(EOFError, ConnectionError):
        for seed in itertools.count(first + 1):
            acknowledged = client.import_model("mic", checkpoint(seed)).ok().model.version
    killer.join()
    return acknowledged


def test_what_was_acknowledged_survives_kill(start_daemon, home):
    delays = random.Random(1)
    options = {"state_dir": home / "models", "kept_versions": 3}
    daemon, newest = start_daemon(**options), 0
    for _ in range(15):
        acknowledged = import_until_killed(daemon, newest + 1, delays.uniform(0, 0.03))
        daemon = start_daemon(**options)
        client = daemon.connect()
        versions = client.list_models()
        newest = versions[-1].version
        assert newest in (acknowledged, acknowledged + 1)
        assert assert_serves(client, "mic", seed=newest).model_version == newest
        for each in versions:
            assert_serves(client, f"mic@{each.version}", seed=each.version)
        files = {path.name for path in (daemon.state_dir / "checkpoints").iterdir()}
        assert files == {f"{each.hash}.safetensors" for each in versions}


def test_pins_rollbacks_and_deletions_survive_kill(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    for seed in 1, 2, 3:
        client.import_model("mic", checkpoint(seed)).ok()
    client.call(pin_model={"model": "mic@1"}).ok()
    client.call(rollback_model={"model": "mic"}).ok()
    client.call(delete_model={"model": "mic@3"}).ok()
    daemon.kill()

    client = start_daemon(state_dir=daemon.state_dir).connect()
    listed = [(each.version, each.pinned, each.active) for each in client.list_models()]
    assert listed == [(1, True, False), (2, False, True)]
    assert client.call(rollback_model={"model": "mic"}).ok().model.version == 1


def test_a_second_daemon_is_refused_the_directory(daemon, start_daemon):
    second = start_daemon(state_dir=daemon.state_dir, ready=False)
    second.wait(status=1)
    assert f"locked by another bflyd (process {daemon.process.pid})" in str(second.log)


def test_private_daemons_read_beside_an_owner(start_daemon, bfly, home, tmp_path):
    owner = start_daemon(state_dir=home / "state" / "bfly")
    client = owner.connect()
    np.save(tmp_path / "row.npy", noise_clip(64)[None])
    for seed in 1, 2:
        client.import_model("mic", checkpoint(seed)).ok()
        bfly("fft", "row.npy", "--model", "mic", "-o", "out.npy")
        assert np.array_equal(np.load(tmp_path / "out.npy"), transform(client, "mic").array())
    refusal = bfly("model", "rollback", "mic", status=1).stderr
    assert f"process {owner.process.pid}" in refusal
    assert_serves(client, "mic", seed=2)


def test_reading_creates_no_state(bfly, home):
    bfly("model", "list")
    assert "no model" in bfly("model", "show", "mic", status=1).stderr
    assert not (home / "state").exists()


def test_private_daemons_take_turns_to_change_it(bfly, start_daemon, home, tmp_path):
    seeds = range(4)
    for seed in seeds:
        (tmp_path / f"{seed}.safetensors").write_bytes(checkpoint(seed))
    imports = [bfly.start("model", "import", f"{n}.safetensors", "--name", "mic") for n in seeds]
    assert [process.wait(TIMEOUT) for process in imports] == [0] * len(seeds)
    versions = start_daemon(state_dir=home / "state" / "bfly").connect().list_models()
    assert [each.version for each in versions] == [1, 2, 3, 4]
    assert len({each.hash for each in versions}) == len(seeds)
