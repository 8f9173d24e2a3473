"""bflyd --backup and --restore."""

import contextlib
import hashlib
import itertools
import resource
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import jobs
from harness.checkpoints import assert_serves, checkpoint, transform
from harness.programs import TIMEOUT
from harness.wire import pb


def files_of(state):
    return sorted((state / "checkpoints").iterdir())


@pytest.fixture
def stocked(daemon):
    client = daemon.connect()
    for seed in 1, 2, 3:
        client.import_model("mic", checkpoint(seed)).ok()
    return daemon


def test_a_restored_directory_serves_the_same_bits(stocked, start_daemon, bflyd, tmp_path):
    client = stocked.connect()
    client.call(pin_model={"model": "mic@1"}).ok()
    client.call(activate_model={"model": "mic@2"}).ok()
    backup, restored = "file:sauvé du 1er", tmp_path / "new" / "state"
    assert "3 versions" in bflyd("--state-dir", stocked.state_dir, "--backup", backup).stdout
    bflyd("--state-dir", restored, "--restore", backup)
    assert (tmp_path / backup).stat().st_mode & 0o077 == 0

    other = start_daemon(state_dir=restored).connect()
    assert other.list_models() == client.list_models()
    for model in "mic", "mic@1", "mic@3":
        assert transform(other, model).ok().payload == transform(client, model).ok().payload
    assert other.call(rollback_model={"model": "mic"}).ok().model.version == 3
    assert other.import_model("mic", checkpoint(4)).ok().model.version == 4


def test_backups_are_whole_while_imports_replace_versions(start_daemon, bflyd, tmp_path):
    daemon = start_daemon(kept_versions=2)
    client, done = daemon.connect(), threading.Event()
    client.import_model("mic", checkpoint(1, 1024)).ok()

    def churn():
        for seed in itertools.takewhile(lambda _: not done.is_set(), range(2, 100_000)):
            client.import_model("mic", checkpoint(seed, 1024)).ok()

    newest = set()
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as cleanup:
        importer = pool.submit(churn)
        cleanup.callback(done.set)
        deadline = time.monotonic() + TIMEOUT
        for index in itertools.count():
            backup = tmp_path / str(index)
            bflyd("--state-dir", daemon.state_dir, "--backup", backup)
            with contextlib.closing(sqlite3.connect(backup / "catalog.sqlite")) as catalog:
                named = dict(catalog.execute("SELECT version, hash FROM versions"))
            held = [hashlib.blake2b(file.read_bytes(), digest_size=32) for file in files_of(backup)]
            assert [each.hexdigest() for each in held] == sorted(named.values())
            newest.add(max(named))
            if len(newest) == 15 or importer.done() or time.monotonic() > deadline:
                break
    importer.result()
    assert len(newest) == 15

    bflyd("--state-dir", tmp_path / "restored", "--restore", backup)
    restored = start_daemon(state_dir=tmp_path / "restored").connect()
    assert assert_serves(restored, "mic", max(newest), 1024).model_version == max(newest)


def test_jobs_keep_their_records_and_do_not_run_twice(daemon, start_daemon, bflyd, tmp_path):
    client = daemon.connect()
    done = jobs.submit(client, jobs.BRIEF)
    jobs.until_ended(client, done)
    running = jobs.submit(client, jobs.ENDLESS, name="other")
    jobs.until_stepping(client, running)
    bflyd("--state-dir", daemon.state_dir, "--backup", "backup")

    restored = start_daemon(state_dir=tmp_path / "backup").connect()
    assert jobs.details(restored, done) == jobs.details(client, done)
    ended = jobs.show(restored, running)
    assert ended.state == pb.JOB_STATE_FAILED and "backup" in ended.message
    assert jobs.show(client, running).state == pb.JOB_STATE_RUNNING


def test_nothing_is_overwritten(stocked, bflyd, tmp_path):
    bflyd("--state-dir", stocked.state_dir, "--backup", "backup")
    for action in "--backup", "--restore":
        failed = bflyd("--state-dir", stocked.state_dir, action, "backup", status=1)
        assert "is not empty" in failed.stderr
    assert len(files_of(stocked.state_dir)) == len(files_of(tmp_path / "backup")) == 3
    assert "no catalog" in bflyd("--state-dir", "new", "--restore", "typo", status=1).stderr
    bflyd("--backup", "a", "--restore", "b", status=2)
    bflyd("--backup", "a", "--check-config", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["backup"]


def test_damage_is_named_and_leaves_no_copy(stocked, start_daemon, bflyd, tmp_path):
    first = stocked.connect().list_models()[0]
    stocked.stop()
    damaged = stocked.state_dir / "checkpoints" / f"{first.hash}.safetensors"
    damaged.write_bytes(damaged.read_bytes()[::-1])
    failed = bflyd("--state-dir", stocked.state_dir, "--backup", "backup", status=1)
    assert "mic@1" in failed.stderr and "fails its hash" in failed.stderr
    assert not (tmp_path / "backup").exists()

    # Once a daemon has disabled it, it no longer stands in the way of saving the others.
    assert transform(start_daemon(state_dir=stocked.state_dir).connect(), "mic@1").status != 0
    assert "left out: 1" in bflyd("--state-dir", stocked.state_dir, "--backup", "backup").stderr
    assert len(files_of(tmp_path / "backup")) == 2


def test_a_copy_that_does_not_fit_is_removed(stocked, bflyd, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    (tmp_path / "mounted").mkdir()
    arguments = "--state-dir", stocked.state_dir, "--backup", "mounted"
    failed = bflyd(*arguments, status=1, preexec_fn=limit, restore_signals=False)
    assert "cannot copy the catalog" in failed.stderr
    assert list((tmp_path / "mounted").iterdir()) == []
    bflyd(*arguments)
