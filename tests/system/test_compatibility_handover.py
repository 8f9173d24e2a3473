"""What one version began, another carries on: streams, models, jobs and corpora.

Each test runs in both directions. Those between today and the later version are fast.
"""

import json
from functools import cache
from typing import NamedTuple

import pytest
from harness import jobs
from harness.callers import (
    Case,
    assert_same_results,
    built_caller,
    c_caller,
    clips_over_the_wire,
    python_caller,
)
from harness.checkpoints import checkpoint
from harness.corpus import assert_results, save
from harness.daemon import Daemon, daemon_starter
from harness.files import voice
from harness.programs import Program
from harness.versions import version

SLOW = pytest.mark.slow
DIRECTIONS = [
    "today-later",
    "later-today",
    *(pytest.param(f"released-{name}", marks=SLOW) for name in ("today", "later")),
    *(pytest.param(f"{name}-released", marks=SLOW) for name in ("today", "later")),
]
CALLERS = {
    "built-library": built_caller,
    "released-library": lambda folder: c_caller(folder, "released", "released"),
    "released-program-with-todays-library": lambda folder: c_caller(folder, "released", "today"),
    "released-python": lambda folder: python_caller(folder, "released"),
    "todays-python": lambda folder: python_caller(folder, "today"),
}
CLIP = voice()
SMALL_MODEL = checkpoint(1, front_end="feature-rate=16000 n-fft=64 hop=32 n-mels=8")
CALIBRATION = {"kind": "calibrate", "pair": (jobs.handset(jobs.speech()), jobs.speech())}


class Side(NamedTuple):
    """One version's daemon, which the whole file shares, and its command, which connects there."""

    daemon: Daemon
    bfly: Program


@pytest.fixture(params=DIRECTIONS)
def names(request):
    return request.param.split("-")


@pytest.fixture(scope="module")
def daemon_of():
    with daemon_starter() as start:

        @cache
        def daemon_of(name):
            daemon = start(program=version(name).bflyd, gpus="off")
            daemon.connect().import_model("small", SMALL_MODEL).ok()
            return daemon

        yield daemon_of


@pytest.fixture
def sides(names, daemon_of, bfly):
    def side(name):
        env = bfly.env | {"BFLY_CONNECT": daemon_of(name).address}
        return Side(daemon_of(name), Program(version(name).bfly, bfly.cwd, env))

    return [side(name) for name in names]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name == "built-library" else SLOW) for name in CALLERS],
)
def caller(request, tmp_path_factory):
    return CALLERS[request.param](tmp_path_factory.mktemp("caller"))


def test_a_stream_moves(caller, sides):
    first, second = (side.daemon for side in sides)
    exact = [Case("mel", preset) for preset in ("kaldi", "icefall", "rlx", "torchaudio")]
    exact += [Case("spectrum", "stft"), Case("mel", "", model="small@1")]
    clip_wide = [Case("mel", "whisper"), Case("mel", "nemo")]

    cases = exact + clip_wide if caller.moves_deferred_streams else exact
    expected = clips_over_the_wire(first.connect(), CLIP, cases)
    assert_same_results(caller(first, CLIP, cases, "deferred", move_to=second), expected)

    # Running statistics start afresh on a move, so this compares with a move within one daemon.
    expected = caller(first, CLIP, clip_wide, "running", move_to=first)
    assert_same_results(caller(first, CLIP, clip_wide, "running", move_to=second), expected)


def calibrate(client, name):
    job = jobs.submit(
        client, "preset=kaldi steps=10 batch=8 max-delay=0.1", name=name, **CALIBRATION
    )
    (result,) = jobs.results(client, job)
    return result["hash"]


def served(client, model):
    return clips_over_the_wire(client, CLIP, [Case("mel", "", model=model)])


def test_a_trained_checkpoint_is_served_and_trained_alike(names, sides, tmp_path):
    first, second = sides
    trainer, server, name = first.daemon.connect(), second.daemon.connect(), "-".join(names)
    digest = calibrate(trainer, name)

    # Each command talks to the other's daemon.
    second.bfly("model", "export", name, "-o", "m.safetensors", "--connect", first.daemon.address)
    words = ("model", "import", "m.safetensors", "--name", name, "--json")
    assert (
        json.loads(first.bfly(*words, "--connect", second.daemon.address).stdout)["hash"] == digest
    )
    assert_same_results(served(server, name), served(trainer, name))
    exported = server.call(export_model={"model": name}).ok().payload
    assert exported == (tmp_path / "m.safetensors").read_bytes()

    # The hash covers the whole file, with its front end and the record of its training.
    assert calibrate(server, name) == digest


def test_a_state_directory_opens_and_its_job_resumes(names, start_daemon):
    first = start_daemon(program=version(names[0]).bflyd)
    client = first.connect()
    calibrate(client, "mic")
    listed, expected = client.list_models(), served(client, "mic")
    endless = "preset=kaldi steps=100000000 batch=8 max-delay=0.1"
    job = jobs.submit(client, endless, name="endless", **CALIBRATION)
    reached = jobs.until_stepping(client, job).step
    first.stop()

    client = start_daemon(program=version(names[1]).bflyd, state_dir=first.state_dir).connect()
    assert client.list_models() == listed
    assert_same_results(served(client, "mic"), expected)
    assert jobs.until_stepping(client, job, resumes=1).step >= reached
    client.call(cancel_job={"id": job}).ok()
    assert jobs.details(client, job)["notes"] == []  # one would say that it had started again


@pytest.mark.parametrize("form", ["npy", "ark"])
def test_a_corpus_resumes(sides, tmp_path, form):
    first, second = sides
    words = ("mel", "in", "--preset", "kaldi", "--format", form, "-o", "out", "--skip-existing")
    save(tmp_path / "in", "a", "b")
    first.bfly(*words)
    clips = save(tmp_path / "in", "a", "b", "c")
    summary = json.loads(second.bfly(*words, "--json").stdout)
    assert (summary["skipped"], summary["written"]) == (2, 1)
    assert_results(tmp_path / "out", clips, first.daemon.connect())
    assert "fmax was 8000, and is now 7600" in second.bfly(*words, "--fmax=7600", status=1).stderr


def test_a_corpus_resumes_where_settings_follow_each_files_rate(sides, tmp_path):
    first, second = sides
    words = ("spectrum", "in", "-o", "out", "--skip-existing", "--json")
    save(tmp_path / "in", "a")
    first.bfly(*words)
    assert json.loads((tmp_path / "out/manifest.json").read_text())["settings_hash"] is None
    save(tmp_path / "in", "a", "b")
    summary = json.loads(second.bfly(*words).stdout)
    assert (summary["skipped"], summary["written"]) == (1, 1)
