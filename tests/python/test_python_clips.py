"""Whole clips: against the peers' outputs and numpy, in every form that callers hold them."""

import json
import os
import pickle
import wave

import bfly
import numpy as np
import pytest
from harness.files import same_bits, voice
from harness.programs import ROOT
from harness.wire import features, noise_clip

FIXTURES = ROOT / "tests/fixtures"
KALDI = {"rate": 16000, "preset": "kaldi"}


@pytest.mark.parametrize("preset", ["whisper", "kaldi", "nemo"])
def test_presets_match_their_peers(client, preset):
    with wave.open(str(FIXTURES / "clip-16000.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    got, want = client.mel(samples, rate=16000, preset=preset), np.load(FIXTURES / f"{preset}.npy")
    bounds = json.loads((FIXTURES / "cases.json").read_text())[preset]["bounds"]
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= bounds["max"]


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return voice()


@pytest.mark.parametrize(
    "audio",
    [
        voice().astype(">i2"),
        voice().astype(np.int32) << 16,
        voice() / np.float32(32768),
        voice() / np.float64(32768),
        np.repeat(voice(), 2)[::2],
        voice()[None, :],
        voice()[:, None],
        Foreign(),
    ],
)
def test_every_form_of_a_clip_gives_the_same_bits(client, audio):
    assert same_bits(client.mel(audio, **KALDI), client.mel(voice(), **KALDI))


def test_channels(client):
    left, right = noise_clip(4000, 1), noise_clip(4000, 2)
    stereo = np.stack([left, right])
    alone = client.mel(right, **KALDI)
    assert same_bits(client.mel(stereo, channel_axis=0, channel=1, **KALDI), alone)
    assert same_bits(client.mel(stereo.T, channel_axis=-1, channel=1, **KALDI), alone)
    with pytest.warns(bfly.DaemonWarning, match="only the first"):
        mixed = client.mel(stereo, channel_axis=0, **KALDI)
    np.testing.assert_allclose(mixed, client.mel((left + right) / 2, **KALDI), atol=1e-4)


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        (np.zeros((2, 900)), {}, "channel_axis=0 for"),
        (np.zeros((2, 900)), {"channel_axis": 1}, "900 channels"),
        (np.zeros((2, 900)), {"channel_axis": 0, "channel": 2}, "no channel 2"),
        (np.zeros(900, np.int64), {}, "int64 have no known scale"),
        ([0.1, 0.2], {}, "a list holds clips"),
        ("speech.wav", {}, "decode 'speech.wav' first"),
        (np.zeros(900), {"rate": 0.5}, "rate must be"),
        (np.zeros(900), {"n_mells": 3}, "n.mells"),
        (np.zeros(900), {"window": "hann n-mels=3"}, "one word"),
        (np.r_[np.zeros(700), 1e300, np.zeros(900)], {}, "700"),
        ([np.zeros(900), np.full(900, np.nan)], {}, "^clip 1: "),
    ],
)
def test_bad_input_is_named_and_the_client_goes_on(client, audio, options, cause):
    with pytest.raises(bfly.InvalidError, match=cause):
        client.mel(audio, **(KALDI | options))
    assert client.mel(voice(), **KALDI).shape == (49, 80)


def test_settings_are_keywords(client):
    settings = {"n_mels": np.int64(40), "fmax": 7600.5, "hop": 0.02 * 16000, "drop_last": True}
    resolved = client.describe(preset="kaldi", window=None, **settings)
    assert [resolved.settings[name] for name in settings] == ["40", "7600.5", "320", "on"]
    assert client.mel(voice(), **KALDI, **settings).origin == resolved.origin


def test_results_carry_their_origin_and_act_as_arrays(client):
    result = client.mel(voice(), **KALDI)
    assert (result.origin.kernel, result.origin.rate, result.origin.n_fft) == ("exact", 16000, 512)
    assert pickle.loads(pickle.dumps(result[3:].T)).origin == result.origin
    assert type(result + 1) is np.ndarray and type(result.max()) is np.float32
    result *= 2
    assert result.origin.device == "cpu"


def test_a_warning_points_at_the_caller(client):
    with pytest.warns(bfly.DaemonWarning, match="cancel") as caught:
        client.mel(np.stack([noise_clip(), -noise_clip()]), channel_axis=0, **KALDI)
    assert caught[0].filename == __file__


def test_ragged_clips_have_the_bits_of_each_alone(client, shared_daemon):
    clips = [noise_clip(count, count) for count in [0, 1, 399, 90000, *range(400, 9000, 57), 70000]]
    raw = shared_daemon.connect()
    with pytest.warns(bfly.DaemonWarning, match="^clip [012]: the audio is too short"):
        results = client.mel(clips, **KALDI)
    for got, clip in zip(results, clips, strict=True):
        assert same_bits(got, raw.compute(clip, features("kaldi")).array())
    assert client.mel([], **KALDI) == []


def test_spectra_welch_peaks_and_filters(client):
    samples = voice().astype(np.float64) / 32768
    framing = {"rate": 16000, "n_fft": 64, "hop": 32, "edges": "none", "detrend": "none"}
    frames = np.lib.stride_tricks.sliding_window_view(samples, 64)[::32]
    want = np.fft.rfft(frames * np.hanning(65)[:-1])
    np.testing.assert_allclose(client.spectrum(samples, kind="complex", **framing), want, atol=1e-5)
    power = client.welch(samples, scaling="none", **framing)
    assert power.shape == (33,) and power.argmax() == 4
    peaks = client.peaks(samples, k=2, local_maxima=True, **framing)
    assert list(peaks[:, 0] * peaks.origin.rate / peaks.origin.n_fft) == [1000, 3000]

    bank = client.filters(preset="torchaudio", rate=16000, n_mels=20)
    settings = {"rate": 16000, "preset": "torchaudio", "n_mels": 20, "log": "none"}
    spectrum = client.spectrum(samples, rate=16000, preset="torchaudio")
    np.testing.assert_allclose(client.mel(samples, **settings), spectrum @ bank.T, rtol=1e-4)


def test_fft_of_any_shape_and_size(start_daemon, connect):
    client = connect(start_daemon(max_payload="64KiB"))
    rows = noise_clip(3 * 200 * 64).reshape(3, 200, 64)
    spectra = client.fft(rows)
    np.testing.assert_allclose(spectra, np.fft.fft(rows), atol=1e-5)
    np.testing.assert_allclose(client.fft(spectra, inverse=True) / 64, rows, atol=1e-6)
    assert list(client.fft([1, 2, 3, 4])) == [10, -2 + 2j, -2, -2 - 2j]


@pytest.mark.parametrize(
    ("method", "count", "options"),
    [
        ("mel", 200_000, {"preset": "whisper"}),
        ("mel", 200_000, {"preset": "nemo", "rate": 44100}),
        ("mel", 200_000, {"preset": "whisper", "segment": 1}),
        ("spectrum", 16_000, {"kind": "complex", "hop": 32}),  # Only its result is too large.
        ("welch", 200_000, {}),
        ("peaks", 200_000, {"k": 3}),
    ],
)
def test_clips_past_the_limit_stream_by_themselves(
    client, start_daemon, connect, method, count, options
):
    small = connect(start_daemon(max_payload="128KiB"))
    clips, options = [voice(900), voice(count), voice(901)], {"rate": 16000} | options
    got, want = (getattr(each, method)(clips, **options) for each in (small, client))
    assert all(map(same_bits, got, want)) and got[1].origin == want[1].origin


def test_faults_in_clips_past_the_limit(start_daemon, connect):
    client = connect(start_daemon(max_payload="128KiB"))
    samples = noise_clip(200_000)
    with pytest.raises(bfly.TooLargeError, match="whole clips"):
        client.welch(samples, rate=16000, segment=1)
    samples[150_000] = np.nan
    with pytest.raises(bfly.InvalidError, match="150000"):
        client.mel(samples, **KALDI)


def metric(client, start):
    lines = client.status()["metrics"].splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(start))


def socket_bytes(client, way="received"):
    return metric(client, f"bfly_{way}_bytes")


def test_large_clips_go_through_shared_memory(client, shared_daemon, connect):
    clips = [noise_clip(100_000 * (1 + seed % 3), seed) for seed in range(12)]
    want = connect(shared_daemon.tcp_address).mel(clips, **KALDI)
    before = socket_bytes(client)
    got = client.mel(clips, **KALDI) + [client.mel(clip, **KALDI) for clip in clips]
    assert socket_bytes(client) - before < 20_000
    assert all(map(same_bits, got, want + want))


@pytest.mark.parametrize(
    ("method", "count", "options"),
    [
        ("mel", 1600, {"preset": "whisper", "pad_to": 480_000}),
        ("mel", 17_000, {"preset": "whisper", "rate": 8000, "segment": 30}),
        ("mel", 30_000, {"preset": "librosa", "rate": 8000, "hop": 16}),
        ("spectrum", 100_000, {"kind": "complex", "hop": 32}),
    ],
)
def test_large_results_go_through_shared_memory(
    client, shared_daemon, connect, method, count, options
):
    clip, options = voice(count), {"rate": 16000} | options
    remote = connect(shared_daemon.tcp_address)
    want = getattr(remote, method)(clip, **options)
    before = socket_bytes(remote, "sent")  # Its own loop has counted all of that reply by now.
    assert same_bits(getattr(client, method)(clip, **options), want)
    assert socket_bytes(client, "sent") - before < 50_000 < want.nbytes


def test_a_region_has_the_pages_that_its_requests_need():
    region = bfly._shared.Region(1, 8 << 20, 3 << 20)
    assert 3 << 20 <= os.fstat(region.descriptor).st_blocks * 512 <= 4 << 20
    region.allocate(5_000_001)
    assert 5_000_001 <= os.fstat(region.descriptor).st_blocks * 512 <= 6 << 20


def test_short_clips_with_large_results_leave_little_memory_shared(start_daemon, connect):
    daemon = start_daemon(memory_limit="64MiB", max_payload="16MiB")
    clips, options = [voice(1600)] * 32, {"rate": 16000, "preset": "whisper", "pad_to": 480_000}
    first = connect(daemon)
    want = first.mel(clips, **options)[0]
    assert metric(first, "bfly_memory_used_bytes") < 10 << 20

    # One that is refused a region gives up its others, and does not ask again for each clip.
    for client in [connect(daemon) for _ in range(18)]:
        assert all(same_bits(got, want) for got in client.mel(clips, **options))
    assert 1 <= metric(first, 'bfly_requests_total{kind="share",status="overloaded"}') <= 18


def test_a_result_too_large_to_share_still_comes(client, shared_daemon, connect):
    clip, options = noise_clip(100_000), {"rate": 16000, "kind": "complex", "hop": 4}
    want = connect(shared_daemon.tcp_address).spectrum(clip, **options)
    assert same_bits(client.spectrum(clip, **options), want) and want.nbytes > 32 << 20


def test_deadline(client):
    with pytest.raises(bfly.DeadlineError):
        client.mel(noise_clip(1_000_000), hop=4, deadline=0.001, **KALDI)


def test_ready_made_frames(start_daemon, connect):
    client, samples = connect(start_daemon(max_payload="64KiB")), voice(16000)
    rows = np.lib.stride_tricks.sliding_window_view(samples, 400)[::160]
    want = client.mel(samples, **KALDI)
    assert same_bits(client.from_frames(rows[:40], preset="kaldi"), want[:40])
    assert same_bits(client.from_frames(rows[:40] / 32768, preset="kaldi"), want[:40])
    with pytest.warns(bfly.DaemonWarning, match="too short"):
        assert client.from_frames(rows[:0], preset="kaldi").shape == (0, 80)

    spectra = client.from_frames(rows, "spectrum", n_fft=400, window="none", kind="complex")
    np.testing.assert_allclose(spectra, np.fft.rfft(rows / 32768), atol=1e-4)
    with pytest.raises(bfly.TooLargeError, match="one request"):
        client.from_frames(rows, preset="kaldi")
    with pytest.raises(bfly.InvalidError, match="399"):
        client.from_frames(rows[:4, :399], preset="kaldi")
    with pytest.raises(bfly.InvalidError, match=r"\[frames, samples\]"):
        client.from_frames(samples, preset="kaldi")
