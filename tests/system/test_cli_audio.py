"""bfly istft and bfly filter."""

import struct
import subprocess

import numpy as np
import pytest
from harness.checkpoints import pack
from harness.files import same_bits, voice, wav

FRAMING = "--n-fft 64 --hop 16 --edges reflect"
ISTFT = f"istft --rate 16000 {FRAMING}"
VOICE = voice(2005)


@pytest.fixture
def spectrum(extract):
    return extract(wav(VOICE), f"spectrum --kind complex {FRAMING}")


def test_the_flags_that_made_a_spectrum_undo_it(extract, spectrum):
    audio = extract(spectrum, f"{ISTFT} --kind complex --length 2005")
    np.testing.assert_allclose(audio, VOICE / 32768, atol=1e-6)
    assert same_bits(extract(spectrum, ISTFT), audio[:2000])
    assert same_bits(extract(spectrum, f"{ISTFT} --length 2005 --chunk 7", piped=True), audio)
    for layout in (spectrum.T, np.ascontiguousarray(spectrum.T, np.complex128)):
        assert same_bits(extract(layout, f"{ISTFT} --length 2005 --transpose"), audio)


def test_so_do_those_that_chose_its_audio(extract):
    stereo = np.stack([VOICE, voice(2005, seed=1)], axis=1)
    padded = np.pad(stereo.T / 32768, [(0, 0), (0, 43)])
    source = "--rate 16000 --raw s16 --channels 2 --resampler live --pad-multiple 128"
    for choice, expected in [
        ("--channel 1", padded[1]),
        ("--each-channel --transpose", padded),
        ("--each-channel", padded),
    ]:
        flags = f"{FRAMING} --kind complex {source} {choice}"
        spectrum = extract(stereo.tobytes(), f"spectrum {flags}")
        np.testing.assert_allclose(extract(spectrum, f"istft {flags}"), expected, atol=1e-6)
    pairs = np.stack([spectrum.real, spectrum.imag], axis=-1)
    cut = extract(pairs, f"istft {flags} --length 2005", piped=True)
    np.testing.assert_allclose(cut, stereo.T / 32768, atol=1e-6)
    assert "[channels, frames, bins]" in extract.refusal(spectrum[0], f"istft {flags}")
    assert "--each-channel" in extract.refusal(spectrum, ISTFT)
    assert "by itself" in extract.refusal(spectrum[0], f"{ISTFT} --segment 1", status=2)


def test_help_tells_which_flags_an_inverse_forgets(bfly):
    assert "only chose the audio" in bfly("istft", "--help").stdout
    assert "only chose the audio" not in bfly("spectrum", "--help").stdout


def test_a_spectrum_may_be_pairs_as_in_float16(extract):
    pairs = extract(wav(VOICE), f"spectrum --kind complex {FRAMING} --float16")
    audio = extract(pairs.astype(np.float32).view(np.complex64)[..., 0], ISTFT)
    assert same_bits(extract(pairs, ISTFT), audio)
    assert same_bits(extract(pairs.swapaxes(0, 1).astype("f4"), f"{ISTFT} --transpose"), audio)
    assert "one clip of one channel" in extract.refusal(pairs[None], ISTFT)


def test_a_long_spectrum_goes_as_a_stream(bfly, extract, spectrum, start_daemon, tmp_path):
    words = f"{ISTFT} --length 20000"
    whole = extract(np.tile(spectrum, (10, 1)), words)
    small = start_daemon(max_payload="64KiB")
    done = bfly(*words.split(), "input", "--connect", small.address, "-o", "long.npy", "--json")
    assert '"streamed": true' in done.stdout
    assert same_bits(np.load(tmp_path / "long.npy"), whole)


def test_what_is_not_a_spectrum_of_those_flags_is_refused(extract, spectrum):
    assert "--transpose reads" in extract.refusal(spectrum.T, ISTFT)
    assert "33 bins, but n-fft=512 gives 257" in extract.refusal(spectrum, "istft --rate 8000")
    assert "--kind complex" in extract.refusal(abs(spectrum), ISTFT)
    assert "is not a spectrum" in extract.refusal(wav(VOICE), ISTFT)
    assert "--rate" in extract.refusal(spectrum, "istft", status=2)
    assert "only istft and filter" in extract.refusal(wav(VOICE), "spectrum --format wav", status=2)
    assert "draws no picture" in extract.refusal(wav(VOICE), "filter --format png", status=2)
    assert "not ready-made frames" in extract.refusal(np.zeros((20, 512), "f4"), "filter")


def test_a_filter_writes_a_wav_of_each_channel(bfly, shared_daemon, tmp_path):
    stereo = np.stack([VOICE, voice(2005, seed=1)], axis=1)
    (tmp_path / "in.wav").write_bytes(wav(stereo, 8000))
    (tmp_path / "half.safetensors").write_bytes(pack({"freq_mask": np.full(128, 0.5, "f4")}))
    words = ["filter", "in.wav", "--model", "half.safetensors", "--connect", shared_daemon.address]
    bfly(*words, "--each-channel", "-o", "out.wav")

    assert struct.unpack_from("<HHI", (tmp_path / "out.wav").read_bytes(), 20) == (3, 2, 8000)
    decoded = subprocess.run(
        ["sox", tmp_path / "out.wav", "-t", "f32", "-"], capture_output=True, check=True
    )
    audio = np.frombuffer(decoded.stdout, "<f4").reshape(-1, 2)
    np.testing.assert_allclose(audio, stereo / 65536, atol=1e-6)
    live = bfly(*words, "--channel", 1, "-o", "-", text=False).stdout
    np.testing.assert_allclose(np.frombuffer(live, "<f4"), stereo[:, 1] / 65536, atol=1e-6)
