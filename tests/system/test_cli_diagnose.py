"""diagnose names the settings behind the peers' features, and no others."""

import json
import shlex

import numpy as np
import pytest
from harness.programs import ROOT

FIXTURES = ROOT / "tests/fixtures"
CASES = json.loads((FIXTURES / "cases.json").read_text())
PRESETS = [name for name, case in CASES.items() if case["arguments"].endswith(f"--preset {name}")]
CLIP = FIXTURES / "clip-16000.wav"


@pytest.fixture
def diagnose(bfly, shared_daemon, tmp_path):
    def run(features, *flags, audio=CLIP, status=0):
        np.save(tmp_path / "theirs.npy", features)
        words = (audio, "theirs.npy", "--connect", shared_daemon.address, *flags)
        return bfly("diagnose", *words, status=status)

    return run


def named(run):
    found = json.loads(run.stdout)
    assert found["match"]
    return found["preset"], found["overrides"], found["transpose"]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_named(diagnose, preset):
    audio = FIXTURES / CASES[preset]["arguments"].split()[1]
    run = diagnose(np.load(FIXTURES / f"{preset}.npy"), "--json", audio=audio)
    assert named(run) == (preset, {}, False)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_any_layout_and_type(diagnose, dtype):
    features = np.load(FIXTURES / "whisper.npy").astype(dtype).T
    for saved in (features[None], np.ascontiguousarray([features, features + 1])):
        assert named(diagnose(saved, "--json")) == ("whisper", {}, True)


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("whisper", {"pad-to": "480000"}),
        ("kaldi", {"window": "hann", "fmax": "7000"}),
        ("whisper", {"window": "hamming", "mel-norm": "none"}),
    ],
)
def test_the_printed_command_reproduces_a_change(
    diagnose, bfly, shared_daemon, tmp_path, preset, overrides
):
    audio = tmp_path / "it's a clip.wav"
    audio.write_bytes(CLIP.read_bytes())
    flags = [f"--{name}={value}" for name, value in overrides.items()]
    aim = ("--connect", shared_daemon.address)
    bfly("mel", audio, "--preset", preset, *flags, "--transpose", "-o", "want.npy", *aim)
    want = np.load(tmp_path / "want.npy")
    verdict, _, command, *_ = diagnose(want, audio=audio).stdout.splitlines()
    assert verdict.endswith(f": {preset} with " + " ".join(flag[2:] for flag in flags))
    bfly(*shlex.split(command)[1:], *aim)
    assert np.array_equal(np.load(tmp_path / "bfly.npy"), want)


def test_noise_is_no_match(diagnose):
    features = np.load(FIXTURES / "kaldi.npy")
    noise = np.random.default_rng(0).standard_normal(features.shape)
    assert "nothing matches" in diagnose(noise, status=1).stderr


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (np.zeros((40, 80)), "all its values are equal"),
        (np.full((40, 80), -np.inf), "[0, 0] is -inf"),
        (np.eye(3), "at least 8 frames"),
        (np.ones((40, 80), complex), "not a real matrix"),
        (np.ones(80), "not a real matrix"),
    ],
)
def test_features_that_tell_nothing(diagnose, features, cause):
    assert cause in diagnose(features, status=1).stderr
