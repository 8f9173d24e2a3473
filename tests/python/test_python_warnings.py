"""Every way of calling warns of the same doubtful results, in the same words, and of no others."""

import asyncio
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import bfly
import numpy as np
import pytest
from harness.files import RATE, same_bits, voice, wav

VOICE = voice(24000)
FLOATS = (VOICE / 32768).astype("f4")
STEREO = np.stack([VOICE, voice(24000, seed=1)], axis=1)
NOISE = np.random.default_rng(0).standard_normal(len(VOICE)).astype("f4")
STREAM_FORMATS = {"float32": "f32", "int16": "s16", "int32": "s32"}
Way = Callable[..., Any]


def pieces(samples: Any) -> Iterator[Any]:
    return (samples[start : start + 320] for start in range(0, len(samples), 320))


def layout(samples: Any) -> dict[str, Any]:
    channels = samples.shape[1] if samples.ndim == 2 else 1
    return {"format": STREAM_FORMATS[samples.dtype.name], "channels": channels}


def pushed(stream: Any, samples: Any) -> Any:
    return np.concatenate([*map(stream.push, pieces(samples)), stream.close()])


def stream_in_process(samples: Any, channel: int | None = None, **settings: Any) -> Any:
    options = {"rate": RATE, "channel_axis": 1, "channel": channel}
    return pushed(bfly.Extractor(**settings).stream(**options, **layout(samples)), samples)


async def with_asyncio(address: str, streams: bool, samples: Any, **options: Any) -> Any:
    async with bfly.AsyncClient(address) as client:
        if not streams:
            return await client.mel(samples, **options)
        stream = await client.stream(**options, **layout(samples))
        frames = [await stream.push(piece) for piece in pieces(samples)]
        return np.concatenate([*frames, await stream.close()])


IN_PROCESS = [
    pytest.param(name, marks=pytest.mark.in_process) for name in ("own", "own batch", "own stream")
]


@pytest.fixture(params=[*IN_PROCESS, "clip", "stream", "asyncio clip", "asyncio stream"])
def mel(request, client, shared_daemon) -> Way:
    """Gives the features, and the warnings that came with them."""
    usual = {"rate": RATE, "channel_axis": 1}

    def batch(samples: Any, channel: int | None = None, **settings: Any) -> Any:
        return bfly.Extractor(**settings).batch([samples], channel=channel, **usual)[0][0]

    ways: dict[str, Way] = {
        "own": lambda samples, **rest: bfly.mel(samples, **usual, **rest),
        "own batch": batch,
        "own stream": stream_in_process,
        "clip": lambda samples, **rest: client.mel(samples, **usual, **rest),
        "stream": lambda samples, **rest: pushed(
            client.stream(**usual, **layout(samples), **rest), samples
        ),
    }

    def compute(samples: Any, preset: str = "kaldi", **rest: Any) -> tuple[Any, list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", bfly.DaemonWarning)
            if way := ways.get(request.param):
                values = way(samples, preset=preset, **rest)
            else:
                streams, options = "stream" in request.param, usual | rest | {"preset": preset}
                values = asyncio.run(
                    with_asyncio(shared_daemon.address, streams, samples, **options)
                )
        texts = [str(each.message) for each in caught if each.category is bfly.DaemonWarning]
        assert not any("--" in text for text in texts)
        return values, texts

    return compute


def test_a_wrong_scale_warns_once_and_input_scale_mends_it(mel):
    want, _ = mel(VOICE)
    for samples, cause, scale in [
        (VOICE.astype("f4"), "scale of 16-bit integers", 1),
        (FLOATS * np.float32(2**31), "32-bit integers", 2**-16),
        (FLOATS / 32768, "twice", 2**30),
        (VOICE.astype("i4"), "16-bit values", 2**31),
        (VOICE.astype("i4") << 8, "24-bit values", 2**23),
    ]:
        _, (text,) = mel(samples)
        assert cause in text
        got, texts = mel(samples, input_scale=scale)
        assert not texts and np.allclose(got, want, rtol=0, atol=1e-4)


def test_a_wrong_scale_is_found_after_silence_and_in_one_channel(mel):
    late = np.concatenate([np.zeros(20000, "f4"), VOICE[:4000].astype("f4")])
    assert len(mel(late)[1]) == 1
    pair = np.stack([FLOATS, VOICE.astype("f4")], axis=1)
    assert [len(mel(pair, channel=channel)[1]) for channel in (0, 1)] == [0, 1]
    assert len(mel(VOICE.astype("f4"), "icefall", input_scale=32768)[1]) == 1


def test_ordinary_audio_is_not_doubted(mel):
    dither = np.sign(NOISE).astype("i2")
    ordinary = {
        "clipped": np.clip(FLOATS * 100, -1, 1),
        "over 1": FLOATS * 4,
        "deviation of 1": NOISE,
        "quiet": FLOATS / 1000,
        "silence": np.zeros(8000, "f4"),
        "silence in s32": np.zeros(8000, "i4"),
        "what a decoder leaves of silence": NOISE * np.float32(1e-20),
        "dither": dither.astype("f4") / 32768,
        "dither in s32": dither.astype("i4") << 16,
        "s32": VOICE.astype("i4") << 16,
        "a faint start": np.concatenate([NOISE * np.float32(1e-6), FLOATS[:2000]]),
        "a faint start in s32": np.concatenate([NOISE * 1000, FLOATS[:2000] * 2**31]).astype("i4"),
        "equal channels": np.stack([FLOATS] * 3, axis=1),
    }
    assert {name: texts for name, each in ordinary.items() if (texts := mel(each)[1])} == {}


def test_a_new_rate_warns_unless_the_frames_were_set_too(mel):
    got, (text,) = mel(VOICE, feature_rate=8000)
    assert "win to 200 and hop to 80" in text
    meant, texts = mel(VOICE, feature_rate=8000, hop=160)
    assert not texts and same_bits(got, meant)
    assert not mel(VOICE, feature_rate=8000, n_fft=256, win=200, hop=80)[1]
    assert not mel(VOICE, feature_rate=16000)[1]
    assert not mel(VOICE, "hifigan", feature_rate=16000, n_fft=512)[1]


def test_stereo_warns_where_the_original_takes_the_first_channel(mel):
    for preset in ("kaldi", "icefall", "ast"):
        _, (text,) = mel(STEREO, preset)
        assert "only the first" in text
        got, texts = mel(STEREO, preset, channel=0)
        assert not texts and same_bits(got, mel(VOICE, preset)[0])
    assert not mel(STEREO, "vocos")[1]
    _, (text,) = mel(np.stack([VOICE, -VOICE], axis=1))
    assert "cancel" in text


@pytest.mark.filterwarnings("error")
def test_spectra_may_be_of_any_unit_but_not_of_integers_as_floats(client):
    for output in (client.spectrum, client.welch, client.peaks):
        for unit in (1e-7, 1e4):
            assert np.isfinite(output(NOISE * np.float32(unit), rate=RATE)).all()
        with pytest.warns(bfly.DaemonWarning, match="32768"):
            output(VOICE.astype("f4"), rate=RATE)
    assert np.allclose(client.fft(np.full(8, 1000.0)), [8000] + [0] * 7)


def test_a_stream_that_stays_quiet_is_told_before_it_ends(client):
    stream = client.stream(rate=RATE, preset="kaldi", format="s32")
    with pytest.warns(bfly.DaemonWarning, match="16-bit values") as caught:
        for _ in range(25):
            stream.push(VOICE.astype("i4"))
    assert len(caught) == 1


def test_16_bit_values_in_int32_are_named_in_a_stream_of_floats(client):
    with pytest.warns(bfly.DaemonWarning, match="16-bit values"):
        client.stream(rate=RATE, preset="kaldi").close(VOICE.astype("i4"))


class Table:
    """As much of a data frame as the package sees."""

    columns: ClassVar = ["time", "left", "right"]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.zeros((1000, 3))


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        ("speech.wav", "decode 'speech.wav' first"),
        ("0.1,0.2\n" * 1000, "decode"),
        (wav(VOICE), "not bytes"),
        (bytearray(wav(VOICE)), "not bytes"),
        (io.BytesIO(wav(VOICE)), "open file"),
        (np.array(["0.1", "0.2"]), "text"),
        (np.zeros(1000, "f4,f4"), "table"),
        (Table(), "table of 3 columns"),
        (np.zeros((1000, 3)), "channel_axis"),
        (np.zeros((2, 1000)), "channel_axis"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_is_not_samples_is_named(client, audio, cause):
    with pytest.raises(bfly.InvalidError, match=cause) as raised:
        client.mel(audio, rate=RATE, preset="kaldi")
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("output", ["mel", "spectrum", "welch", "peaks"])
def test_one_row_or_one_column_is_a_clip(client, output):
    def compute(samples: Any) -> Any:
        return getattr(client, output)(samples, rate=RATE, preset="rlx")

    assert same_bits(compute(FLOATS[None]), compute(FLOATS))
    assert same_bits(compute(FLOATS[:, None]), compute(FLOATS))


@pytest.mark.parametrize("own", [False, pytest.param(True, marks=pytest.mark.in_process)])
def test_a_files_bytes_pushed_to_a_stream_warn(client, own):
    options = {"rate": RATE, "format": "s16"}
    stream = (
        bfly.Extractor(preset="kaldi").stream(**options)
        if own
        else client.stream(preset="kaldi", **options)
    )
    with pytest.warns(bfly.DaemonWarning, match="decode"):
        stream.push(wav(VOICE))
