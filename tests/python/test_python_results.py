"""float16, a result for each channel, and valid frames: through a daemon and in-process."""

import asyncio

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


@pytest.mark.slow
def test_a_released_daemons_reply_is_not_misread(start_daemon, connect):
    old = connect(start_daemon(program=version("released").bflyd))
    with pytest.raises(bfly.UnsupportedError, match="too old to give float16"):
        old.mel(voice(), rate=16000, preset="kaldi", dtype=np.float16)
    with pytest.raises(bfly.UnsupportedError, match="too old to give float16"):
        old.stream(rate=16000, preset="kaldi", dtype=np.float16)
    assert old.mel(voice(), rate=16000, preset="whisper", pad_to=48000).valid_frames is None
