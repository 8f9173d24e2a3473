"""Files as people have them give the clean file's result, or a message that names the cause."""

import io
import struct

import numpy as np
import pytest
from harness.files import RATE, same_bits, sox, voice, wav

VOICE = voice()
BOTH_WAYS = pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
RAW = f"mel --preset kaldi --rate {RATE} --raw"


def test_a_spectrum_is_numpys(extract):
    frames = np.lib.stride_tricks.sliding_window_view(VOICE / 32768, 256)[::100]
    want = np.fft.rfft(frames * np.hanning(257)[:-1])
    got = extract(wav(VOICE), "spectrum --n-fft 256 --hop 100 --kind complex")
    assert got.dtype == np.complex64
    assert np.linalg.norm(got - want) < 1e-6 * np.linalg.norm(want)


@BOTH_WAYS
@pytest.mark.parametrize(
    "form",
    [
        "wav -b 24",
        "wav -b 32",
        "wav -e float -b 32",
        "wav -e float -b 64",
        "wav -B",
        "wav -c 4",
        "flac",
        "flac -b 24",
        "aiff",
        "au",
        "w64",
        "caf",
    ],
)
def test_lossless_forms_give_the_same_bits(extract, tmp_path, form, piped):
    extension, *options = form.split()
    data = sox(VOICE, tmp_path / f"saved.{extension}", *options)
    assert same_bits(extract(wav(VOICE)), extract(data, piped=piped))
    assert not extract.errors


@BOTH_WAYS
@pytest.mark.parametrize(
    "form", ["wav -e mu-law", "wav -e a-law", "wav -b 8", "wav -e ima-adpcm", "ogg"]
)
def test_lossy_forms_are_decoded_as_sox_does(extract, tmp_path, form, piped):
    extension, *options = form.split()
    saved = tmp_path / f"saved.{extension}"
    got = extract(sox(VOICE, saved, *options), "spectrum --kind complex", piped)
    assert not extract.errors
    want = extract(
        sox(saved, tmp_path / "decoded.wav", "-e", "signed", "-b", 16), "spectrum --kind complex"
    )
    assert np.linalg.norm(got[: len(want)] - want) < 1e-4 * np.linalg.norm(want)


@BOTH_WAYS
def test_mp3(extract, piped):
    """Of variable rate, and without a length header. Frames are 1,152 silent samples."""
    large, small = b"\xff\xfb\xe0\xc4" + bytes(1040), b"\xff\xfb\x10\xc4" + bytes(100)
    got = extract(large + small * 39, "spectrum --n-fft 1152 --hop 1152", piped)
    assert got.shape == (40, 577) and not got.any()


@BOTH_WAYS
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_placeholder_size_is_read_to_the_end(extract, size, piped):
    assert same_bits(extract(wav(VOICE, size=size), piped=piped), extract(wav(VOICE)))


def in_4_bytes(values):
    """The header says 24 bits."""
    data = wav(values.astype("<i4"))
    return data[:34] + struct.pack("<H", 24) + data[36:]


@BOTH_WAYS
def test_24_bits_in_4_bytes(extract, piped):
    values = np.concatenate([np.zeros(3000, "i4"), VOICE.astype("i4") * 256 + 77])
    want = extract(wav((values / 2**23).astype("<f4")))
    for stored in (values, values & 0xFFFFFF, values << 8):
        assert same_bits(extract(in_4_bytes(stored), piped=piped), want)
        assert not extract.errors
    widened = extract(in_4_bytes(VOICE.astype("i4") << 8), piped=piped)
    assert "lower three" in extract.errors and same_bits(widened, extract(wav(VOICE)))
    full = VOICE.astype("<i4") * 65537
    got = extract(in_4_bytes(full), piped=piped)
    assert "uses all 32" in extract.errors and same_bits(got, extract(wav(full)))


@BOTH_WAYS
def test_other_chunks_are_not_samples(extract, piped):
    tags = b"LIST" + struct.pack("<I", 401) + b"INFO" + b"x" * 397 + b"\0"
    want = extract(wav(VOICE))
    assert same_bits(extract(wav(VOICE, before=tags) + tags, piped=piped), want)
    assert not extract.errors
    assert extract(wav(VOICE[:0]) + tags * 4, piped=piped).shape == (0, 80)
    sizes = b"ds64" + struct.pack("<IQQQI", 28, 0, VOICE.nbytes, len(VOICE), 0)
    long_form = b"RF64" + wav(VOICE, size=0xFFFFFFFF, before=sizes)[4:] + tags
    assert same_bits(extract(long_form, piped=piped), want)


@BOTH_WAYS
@pytest.mark.parametrize("extension", ["wav", "flac", "aiff", "au", "w64", "caf"])
def test_a_truncated_file_is_refused(extract, tmp_path, extension, piped):
    data = sox(voice(40000), tmp_path / f"saved.{extension}")
    message = extract.refusal(data[: len(data) * 2 // 3], piped=piped)
    assert "truncated" in message and ("standard input" if piped else "bad input") in message


def test_a_cut_ogg_and_a_stale_header_warn(extract, tmp_path):
    data = sox(voice(200000), tmp_path / "saved.ogg")
    for end in (len(data) * 2 // 3, data.rindex(b"OggS")):
        assert len(extract(data[:end])) > 0
        assert "truncated" in extract.errors
    assert len(extract(wav(VOICE, size=8000))) == 23
    assert "goes on after" in extract.errors


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"time,level\r\n0,1\r\n" * 9, "it is text, and not WAV"),
        (("0,25;0,5\r\n" * 999).encode("utf-16"), "CSV"),
        (VOICE.tobytes(), "give --raw"),
        (wav(VOICE)[:30], "truncated"),
        (wav(VOICE, rate=0), "0 Hz"),
        (wav(np.zeros((500, 65), "<i2")), "65 channels"),
    ],
    ids=["empty", "text", "utf-16", "bare", "header", "rate", "channels"],
)
def test_what_is_not_audio_is_named(extract, data, cause):
    message = extract.refusal(data)
    assert "bad input" in message and cause in message


@pytest.mark.parametrize("chunk", ["", "--chunk 1000"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_sample_is_located(extract, value, chunk):
    samples = (VOICE / 32768).astype("<f4")
    samples[4321] = value
    message = extract.refusal(wav(samples), f"mel --preset whisper {chunk}")
    assert "4321" in message and "bad input" in message


@pytest.mark.parametrize("count", [0, 1, 200, 342, 399, 400])
@pytest.mark.parametrize("preset", ["whisper", "kaldi", "nemo"])
def test_tiny_clips(extract, preset, count):
    got = extract(wav(VOICE[:count]), f"mel --preset {preset}")
    assert got.shape == (count // (400 if preset == "kaldi" else 160), 80)
    assert np.isfinite(got).all() and ("warning" in extract.errors) == (len(got) == 0)
    assert same_bits(extract(wav(VOICE[:count]), f"mel --preset {preset} --chunk 99"), got)


def test_channels(extract):
    stereo = wav(np.stack([VOICE, voice(seed=1)], axis=1))
    for channel in (0, 1):
        got = extract(stereo, f"mel --preset kaldi --channel {channel}")
        assert same_bits(got, extract(wav(voice(seed=channel))))
    assert "counts from 0" in extract.refusal(stereo, "mel --preset kaldi --channel 2", status=2)


@pytest.mark.parametrize("chunk", ["", "--chunk 1000"])
def test_a_mix_that_cancels_warns_once(extract, chunk):
    extract(wav(np.stack([VOICE, -VOICE], axis=1)), f"mel --preset kaldi {chunk}")
    assert extract.errors.count("channels cancel") == extract.errors.count("warning") == 1


@BOTH_WAYS
def test_raw_samples(extract, piped):
    want = extract(wav(VOICE))
    forms = {
        "s16": VOICE,
        "s24": (VOICE.astype("<i4") << 8).view("u1").reshape(-1, 4)[:, :3],
        "s32": VOICE.astype("<i4") << 16,
        "f32": (VOICE / 32768).astype("<f4"),
        "f64": VOICE / 32768,
        "s16 --channels 3": VOICE.repeat(3),
    }
    for form, samples in forms.items():
        assert np.allclose(extract(samples.tobytes(), f"{RAW} {form}", piped), want, atol=1e-3)
    assert "middle of a sample" in extract.refusal(VOICE.tobytes()[:-1], f"{RAW} s16", piped)


def test_the_rate_is_never_guessed(extract):
    assert "--rate" in extract.refusal(VOICE.tobytes(), "mel --preset kaldi --raw s16", status=2)
    assert "--rate" in extract.refusal(VOICE, status=2)
    assert "--feature-rate" in extract.refusal(wav(VOICE), "welch --rate 8000", status=2)


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<f4", ">f4", "<f8"])
def test_an_array_of_samples(extract, dtype):
    samples = (VOICE if "i" in dtype else VOICE / 32768).astype(dtype)
    assert same_bits(extract(samples, f"mel --preset kaldi --rate {RATE}"), extract(wav(VOICE)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "<i4", ">i8", "u1", "<c8", ">c16"])
def test_rows_of_any_type_and_order(extract, dtype, order):
    values = np.random.default_rng(1).uniform(0 if dtype == "u1" else -99, 99, (2, 5, 64))
    rows = (values[0] + 1j * values[1] if "c" in dtype else values[0]).astype(dtype, order=order)
    want = np.fft.fft(rows.astype(complex))
    assert np.linalg.norm(extract(rows, "fft") - want) < 1e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_array_header_versions(extract, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.eye(8), version)
    got = extract(file.getvalue(), "fft --inverse", piped=True)
    assert np.allclose(got, 8 * np.fft.ifft(np.eye(8)), atol=1e-6)
    assert "truncated" in extract.refusal(file.getvalue()[:-8], "fft")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 3, 8)), "3 dimensions"),
        (np.zeros(8, bool), "dtype"),
        (np.zeros(8, "f4,f4"), "dtype"),
        (np.array(["a", None]), "dtype"),
        (np.zeros((3, 0)), "empty"),
    ],
)
def test_other_arrays_are_named(extract, array, cause):
    assert cause in extract.refusal(array, "fft")


def test_more_rows_than_one_request_takes(extract):
    rows = np.random.default_rng(2).standard_normal((1100, 1024)).astype("f4")
    want = np.fft.fft(rows)
    assert np.linalg.norm(extract(rows, "fft") - want) < 1e-6 * np.linalg.norm(want)


def test_rows_are_frames_or_clips(extract):
    samples = (VOICE / 32768).astype("f4")
    frames = np.lib.stride_tricks.sliding_window_view(samples, 400)[::160]
    assert same_bits(extract(frames), extract(wav(VOICE)))
    clips = samples[:8000].reshape(4, -1)
    assert same_bits(extract(clips, f"peaks --rate {RATE}")[3], extract(wav(clips[3]), "peaks"))
