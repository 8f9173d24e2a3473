"""Every format holds the same numbers as .npy, by the reader that its users have."""

import json

import kaldiio
import numpy as np
import pytest
from harness.files import same_bits, voice, wav
from safetensors import safe_open

WORDS = [
    "mel --preset whisper",
    "mel --preset nemo --transpose --chunk 999",
    "spectrum --n-fft 64",
    "welch",
    "peaks --k 3",
]
BEYOND_MATRICES = ["spectrum --kind complex --n-fft 16", "mel --preset whisper --segment 0.2"]


@pytest.fixture
def write(bfly, shared_daemon, tmp_path):
    (tmp_path / "a clip.wav").write_bytes(wav(voice()))

    def run(words, output, *flags, source="a clip.wav", **options):
        command, *settings = words.split()
        address = shared_daemon.address
        arguments = (source, *settings, *flags, "--connect", address, "-o", output)
        return bfly(command, *arguments, **options)

    return run


def npy_of(write, words, folder):
    write(words, "want.npy")
    return np.load(folder / "want.npy")


@pytest.mark.parametrize("words", WORDS)
def test_kaldiio_reads_an_ark(write, words, tmp_path):
    write(words, "out.ark")
    [(key, got)] = kaldiio.load_ark(str(tmp_path / "out.ark"))
    assert key == "a_clip" and same_bits(got, npy_of(write, words, tmp_path))


@pytest.mark.parametrize("words", BEYOND_MATRICES)
def test_an_ark_holds_only_real_matrices(write, words, tmp_path):
    assert "choose npy" in write(words, "out.ark", status=1).stderr
    assert "choose npy" in write(words, "out/", "--format", "ark", status=2).stderr
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("words", WORDS + BEYOND_MATRICES)
def test_safetensors(write, words, tmp_path):
    origin = json.loads(write(words, "out.safetensors", "--json").stdout)["origin"]
    want = npy_of(write, words, tmp_path)
    with safe_open(tmp_path / "out.safetensors", "np") as file:
        got, metadata = file.get_tensor("features"), file.metadata()
    assert same_bits(got.view(np.complex64)[..., 0] if "complex" in words else got, want)
    assert metadata["settings_hash"] == origin["settings_hash"] and "n-fft=" in metadata["settings"]


@pytest.mark.parametrize("words", WORDS + BEYOND_MATRICES)
def test_csv_loses_nothing(write, words, tmp_path):
    lines = write(words, "-", "--format", "csv").stdout.splitlines()
    want = npy_of(write, words, tmp_path)
    got = np.loadtxt(lines, delimiter=",", dtype=want.dtype)
    assert np.array_equal(got, want.reshape(-1, want.shape[-1]) if want.ndim > 1 else want)


def test_no_frames(write, tmp_path):
    (tmp_path / "tiny.wav").write_bytes(wav(voice(100)))
    for extension in ("ark", "safetensors", "csv"):
        write("mel --preset kaldi", f"out.{extension}", source="tiny.wav")
    assert dict(kaldiio.load_ark(str(tmp_path / "out.ark")))["tiny"].shape == (0, 0)
    with safe_open(tmp_path / "out.safetensors", "np") as file:
        assert file.get_tensor("features").shape == (0, 80)
    assert (tmp_path / "out.csv").read_bytes() == b""


def test_rows_and_filters(write, bfly, shared_daemon, tmp_path):
    rows = np.random.default_rng(0).standard_normal((3, 8))
    np.save(tmp_path / "rows.npy", rows)
    write("fft", "out.csv", source="rows.npy")
    got = np.loadtxt(tmp_path / "out.csv", delimiter=",", dtype=complex)
    assert np.allclose(got, np.fft.fft(rows), atol=1e-5)
    assert "no picture" in write("fft", "out.png", source="rows.npy", status=2).stderr
    bfly("filters", "--preset", "kaldi", "--connect", shared_daemon.address, "-o", "f.safetensors")
    with safe_open(tmp_path / "f.safetensors", "np") as file:
        assert file.get_tensor("features").shape == (80, 257)
