"""float16, a result for each channel, and valid frames: through a daemon and in-process."""

import asyncio
import pickle

import bfly
import numpy as np
import pytest
from harness.files import same_bits, voice
from harness.versions import version

THREE = np.stack([voice(), voice(seed=1) // 9, voice(seed=2)[::-1]])
CASES = [
    ("mel", {"preset": "whisper", "n_mels": 33}),
    ("mel", {"preset": "nemo", "segment": 0.2}),
    ("spectrum", {"kind": "complex", "n_fft": 16}),
    ("welch", {"scaling": "none"}),
    ("peaks", {"k": 3}),
]


def halved(values):
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    return np.asarray(values).astype(np.float16)


@pytest.fixture(params=["daemon", pytest.param("in-process", marks=pytest.mark.in_process)])
def way(request):
    return request.getfixturevalue("client") if request.param == "daemon" else bfly


@pytest.mark.parametrize(("output", "settings"), CASES)
def test_a_clip_in_float16(client, output, settings):
    clips = [voice(), voice(150_000)]  # through the socket, and in shared memory
    compute = getattr(client, output)
    got = compute(clips, rate=16000, dtype=np.float16, **settings)
    for each, want in zip(got, compute(clips, rate=16000, **settings), strict=True):
        assert same_bits(each, halved(want))


def test_rows_in_float16(client):
    rows = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)
    assert same_bits(client.fft(rows, dtype="float16"), halved(client.fft(rows)))
    with pytest.raises(bfly.InvalidError, match="overflows float16"):
        client.fft(rows * 1e5, dtype="float16")


@pytest.mark.parametrize(("output", "settings"), CASES)
def test_each_channel_equals_that_channel_alone(way, output, settings):
    def compute(audio, channel):
        return getattr(way, output)(audio, rate=22050, channel_axis=0, channel=channel, **settings)

    want = np.stack([compute(THREE, channel) for channel in range(3)])
    three, one = compute([THREE, THREE[1]], "each")
    assert same_bits(three, want)
    assert same_bits(one, want[1:2])


@pytest.mark.in_process
def test_a_batch_has_channels_after_its_clips():
    extractor = bfly.Extractor(preset="kaldi")
    options = {"rate": 16000, "channel_axis": 0, "channel": "each"}
    values, lengths = extractor.batch([THREE[:, :1000], THREE], **options)
    assert list(lengths) == [4, 49]
    assert same_bits(values[0, :, :4], extractor(THREE[:, :1000], **options))
    assert same_bits(values[1], extractor(THREE, **options))
    with pytest.raises(bfly.InvalidError, match="as many channels"):
        extractor.batch([THREE, THREE[:2]], **options)


def test_what_each_channel_refuses(way, client):
    broken = THREE / np.float32(32768)
    broken[2, 77] = np.nan
    with pytest.raises(bfly.InvalidError, match=r"channel 2: .*77"):
        way.welch(broken, rate=16000, channel_axis=0, channel="each")
    with pytest.raises(bfly.InvalidError, match="one for each channel"):
        client.stream(rate=16000, preset="kaldi", channels=2, channel="each")


def test_the_asyncio_client_has_both(shared_daemon, client):
    options = {"rate": 16000, "preset": "kaldi", "channel_axis": 0, "channel": "each"}

    async def compute():
        async with bfly.AsyncClient(shared_daemon.address) as other:
            return await other.mel(THREE, dtype=np.float16, **options)

    assert same_bits(asyncio.run(compute()), halved(client.mel(THREE, **options)))


def streamed(stream, samples):
    parts = [stream.push(chunk) for chunk in np.array_split(samples, 7)] + [stream.close()]
    return stream.finish(np.concatenate(parts)) if stream.description.width else parts[-1]


@pytest.mark.parametrize(("output", "settings"), CASES)
def test_a_stream_in_float16_has_the_clips_bits(client, output, settings):
    want = halved(getattr(client, output)(voice(), rate=16000, **settings))
    stream = client.stream(output, rate=16000, clip_mode="deferred", dtype=np.float16, **settings)
    got = streamed(stream, voice())
    assert same_bits(got, want.reshape(-1, 80) if "segment" in settings else want)


def test_one_push_holds_frames_of_both_types_and_odd_sizes(client):
    options = {"rate": 16000, "preset": "kaldi", "n_mels": 23}
    want = client.mel(voice(400), **options)
    streams = [client.stream(dtype=each, **options) for each in ("float16", None, "float16")]
    first, second, third = client.push({stream: voice(400) for stream in streams}).values()
    assert same_bits(first, halved(want))
    assert same_bits(second, want)
    assert same_bits(third, first)


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        ("spectrum", {"input_scale": 100}),
        ("welch", {"input_scale": 1e4}),
        ("mel", {"preset": "librosa", "divisor": 1e-4}),
    ],
)
def test_a_stream_refuses_what_overflows_float16(client, output, settings):
    stream = client.stream(output, rate=16000, clip_mode="deferred", dtype=np.float16, **settings)
    with pytest.raises(bfly.Error, match="overflows float16"):
        streamed(stream, voice())


def kaldi_frames(length):
    return 1 + (length - 400) // 160


@pytest.mark.parametrize(
    ("settings", "frames", "valid"),
    [
        ({}, 49, kaldi_frames(8123)),
        ({"pad_to": 16000}, 98, kaldi_frames(8123)),
        ({"pad_to": 4000}, 23, kaldi_frames(4000)),
        ({"pad_multiple": 8000}, 98, kaldi_frames(8123)),
        ({"frames_to": 64}, 64, kaldi_frames(8123)),
        ({"frames_multiple": 32, "stack": 2}, 32, kaldi_frames(8123) // 2),
        ({"segment": 0.2, "frames_to": 20}, 20, [18, 18, kaldi_frames(8123 - 6400)]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cut")
def test_valid_frames(way, settings, frames, valid):
    result = way.mel(voice(), rate=16000, preset="kaldi", **settings)
    assert result.shape[-2] == frames
    assert np.array_equal(result.valid_frames, valid)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).valid_frames, valid)
    assert result[1:].valid_frames is None

    if way is bfly:
        stream = bfly.Extractor(preset="kaldi", **settings).stream(rate=16000)
    else:
        stream = way.stream(rate=16000, preset="kaldi", **settings)
    assert stream.valid_frames is None
    streamed(stream, voice())
    assert np.array_equal(stream.valid_frames, valid)


@pytest.mark.parametrize("length", [0, 1])
def test_what_min_samples_adds_is_valid(way, length):
    result = way.mel(voice()[:length], rate=16000, preset="kaldi", min_samples=1000)
    assert result.valid_frames == len(result) == kaldi_frames(1000)


def test_ready_made_frames_are_valid_however_many_requests_they_take(start_daemon, connect):
    small = connect(start_daemon(max_payload="64KiB"))
    for count in (3, 300):
        rows = np.zeros((count, 64), np.float32)
        assert small.from_frames(rows, output="spectrum").valid_frames == count


@pytest.mark.in_process
def test_a_batch_gives_each_clips_valid_frames():
    extractor = bfly.Extractor(preset="kaldi", pad_to=16000)
    values, lengths = extractor.batch([voice(1000), voice()], rate=16000)
    assert list(lengths) == [98, 98]
    assert list(values.valid_frames) == [kaldi_frames(1000), kaldi_frames(8123)]


def test_a_clip_too_large_for_one_request_keeps_its_form(start_daemon, connect, client):
    small = connect(start_daemon(max_payload="1M"))
    options = {"rate": 16000, "segment": 3, "kind": "complex", "dtype": np.float16}
    got, want = (each.spectrum(voice(200_000), **options) for each in (small, client))
    assert same_bits(got, want)
    assert list(got.valid_frames) == list(want.valid_frames) == [372] * 4 + [59]


@pytest.mark.slow
def test_a_released_daemons_reply_is_not_misread(start_daemon, connect):
    old = connect(start_daemon(program=version("released").bflyd))
    with pytest.raises(bfly.UnsupportedError, match="too old to give float16"):
        old.mel(voice(), rate=16000, preset="kaldi", dtype=np.float16)
    with pytest.raises(bfly.UnsupportedError, match="too old to give float16"):
        old.stream(rate=16000, preset="kaldi", dtype=np.float16)
    assert old.mel(voice(), rate=16000, preset="whisper", pad_to=48000).valid_frames is None
