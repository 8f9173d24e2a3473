"""The programs of 0.1.0 and of today work with each other's daemons, and give the bits of 0.1.0."""

import numpy as np
import pytest
from harness.callers import (
    Case,
    CommandCaller,
    assert_same_results,
    c_caller,
    clips_over_the_wire,
    preset_cases,
    python_caller,
)
from harness.checkpoints import checkpoint, pack
from harness.daemon import daemon_starter
from harness.files import voice
from harness.versions import version
from harness.wire import features, pb

pytestmark = pytest.mark.slow

VERSIONS = ["released", "today", "later"]
CALLERS = {
    "released-command": lambda folder: CommandCaller(folder, "released"),
    "released-library": lambda folder: c_caller(folder, "released", "released"),
    "released-python": lambda folder: python_caller(folder, "released"),
    "released-program-with-todays-library": lambda folder: c_caller(folder, "released", "today"),
    "todays-command": lambda folder: CommandCaller(folder, "today"),
    "todays-library": lambda folder: c_caller(folder, "today", "today"),
    "todays-python": lambda folder: python_caller(folder, "today"),
    "later-command": lambda folder: CommandCaller(folder, "later"),
}
MODELS = [Case("mel", "", model="mic"), Case("spectrum", "", "kind=complex", "mic@1")]

# The short clip leaves most frames wholly in padding, and the long one is cut or in three segments.
CLIPS = {"short": voice(2345), "long": voice(33333, seed=1)}
PADDINGS = ["pad-to=24000", "segment=1"]
CLIP_WIDE = ["clamp=clip clamp-range=5", "normalize=per-mel"]


@pytest.fixture(scope="module")
def daemons():
    model = checkpoint(1, front_end="feature-rate=16000 n-fft=64 hop=32 n-mels=8")
    with daemon_starter() as start:
        started = {name: start(program=version(name).bflyd, gpus="off") for name in VERSIONS}
        for daemon in started.values():
            daemon.connect().import_model("mic", model).ok()
        yield started


@pytest.fixture(scope="module", params=CALLERS)
def caller(request, tmp_path_factory):
    return CALLERS[request.param](tmp_path_factory.mktemp("caller"))


@pytest.fixture(scope="module")
def released_command(tmp_path_factory):
    return CommandCaller(tmp_path_factory.mktemp("command"), "released")


@pytest.fixture(scope="module")
def cases(released_command):
    plain = preset_cases(released_command.program) + MODELS
    plain += [Case("mel", preset, step) for preset in ("kaldi", "icefall") for step in CLIP_WIDE]
    return plain + [
        case._replace(settings=f"{case.settings} {padding}")
        for case in plain
        for padding in PADDINGS
        if case.output in ("mel", "spectrum")
    ]


@pytest.mark.parametrize("name", VERSIONS[1:])
def test_descriptions_are_those_of_the_release(daemons, cases, name):
    with daemons["released"].connect() as old, daemons[name].connect() as new:
        for case in cases:
            described = case.describe(new)
            described.ClearField("segment_valid_frames")  # The release has no such field.
            assert described == case.describe(old)


@pytest.mark.parametrize("name", VERSIONS)
@pytest.mark.parametrize("mode", ["clip", "deferred"])
def test_clips_and_finished_streams_have_the_released_bits(caller, daemons, cases, mode, name):
    with daemons["released"].connect() as released:
        for samples in CLIPS.values():
            expected = clips_over_the_wire(released, samples, cases)
            assert_same_results(caller(daemons[name], samples, cases, mode), expected)


@pytest.mark.parametrize("name", VERSIONS)
def test_running_streams_have_the_released_bits(caller, daemons, cases, released_command, name):
    with daemons["released"].connect() as released:
        clip_wide = [case for case in cases if case.describe(released).clip_wide]
    expected = released_command(daemons["released"], CLIPS["long"], clip_wide, "running")
    assert_same_results(caller(daemons[name], CLIPS["long"], clip_wide, "running"), expected)


def test_the_release_refuses_tables_and_leaves_them_stored(start_daemon, home):
    def start(name):
        return start_daemon(program=version(name).bflyd, state_dir=home / "kept", gpus="off")

    clip = CLIPS["short"]
    tables, plain = features("kaldi", model="tables"), features("kaldi", model="plain")
    daemon = start("today")
    with daemon.connect() as client:
        client.import_model("tables", pack({"window": np.ones(400, np.float32)})).ok()
        client.import_model("plain", pack({"freq_mask": np.ones(1024, np.float32)})).ok()
        exported = client.call(export_model={"model": "tables"}).ok().payload
        expected = client.compute(clip, tables).ok().payload
    daemon.stop()

    daemon = start("released")
    with daemon.connect() as client:
        client.import_model("again", exported).expect(pb.STATUS_UNSUPPORTED, "format 2")
        refusal = client.compute(clip, tables)
        assert refusal.status != pb.STATUS_OK and "format 2" in refusal.message
        client.compute(clip, plain).ok()
        assert len(client.list_models()) == 2
    daemon.stop()

    with start("today").connect() as client:
        assert client.compute(clip, tables).ok().payload == expected
