"""The forms that the command gives a result: float16, by channel, peaks and valid frames."""

import json

import numpy as np
import pytest
from harness.files import same_bits, voice, wav
from safetensors.numpy import load_file

THREE = np.stack([voice(), voice(seed=1) // 9, voice(seed=2)[::-1]], axis=1)


def halved(values):
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    return values.astype(np.float16)


@pytest.fixture
def run(bfly, shared_daemon):
    def run(words, **options):
        return bfly(*words.split(), "--connect", shared_daemon.address, **options)

    return run


@pytest.mark.parametrize(
    "words",
    [
        "mel --preset whisper --n-mels 33 --chunk 999",
        "mel --preset nemo --transpose --chunk 999",
        "spectrum --kind complex --n-fft 16 --segment 0.2 --transpose",
        "peaks --k 3",
    ],
)
def test_float16_is_numpys_rounding(extract, words):
    want = halved(extract(wav(voice()), words))
    assert same_bits(extract(wav(voice()), f"{words} --float16"), want)
    assert extract.output.stat().st_size == 128 + want.nbytes


def test_float16_in_other_files_and_in_corpora(run, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(voice()))
    mel = "mel a.wav --preset kaldi --n-mels 23"
    run(f"{mel} -o want.npy")
    want = halved(np.load(tmp_path / "want.npy"))
    assert run(f"{mel} --float16 -o -", text=False).stdout == want.tobytes()
    summary = json.loads(run(f"{mel} --float16 -o a.safetensors --json").stdout)
    assert (summary["dtype"], summary["shape"]) == ("float16", list(want.shape))
    assert same_bits(load_file(tmp_path / "a.safetensors")["features"], want)

    corpus = f"{mel} -o out/ --format raw --skip-existing --json"
    assert json.loads(run(f"{corpus} --float16").stdout)["manifest"]["flags"]["float16"] == "on"
    assert (tmp_path / "out/a.raw").read_bytes() == want.tobytes()
    assert json.loads(run(f"{corpus} --float16").stdout)["skipped"] == 1
    assert "float16 was on" in run(corpus, status=1).stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("spectrum --float16 --input-scale 100", 1, "overflows float16"),
        ("mel --preset librosa --float16 --divisor 1e-4 --chunk 999", 1, "overflows float16"),
        ("peaks --k 1 --n-fft 8000 --float16", 1, "cannot tell the bins"),
        ("peaks --k 1 --interpolate --float16", 1, "interpolated"),
        ("welch --float16 --format ark", 2, "ark cannot hold float16"),
        ("welch --float16 --format f32", 2, "f32 cannot hold float16"),
        ("welch --each-channel --channel 0", 2, "not both"),
        ("welch --each-channel --format png", 2, "one channel"),
        ("spectrum --each-channel --format ark", 1, "three axes"),
        ("spectrum --each-channel --segment 1 --kind complex --format safetensors", 1, "4 axes"),
    ],
)
def test_refusals_name_the_cause(extract, words, status, cause):
    assert cause in extract.refusal(wav(voice()), words, status=status)


@pytest.mark.parametrize(
    "words",
    [
        "mel --preset librosa",
        "mel --preset whisper --chunk 999 --transpose",
        "mel --preset nemo --n-mels 33 --chunk 999 --float16",
        "spectrum --kind complex --n-fft 16 --segment 0.2 --float16",
        "peaks --k 2 --chunk 999",
    ],
)
def test_each_channel_equals_that_channel_alone(extract, words):
    want = np.stack([extract(wav(THREE), f"{words} --channel {i}") for i in range(3)])
    assert same_bits(extract(wav(THREE), f"{words} --each-channel", piped="chunk" in words), want)
    assert not extract.errors


def test_a_table_names_the_channels(run, tmp_path):
    time = np.arange(4096)[:, None] / 8000
    np.save(tmp_path / "a.npy", np.sin(2 * np.pi * time * [500, 1250]).astype(np.float32))
    words = "peaks a.npy --rate 8000 --k 1 --each-channel"
    table = json.loads(run(f"{words} --json").stdout)["table"]
    assert [(line["channel"], line["hz"]) for line in table] == [(0, 500), (1, 1250)]
    lines = [line.split()[:3] for line in run(words).stdout.splitlines()]
    assert lines == [["channel", "bin", "Hz"], ["0", "16", "500.000"], ["1", "40", "1250.000"]]


SHAFT = np.sin(2 * np.pi * 29.53 * np.arange(4800) / 4800).astype(np.float32)
MAINS = 3 * np.sin(2 * np.pi * 300 * np.arange(4800) / 4800).astype(np.float32)


def test_a_table_places_a_peak_between_bins_and_within_a_band(run, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(SHAFT + MAINS, 4800))
    words = "peaks a.wav --n-fft 512 --k 1 --scaling spectrum --band-high 100"
    assert run(words).stdout.split()[3:5] == ["3", "28.125"]
    assert run(f"{words} --interpolate --chunk 999").stdout.split()[3:5] == ["3.150", "29.530"]
    (line,) = json.loads(run(f"{words} --interpolate --json").stdout)["table"]
    assert [line["bin"], line["power"]] == pytest.approx([29.53 * 512 / 4800, 0.5], rel=1e-3)
    run(f"{words} --band-low 28 --band-high 29 -o out/")
    assert np.load(tmp_path / "out/a.npy")[0, 0] == 3


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--band-low 30 --band-high 20", 2, "must be below band-high"),
        ("--interpolate --no-local-maxima", 2, "needs local-maxima"),
        ("--interpolate --win 1", 2, "main lobe"),
        ("--band-low 2401", 1, "above the last bin"),
        ("--band-low 29 --band-high 30", 1, "9.375 Hz apart"),
        ("--band-low 29 --band-high 30 --chunk 999", 1, "9.375 Hz apart"),
    ],
)
def test_peaks_that_cannot_be_found_are_refused(extract, flags, status, cause):
    assert cause in extract.refusal(wav(SHAFT, 4800), f"peaks --n-fft 512 {flags}", status=status)


@pytest.mark.parametrize("way", ["", "--chunk 999", "--each-channel"])
def test_json_gives_the_valid_frames(run, tmp_path, way):
    (tmp_path / "a.wav").write_bytes(wav(THREE))

    def valid_frames(flags):
        words = f"mel a.wav --preset kaldi --json {way} {flags}"
        return json.loads(run(words).stdout)["valid_frames"]

    assert valid_frames("--pad-to 16000 -o a.npy") == 1 + (8123 - 400) // 160
    assert valid_frames("--segment 0.2 -o out/") == {"a": [18, 18, 1 + (1723 - 400) // 160]}
