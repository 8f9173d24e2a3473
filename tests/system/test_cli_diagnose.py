"""diagnose names the settings behind the peers' features, and no others."""

import json
import shlex
import wave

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


@pytest.fixture
def telling(tmp_path):
    """Speech that is loud at both ends and has digital silence, which leaves nothing open."""
    words, rate = read(CLIP)
    with wave.open(str(tmp_path / "telling.wav"), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.concatenate([words, np.zeros(3000, np.int16), words[:3000]]).tobytes())
    return tmp_path / "telling.wav"


@pytest.fixture
def features_of(shared_daemon):
    client = shared_daemon.connect()

    def compute(audio, name):
        preset, _, overrides = name.partition(" ")
        samples, rate = read(audio)
        return client.mel(samples, preset, rate, settings=overrides)

    return compute


def read(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16), file.getframerate()


def named(run):
    found = json.loads(run.stdout)
    assert found["match"]
    return found["preset"], found["overrides"], found["transpose"]


def test_every_preset_is_a_match(diagnose, bfly, features_of, telling):
    presets = json.loads(bfly("presets", "--json").stdout)
    for name in (each["name"] for each in presets if each["command"] == "mel"):
        output = diagnose(features_of(telling, name), audio=telling).stdout
        assert output.startswith(f"Match: {name}\n"), output


@pytest.mark.parametrize(
    "name",
    [
        "kaldi stack=3",
        "sensevoice stack=5 stack-hop=3",
        "kaldi deltas=2 normalize=mean",
        "librosa-mfcc deltas=2 delta-window=9 delta-kind=savitzky-golay",
        "kaldi moving-mean=20",
        "kaldi energy=raw energy-floor=1",
        "kaldi-mfcc n-mels=40 n-mfcc=20",
        "kaldi pcen=0.06",
        "clap fmin=50",
        "kaldi resampler=ffmpeg feature-rate=8000 n-fft=256 win=200 hop=80",
    ],
)
def test_the_stages_are_found(diagnose, features_of, telling, name):
    features = features_of(telling, name)
    preset, overrides, _ = named(diagnose(features, "--json", audio=telling))
    found = " ".join([preset, *(f"{key}={value}" for key, value in overrides.items())])
    assert len(overrides) <= name.count("=")
    assert np.array_equal(features_of(telling, found), features)


@pytest.mark.parametrize(
    ("audio", "name", "rival", "needs"),
    [
        (CLIP, "speecht5", "log-floor=1e-13", "digital silence"),
        (FIXTURES / "clip-24000.wav", "vocos", "f5-tts", "digital silence"),
        (ROOT / "samples/speech.wav", "whisper", "edges=zeros", "loud at its start or its end"),
        (CLIP, "kaldi frames-multiple=64", "frames-to=64", "outlasts these features"),
        (CLIP, "kaldi moving-mean=300", "moving-mean=38", "outlasts these features"),
        (CLIP, "ast-1024 frames-to=32", "frames-to=32", "shorter than these features"),
        (CLIP, "kaldi pad-multiple=16000", "pad-multiple=16000", "outlasts these features"),
        (CLIP, "kaldi stack=2 frames-multiple=2", "frames-multiple=2", "fill the last stack"),
    ],
)
def test_it_says_what_the_audio_cannot_tell(diagnose, features_of, audio, name, rival, needs):
    features = features_of(audio, name)
    verdict, *lines = diagnose(features, audio=audio).stdout.splitlines()
    assert verdict.startswith("Fits, but this audio cannot confirm it: ")
    assert any(f" from {rival}. " in line and needs in line for line in lines), lines
    found = json.loads(diagnose(features, "--json", audio=audio).stdout)
    assert found["match"] and not found["certain"]
    assert rival in [each["rival"] for each in found["rivals"]]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_peers_own_features_are_named(diagnose, preset):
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
    diagnose, bfly, shared_daemon, tmp_path, telling, preset, overrides
):
    audio = tmp_path / "it's a clip.wav"
    audio.write_bytes(telling.read_bytes())
    flags = [f"--{name}={value}" for name, value in overrides.items()]
    aim = ("--connect", shared_daemon.address)
    bfly("mel", audio, "--preset", preset, *flags, "--transpose", "-o", "want.npy", *aim)
    want = np.load(tmp_path / "want.npy")
    verdict, _, command, *_ = diagnose(want, audio=audio).stdout.splitlines()
    assert verdict == f"Match: {preset} with " + " ".join(flag[2:] for flag in flags)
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
