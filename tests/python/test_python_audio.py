"""The inverse STFT and the filter, in-process and through the daemon."""

import asyncio
import contextlib

import bfly
import numpy as np
import pytest
from harness.checkpoints import pack
from harness.files import same_bits, voice
from harness.programs import CAN_LOAD_ENGINE, ROOT
from harness.wire import noise_clip

TORCH = np.load(ROOT / "tests/fixtures/istft.npz")
FRAMING = {"rate": 16000, "n_fft": 64, "hop": 16}
CENTRED = FRAMING | {"edges": "reflect"}
KALDI = (
    "feature-rate=16000 n-fft=512 win=400 hop=160 align=left detrend=mean preemphasis=0.97 "
    "input-scale=32768 window=povey n-mels=80"
)


class InProcess:
    istft, filter, spectrum = map(staticmethod, (bfly.istft, bfly.filter, bfly.spectrum))

    @staticmethod
    def stream(output, *, rate, length=None, **settings):
        return bfly.Extractor(output, **settings).stream(rate=rate, length=length)


@pytest.fixture(params=[pytest.param("engine", marks=pytest.mark.in_process), "daemon"])
def way(request):
    return InProcess if request.param == "engine" else request.getfixturevalue("client")


def error_of(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def random_spectrum(frames, bins=33):
    return noise_clip(2 * frames * bins).view(np.complex64).reshape(frames, bins)


def masked(gains, **metadata):
    return pack({"freq_mask": np.repeat(gains, 2).astype(np.float32)}, **metadata)


def streamed(stream, values, seed, most):
    random, pieces, at = np.random.default_rng(seed), [], 0
    while at < len(values):
        count = random.integers(most + 1)
        pieces.append(stream.push(values[at : at + count]))
        at += count
    return np.concatenate([*pieces, stream.close()])


@pytest.mark.parametrize("case", [name for name in TORCH if "->" not in name])
def test_it_equals_torch(way, case):
    settings = dict(pair.split("=") for pair in case.split())
    length = int(settings.pop("length", 0)) or None
    pads = length == 90
    with pytest.warns(match="last 18 samples") if pads else contextlib.nullcontext():
        audio = way.istft(TORCH[case], rate=8000, length=length, **settings)
    assert error_of(audio, TORCH[f"{case} -> audio"]) < 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "whisper"},
        {"preset": "hifigan"},
        {"win": 400, "align": "left", "hop": 160, "edges": "mirror", "input_scale": 32768},
        {"n_fft": 77, "hop": 20, "window": "hamming", "edges": "zeros", "pad": 90},
    ],
)
def test_the_settings_that_made_a_spectrum_undo_it(way, settings):
    samples, settings = noise_clip(5120), settings | {"rate": 16000, "kind": "complex"}
    spectrum = way.spectrum(samples, **settings)
    assert error_of(way.istft(spectrum, length=5100, **settings), samples[:5100]) < 1e-6
    again = way.spectrum(way.istft(spectrum, **settings), **settings, drop_last=False)
    assert again.shape == spectrum.shape


@pytest.mark.parametrize(
    "source",
    [
        {"resampler": "ffmpeg", "feature_rate": 16000, "gate_threshold": 0.3, "lookahead": 3},
        {"pad_multiple": 128, "min_samples": "20ms", "round_frames": 7, "magnitude_epsilon": 0},
        {"pad_to": 640, "pad_with": "repeats", "segment": 0},
        {"speed": 1.1, "dither": 0.1, "dither_seed": 4},
    ],
)
def test_what_chose_the_audio_makes_no_difference_to_its_inverse(way, source):
    spectrum = way.spectrum(noise_clip(300), kind="complex", **CENTRED | source)
    plain, audio = way.istft(spectrum, **CENTRED), way.istft(spectrum, **CENTRED | source)
    assert same_bits(audio, plain)
    assert audio.origin.settings_hash == plain.origin.settings_hash


def test_channels_and_padding_come_back(way):
    stereo = noise_clip(600).reshape(300, 2)
    padded = np.pad(stereo.T, [(0, 0), (0, 84)])
    for channel, expected in [(1, padded[1]), ("each", padded)]:
        settings = CENTRED | {"pad_multiple": 128, "channel_axis": 1, "channel": channel}
        spectrum = way.spectrum(stereo, kind="complex", **settings)
        assert error_of(way.istft(spectrum, **settings), expected) < 1e-6
        assert error_of(way.istft(spectrum, length=300, **settings), expected[..., :300]) < 1e-6
    with pytest.raises(bfly.InvalidError, match="channels, frames, bins"):
        way.istft(spectrum[0], **settings)


def test_a_spectrum_may_be_pairs_as_in_float16(way):
    pairs = way.spectrum(noise_clip(256), kind="complex", dtype=np.float16, **CENTRED)
    audio = way.istft(pairs.astype(np.float32).view(np.complex64)[..., 0], **CENTRED)
    assert same_bits(way.istft(pairs, **CENTRED), audio)
    assert same_bits(streamed(way.stream("istft", **CENTRED), pairs, 0, 3), audio)


@pytest.mark.in_process
def test_a_clip_mode_makes_no_difference_to_audio():
    extractor, samples = bfly.Extractor("filter", n_fft=64, dtype=np.float16), noise_clip(300)
    stream = extractor.stream(rate=16000, clip_mode="deferred")
    assert same_bits(stream.finish(stream.close(samples)), extractor(samples, rate=16000))


def test_a_sample_under_no_window_is_zero(way):
    samples = noise_clip(256)
    with pytest.warns(match="first sample"):
        audio = way.istft(way.spectrum(samples, kind="complex", **FRAMING), **FRAMING)
    assert audio[0] == 0
    assert error_of(audio[8:-8], samples[8:-8]) < 1e-6


@pytest.mark.parametrize("length", [None, 100, 650])
@pytest.mark.parametrize("pad", [32, 0, 100])
def test_an_inverse_stream_gives_the_clips_bits(way, length, pad):
    settings = CENTRED | {"window": "hamming", "pad": pad, "length": length}
    spectrum = random_spectrum(45)
    audio = streamed(way.stream("istft", **settings), spectrum, pad, 3)
    assert same_bits(audio, way.istft(spectrum, **settings))


@pytest.mark.parametrize("length", [0, 1, 63, 3001])
def test_a_filter_without_a_model_gives_the_audio_back(way, length):
    samples = noise_clip(length)
    with contextlib.nullcontext() if length else pytest.warns(match="too short"):
        np.testing.assert_allclose(way.filter(samples, **FRAMING), samples, atol=1e-6)


def test_a_filter_applies_its_mask_at_its_models_rate(way):
    """The upper half of the mask is not read, as it is not for mel."""
    model = masked(np.r_[np.full(100, 0.5), np.zeros(157), np.ones(255)], front_end=KALDI)
    times = np.arange(8000) / 32000
    low, high = np.sin(2 * np.pi * 1000 * times) / 2, np.sin(2 * np.pi * 6000 * times) / 2
    audio = way.filter(low + high, rate=32000, model=model)
    assert (audio.origin.rate, len(audio)) == (16000, 4000)
    assert error_of(audio[500:-500], low[::2][500:-500] / 2) < 1e-3


@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_filter_stream_gives_the_clips_bits(way, rate):
    model = masked(np.linspace(0, 2, 64))
    settings = {"rate": rate, "feature_rate": 16000, "resampler": "live", "win": 50, "hop": 21}
    samples = noise_clip(1500)
    audio = streamed(way.stream("filter", model=model, **settings), samples, rate, 90)
    assert same_bits(audio, way.filter(samples, model=model, **settings))


def test_what_cannot_be_undone_is_refused(way):
    spectrum = random_spectrum(40)
    for values, settings, cause in [
        (spectrum, {"hop": 64}, "leave gaps: sample 0 of each hop"),
        (spectrum, {"hop": 65, "window": "none"}, "leave gaps"),
        (spectrum, {"kind": "power"}, "lost their phase"),
        (spectrum, {"preset": "kaldi", "win": 64}, "cannot undo detrend"),
        (spectrum, {"preemphasis": 0.9}, "cannot undo preemphasis"),
        (spectrum, {"feature_rate": 8000}, "cannot be resampled"),
        (spectrum, {"segment": 1}, "each segment's spectrum by itself"),
        (spectrum.T, {}, "have 40 bins, but n-fft=64 gives 33"),
        (abs(spectrum), {}, "must be complex"),
        (spectrum[0], {}, "shape"),
    ]:
        with pytest.raises(bfly.InvalidError, match=cause):
            way.istft(values, **CENTRED | settings)
    with pytest.raises(bfly.TooLargeError, match="limit of 128"):
        way.filter(voice(), rate=16000, hop=3)
    with pytest.raises(bfly.Error, match=r"of memory|past the spectrum's end"):
        way.istft(spectrum, length=1 << 47, **CENTRED)
    with pytest.raises(bfly.InvalidError, match="only an inverse STFT takes a length"):
        way.stream("filter", length=5, **FRAMING)


@pytest.mark.parametrize("length", [None, 10, 500])
@pytest.mark.parametrize("frame", [0, 39])
def test_a_value_that_is_not_finite_is_located(way, frame, length):
    spectrum = random_spectrum(40).copy()
    spectrum[frame, 32] = complex(0, np.nan)
    with pytest.raises(bfly.InvalidError, match=f"bin 32 of frame {frame} is NaN"):
        way.istft(spectrum, length=length, **CENTRED)


def test_a_refused_chunk_leaves_an_inverse_stream_as_it_was(way):
    spectrum, stream = random_spectrum(12), way.stream("istft", **CENTRED)
    first = stream.push(spectrum[:5])
    with pytest.raises(bfly.InvalidError, match="bin 0 of frame 5 is infinite"):
        stream.push(np.full((1, 33), np.inf, np.complex64))
    with pytest.raises(bfly.InvalidError, match="33"):
        stream.push(spectrum[5:, :32])
    assert same_bits(np.r_[first, stream.close(spectrum[5:])], way.istft(spectrum, **CENTRED))

    with pytest.raises(bfly.InvalidError, match="past the spectrum's end"):
        way.stream("istft", length=1 << 40, **CENTRED).close(spectrum)


@pytest.mark.in_process
def test_lists_and_torchs_layout():
    spectra = [random_spectrum(9), random_spectrum(20)]
    alone = [bfly.istft(each, length=120, **CENTRED) for each in spectra]
    together = bfly.istft([each.T for each in spectra], transpose=True, length=120, **CENTRED)
    assert all(map(same_bits, together, alone))

    clips = [noise_clip(100), noise_clip(130)]
    batch, lengths = bfly.Extractor("filter", n_fft=64).batch(clips, rate=16000)
    np.testing.assert_allclose(batch, [np.r_[clips[0], np.zeros(30)], clips[1]], atol=1e-6)
    assert list(lengths) == [100, 130]


def test_long_input_is_cut_for_the_workers_and_the_payload(start_daemon, connect, client):
    small = connect(start_daemon(max_payload="64KiB", max_batch_frames=16))
    spectrum, samples = random_spectrum(600), noise_clip(30000)
    for count in (200, 600):
        options = CENTRED | {"length": 16 * count}
        expected = (InProcess if CAN_LOAD_ENGINE else client).istft(spectrum[:count], **options)
        assert same_bits(small.istft(spectrum[:count], **options), expected)
    assert same_bits(small.filter(samples, **FRAMING), client.filter(samples, **FRAMING))


def test_a_length_takes_room_only_for_the_zeros_that_it_adds(start_daemon, connect, client):
    small, spectrum = connect(start_daemon(max_payload="64KiB")), random_spectrum(1300)
    options = CENTRED | {"length": 20700}
    assert same_bits(small.istft(spectrum, **options), client.istft(spectrum, **options))

    stream = small.stream("istft", **options)
    first = stream.push(spectrum[:200])
    with pytest.raises(bfly.TooLargeError, match=r"adds 17484 zeros .* max_payload of 65536"):
        stream.close()
    with pytest.warns(match="last 15884 samples"):
        audio = np.r_[first, stream.push(spectrum[200:300]), stream.close()]
    assert len(audio) == 20700
    assert not audio[-15884:].any()


def test_a_filter_stream_follows_a_swap(start_daemon, connect):
    client, samples = connect(start_daemon()), noise_clip(2000)
    client.import_model(masked(np.ones(64)), name="gain")
    stream = client.stream("filter", rate=16000, model="gain")
    before = stream.push(samples[:1000])
    client.import_model(masked(np.full(64, 3)), name="gain")
    after = stream.close(samples[1000:])
    assert (before.origin.model_version, after.origin.model_version) == (1, 2)
    assert len(before) > 1000 - 64
    assert error_of(np.r_[before, after / 3], samples) < 1e-6


@pytest.mark.parametrize("output", ["istft", "filter"])
def test_streams_move(client, connect, shared_daemon, output):
    inverts = output == "istft"
    values, settings = (random_spectrum(30), CENTRED) if inverts else (noise_clip(900), FRAMING)
    stream = client.stream(output, **settings)
    first = stream.push(values[: len(values) // 2])
    resume = stream.move(connect(shared_daemon)) // (33 if inverts else 1)
    assert resume > 0
    whole = getattr(client, output)(values, **settings)
    assert same_bits(np.r_[first, stream.close(values[resume:])], whole)


def test_the_asyncio_client(client, shared_daemon):
    async def both(spectrum):
        async with bfly.AsyncClient(shared_daemon.address) as other:
            stream = await other.stream("istft", **CENTRED)
            return await other.istft(spectrum, **CENTRED), await stream.close(spectrum)

    expected = client.istft(random_spectrum(9), **CENTRED)
    assert all(same_bits(each, expected) for each in asyncio.run(both(random_spectrum(9))))
