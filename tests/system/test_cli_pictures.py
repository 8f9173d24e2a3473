"""Pictures put things where their axes say, whatever the length of the audio."""

import numpy as np
import pytest
from harness.files import RATE, voice, wav
from PIL import Image

# The area of the data, and the middle of the colour bar.
ROWS, COLUMNS, BAR = slice(44, 436), slice(100, 1080), 1104


@pytest.fixture
def draw(bfly, shared_daemon, tmp_path):
    def run(samples, words):
        (tmp_path / "in.wav").write_bytes(wav(samples))
        bfly(*words.split(), "in.wav", "--connect", shared_daemon.address, "-o", "out.png")
        with Image.open(tmp_path / "out.png") as image:
            assert image.size == (1200, 500)
            return np.asarray(image.convert("RGB"))

    return run


def lightness(pixels):
    """CIE L*."""
    encoded = pixels / 255
    linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    luminance = linear @ [0.2126, 0.7152, 0.0722]
    return np.where(luminance > 0.008856, 116 * np.cbrt(luminance) - 16, 903.3 * luminance)


def centre_of(mask):
    """As shares of the width from the left, and of the height from the bottom."""
    rows, columns = np.nonzero(mask)
    return (columns.mean() + 0.5) / mask.shape[1], 1 - (rows.mean() + 0.5) / mask.shape[0]


def beep(seconds, hertz):
    """Silence, with a tone of 50 ms at three quarters of its length."""
    samples = np.zeros(seconds * RATE, "<i2")
    tone = np.hanning(800) * np.sin(2 * np.pi * hertz * np.arange(800) / RATE)
    samples[len(samples) * 3 // 4 - 400 :][:800] = 20000 * tone
    return samples


@pytest.mark.parametrize(
    ("words", "seconds", "height"),
    [
        ("spectrum", 4, 2000 / 8000),
        ("spectrum --kind complex", 4, 2000 / 8000),
        ("mel --preset kaldi --fmin 0", 4, np.log1p(2000 / 700) / np.log1p(8000 / 700)),
        ("mel --preset kaldi --fmin 0", 300, np.log1p(2000 / 700) / np.log1p(8000 / 700)),
    ],
)
def test_a_beep_is_at_its_time_and_frequency(draw, words, seconds, height):
    light = lightness(draw(beep(seconds, 2000), words)[ROWS, COLUMNS])
    assert centre_of(light > light.max() - 2) == pytest.approx((0.75, height), abs=0.015)


def test_the_colours_grow_lighter_evenly(draw):
    light = lightness(draw(voice(), "mel --preset whisper")[ROWS, BAR])[::-1]
    assert np.abs(light - np.linspace(light[0], light[-1], len(light))).max() < 6
    assert (np.diff(light[::8]) > 0).all() and light[-1] - light[0] > 90


@pytest.mark.parametrize("words", ["peaks --k 1", "peaks --k 1 --chunk 500"])
def test_a_peak_is_marked(draw, words):
    red, green, _ = np.moveaxis(draw(beep(1, 2000), words)[ROWS, COLUMNS].astype(int), -1, 0)
    across, up = centre_of(red - green > 100)
    assert across == pytest.approx(2000 / 8000, abs=0.01) and up > 0.85


@pytest.mark.parametrize(
    "words", ["mel --preset nemo", "mel --preset whisper --segment 0.01", "spectrum", "welch"]
)
@pytest.mark.parametrize("samples", [voice(512), np.zeros(4000, "<i2")], ids=["short", "silent"])
def test_little_to_draw_still_has_axes(draw, words, samples):
    dark = lightness(draw(samples, words)) < 50
    assert dark[ROWS, :95].any() and dark[445:, COLUMNS].any() and dark[ROWS, COLUMNS].any()


def test_ready_made_frames(bfly, shared_daemon, tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(np.cos(np.arange(64) * np.pi / 4), (9, 1)))
    bfly("spectrum", "rows.npy", "--connect", shared_daemon.address, "-o", "out.png")
    light = lightness(np.asarray(Image.open(tmp_path / "out.png"))[ROWS, COLUMNS])
    assert centre_of(light > light.max() - 2) == pytest.approx((0.5, 8.5 / 33), abs=0.01)


def test_no_frames_gives_a_notice(draw):
    dark = lightness(draw(voice(0), "mel --preset kaldi")[ROWS, COLUMNS]) < 50
    assert centre_of(dark) == pytest.approx((0.5, 0.5), abs=0.02) and dark.mean() < 0.01
