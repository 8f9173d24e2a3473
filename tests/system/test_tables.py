"""A user's own window, bank and statistics, against NumPy in double precision."""

import io
import json
import struct

import numpy as np
import pytest
from harness.checkpoints import network, pack, twiddles
from harness.files import voice, wav
from harness.wire import features, noise_clip, pb
from safetensors import safe_open

AUDIO = voice(4000)
PLAIN = "mel --preset torchaudio --edges none --hop 200"  # powers, and nothing after the bank
KALDI = "mel --preset kaldi --n-mels 4"
MEANS, DEVIATIONS = np.array([14.5, -3, 0.25, 20]), np.array([2, 0.5, 4, 1])
SUMS = np.array([[*MEANS * 64, 64], [*(DEVIATIONS**2 + MEANS**2) * 64, 0]])


def npy(values):
    saved = io.BytesIO()
    np.save(saved, values)
    return saved.getvalue()


def row(values):
    return " ".join(map(str, values))


def kaldi_text(matrix):
    return (" [" + "".join(f"\n  {row(each)} " for each in matrix) + "]\n").encode()


def kaldi_binary(matrix):
    sizes = struct.pack("<bibi", 4, len(matrix), 4, matrix.shape[1])
    return (b"\0BDM " if matrix.itemsize == 8 else b"\0BFM ") + sizes + matrix.tobytes()


def mvn(shifts, scales):
    return (
        f"<Nnet> \n<Splice> 4 4\n[ 0 ]\n<AddShift> 4 4 \n<LearnRateCoef> 0 [ {row(shifts)} ]\n"
        f"<Rescale> 4 4\n<LearnRateCoef> 0 [ {row(scales)} ]\n</Nnet> \n"
    ).encode()


def wenet(**changes):
    sums = {"mean_stat": list(SUMS[0, :-1]), "var_stat": list(SUMS[1, :-1]), "frame_num": 64}
    return json.dumps(sums | changes).encode()


def awkward_bank(n_fft, seed=0):
    """Dense, negative, empty and narrow rows, in no order, and some at the very ends."""
    bins = n_fft // 2 + 1
    bank = np.random.default_rng(seed).uniform(-1, 1, (7, bins))
    bank[1] = bank[2, :-1] = bank[4, 1:] = bank[5, 9:] = bank[5, :3] = bank[6, 2:-2] = 0
    return bank


def powers(window, transform=np.fft.fft, audio=AUDIO):
    frames = np.lib.stride_tricks.sliding_window_view(audio / 32768, len(window))[::200] * window
    return np.abs([transform(frame)[: len(window) // 2 + 1] for frame in frames]) ** 2


def assert_filtered(result, spectra, bank):
    """A sum with both signs can cancel, so the bound follows its terms."""
    bound = 2e-6 * spectra.max(axis=1, keepdims=True) * np.abs(bank).sum(axis=1)
    assert result.shape == bound.shape
    assert np.all(np.abs(result - spectra @ bank.T) <= bound)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else npy(content))

    return save


@pytest.mark.parametrize("n_fft", [400, 512, 62])
def test_any_window_and_bank_give_their_definition(extract, save, n_fft):
    window, bank = np.random.default_rng(1).uniform(-1, 1, n_fft), awkward_bank(n_fft)
    save("window.npy", window)
    save("bank.npy", bank)
    words = f"{PLAIN} --n-fft {n_fft} --window window.npy --bank bank.npy"
    result = extract(wav(AUDIO), words)
    assert_filtered(result, powers(window), bank)
    assert not extract.errors
    np.testing.assert_array_equal(extract(wav(AUDIO), f"{words} --chunk 333"), result)


def test_each_device_takes_a_dense_bank_within_max_work(device, start_daemon):
    client = start_daemon(max_work=200_000).connect()
    window, bank = np.float32(np.kaiser(512, 5)), np.float32(np.tile(awkward_bank(512), (9, 1)))
    upload = client.call(pack({"window": window, "bank": bank}), upload_model={}).ok()
    settings = "n-fft=512 edges=none"
    wanted = features("torchaudio", settings=settings, model=f"@{upload.model.hash}")
    assert_filtered(client.compute(AUDIO, wanted).array(), powers(window), bank)
    client.compute(voice(7000), wanted).expect(pb.STATUS_TOO_LARGE, "a bank of 16191 weights")


def test_a_bank_is_the_same_however_it_was_saved(extract, save):
    bank = np.round(8 * awkward_bank(400))
    forms = [bank.T, np.asfortranarray(bank), bank.astype(">f2"), bank.astype("i1"), bank[None]]
    save("bank.npy", bank.astype(np.float32))
    expected = extract(wav(AUDIO), f"{PLAIN} --bank bank.npy")
    for form in forms:
        save("bank.npy", form)
        np.testing.assert_array_equal(extract(wav(AUDIO), f"{PLAIN} --bank bank.npy"), expected)


def test_a_bank_fits_the_size_that_durations_come_to(extract, save):
    save("bank.npy", awkward_bank(200).T)
    words = f"{PLAIN} --feature-rate 8000 --bank bank.npy"
    expected = extract(wav(AUDIO), f"{words} --n-fft 200")
    for duration in "--win 25ms", "--n-fft 25ms":
        np.testing.assert_array_equal(extract(wav(AUDIO), f"{words} {duration}"), expected)


def test_a_window_serves_spectra_and_scales_welch(extract, save):
    window = np.random.default_rng(2).uniform(0, 1, 400)
    save("window.npy", window[:, None])
    framing = "--n-fft 400 --hop 200 --window window.npy"
    expected = powers(window)
    spectrum = extract(wav(AUDIO), f"spectrum {framing}")
    np.testing.assert_allclose(spectrum, expected, atol=1e-6 * expected.max())
    density = 2 * expected.mean(axis=0) / (16000 * window @ window)
    welch = extract(wav(AUDIO), f"welch {framing} --detrend none")
    np.testing.assert_allclose(welch[1:-1], density[1:-1], rtol=1e-4)


def test_tables_join_a_trained_model(extract, save):
    window, bank, weights = np.hanning(64), awkward_bank(64), twiddles(64, 3)
    gains = np.linspace(0.5, 2, 64, dtype=np.float32)
    save("window.npy", window)
    save("bank.npy", bank)
    save("m.safetensors", pack({"twiddle.packed": weights, "freq_mask": np.repeat(gains, 2)}))
    words = f"{PLAIN} --n-fft 64 --window window.npy --bank bank.npy --model m.safetensors"
    expected = powers(window, lambda frame: network(frame, weights) * gains)
    assert_filtered(extract(wav(AUDIO), words), expected, bank)


STATISTICS = {
    "npy": npy([MEANS, DEVIATIONS]),
    "npy by columns": npy(np.array([MEANS, DEVIATIONS], np.float32).T),
    "kaldi text": kaldi_text(SUMS),
    "kaldi text from Windows": b"\xef\xbb\xbf" + kaldi_text(SUMS).replace(b"\n", b"\r\n"),
    "kaldi text archive": b"global " + kaldi_text(SUMS),
    "kaldi doubles": kaldi_binary(SUMS),
    "kaldi floats in an archive": b"global " + kaldi_binary(SUMS.astype(np.float32)),
    "wenet": wenet(),
    "wenet from Windows": b"\xef\xbb\xbf" + wenet().replace(b" ", b"\r\n"),
    "mvn": mvn(-MEANS, 1 / DEVIATIONS),
    "mvn from Windows": b"\xef\xbb\xbf" + mvn(-MEANS, 1 / DEVIATIONS).replace(b"\n", b"\r\n"),
}


def test_statistics_are_read_in_every_form(extract, save):
    raw = extract(wav(AUDIO), KALDI)
    expected = (raw - np.float32(MEANS)) / np.float32(DEVIATIONS)
    for form, content in STATISTICS.items():
        save("cmvn", content)
        result = extract(wav(AUDIO), f"{KALDI} --statistics cmvn")
        np.testing.assert_array_equal(result, expected, form)
    save("cmvn", kaldi_text(SUMS[:1]))
    result = extract(wav(AUDIO), f"{KALDI} --statistics cmvn")
    np.testing.assert_array_equal(result, raw - np.float32(MEANS))


def test_a_table_is_read_once_so_it_may_be_a_pipe(bfly, daemon, save, tmp_path):
    clips = [f"{i}.wav" for i in range(40)]
    for clip in clips:
        save(clip, wav(AUDIO))
    bank = npy(np.abs(awkward_bank(512)))
    piped = ("--preset", "kaldi", "--bank", "/dev/stdin", "--connect", daemon.address)
    bfly("mel", *clips, *piped, "--jobs", 4, "-o", "out/", input=bank)
    assert {np.load(path).shape[1] for path in tmp_path.glob("out/*.npy")} == {7}

    train = ("train", "cmvn", "--input", clips[0], "--name", "own", "--wait", *piped)
    assert b"Gathered 7 columns" in bfly(*train, "--init", "exact", input=bank).stdout
    save("am.mvn", STATISTICS["mvn"])
    assert b"takes none" in bfly(*train, "--statistics", "am.mvn", input=bank, status=2).stderr


def test_gathering_refuses_more_padding_than_its_limit(bfly, daemon, save):
    save("a.wav", wav(AUDIO))
    train = "train cmvn --input a.wav --name n --preset kaldi --segment 0.03 --frames-to 1000000"
    done = bfly(*train.split(), "--connect", daemon.address, status=1)
    assert "over the limit of 67108864" in done.stderr


REFUSALS = [
    ("--window", npy(np.ones(399)), "window has 399 values, but win is 400"),
    ("--window", npy(np.ones((2, 200))), "shape [2,200]"),
    ("--window", npy([1, np.nan]), "nan at index 1"),
    ("--window", npy([1e60]), "fit in a float32"),
    ("--window", npy(np.ones(400, complex)), "complex"),
    ("--window", npy(np.ones(400))[:-1], "truncated"),
    ("--window", b"0.5\n1\n", "not a .npy file"),
    ("--window", b"", "empty"),
    ("--bank", npy(np.ones((4, 201))), "needs [n-mels,257]"),
    ("--bank", npy(np.ones((4, 256))), "leaves out the last bin"),
    ("--bank", npy(np.ones((5, 257))), "5 bands, but n-mels is 4"),
    ("--bank", npy(np.ones((2, 2, 257))), "3 dimensions"),
    ("--bank", npy(np.ones((1025, 1025), "i1")), "limited to 1024 bands"),
    ("--fmin 30 --bank", npy(np.ones((4, 257))), "fmin has no effect"),
    ("--log none --pcen 1 --bank", npy(-np.ones((4, 257))), "negative weight"),
    ("--statistics", npy(MEANS), "[2, columns]"),
    ("--statistics", npy(SUMS + 1), "for 5 columns, but these settings give 4"),
    ("--stack 2 --statistics", kaldi_text(SUMS), "for 4 columns, but these settings give 8"),
    ("--statistics", npy([MEANS, [1, 1, 0, 1]]), "column 2 has a deviation of 0"),
    ("--statistics", kaldi_text(SUMS * 0), "number of frames"),
    ("--statistics", kaldi_text([SUMS[0], SUMS[1, 1:]]), "rows of 5 and of 4"),
    ("--statistics", kaldi_text(SUMS)[:-4], "truncated"),
    ("--statistics", kaldi_text(SUMS).replace(b".", b","), "where a number belongs"),
    ("--statistics", kaldi_text(SUMS).decode().encode("utf-16"), "UTF-16"),
    ("--statistics", (b"speaker " + kaldi_binary(SUMS)) * 2, "matrix-sum"),
    ("--statistics", mvn(MEANS, [1, np.inf, 1, 1]), "inf at [1,1]"),
    ("--statistics", mvn(MEANS, [1, 1]), "4 shifts, but 2 scales"),
    ("--statistics", mvn(MEANS, MEANS).split(b"<Rescale>")[0], "no <Rescale>"),
    ("--statistics", kaldi_text(SUMS * [[1], [0]]), "column 0 has a negative variance"),
    ("--statistics", npy(SUMS), "not Kaldi's sums"),
    ("--statistics", b'{"mean_stat": [1, 2]}', "without WeNet's"),
    ("--statistics", wenet()[:-1], "JSON is malformed"),
    ("--statistics", wenet(var_stat=[1]), "4 values in mean_stat, and 1 in var_stat"),
    ("--statistics", wenet(var_stat=[1, None, 1, 1]), "index 1 of var_stat"),
    ("--statistics", b"1 2\n3 4\n", "not a .npy file, a Kaldi matrix or an am.mvn"),
    ("--statistics", b"PK\3\4", ".npz"),
]


@pytest.mark.parametrize(("flag", "content", "cause"), REFUSALS, ids=[each[2] for each in REFUSALS])
def test_a_bad_table_is_refused_with_the_cause(extract, save, flag, content, cause):
    save("table.npy", content)
    assert cause in extract.refusal(wav(AUDIO), f"{KALDI} {flag} table.npy")


def statistics(shift, columns=4, **more):
    rows = {"statistics.shift": np.full(columns, shift), "statistics.scale": np.ones(columns)}
    return {name: np.float32(values) for name, values in (rows | more).items()}


def test_supplied_needs_a_table_and_a_checkpoint_needs_whole_ones(shared_daemon):
    client = shared_daemon.connect()
    for name in "window", "bank", "statistics":
        answer = client.compute(noise_clip(800), features("kaldi", settings=f"{name}=supplied"))
        answer.expect(pb.STATUS_INVALID, f"{name}=supplied needs that table")
    for data, cause in [
        (pack({"statistics.shift": np.ones(4, np.float32)}), '"statistics.scale" is missing'),
        (pack(statistics(0) | {"statistics.scale": np.ones(3, np.float32)}), "has 3"),
        (pack(statistics(np.inf)), "inf at index 0"),
        (pack(statistics(0, bank=np.ones(257))), '"bank" has shape [257]'),
        (
            pack(statistics(0), front_end="feature-rate=8000 n-mels=4 window=supplied"),
            "window=supplied needs",
        ),
    ]:
        client.call(data, upload_model={}).expect(pb.STATUS_INVALID, cause)


def test_a_created_model_serves_its_tables_and_front_end(bfly, daemon, client, save, tmp_path):
    def model(*words, **options):
        return bfly("model", *words, "--connect", daemon.address, **options)

    save("am.mvn", STATISTICS["mvn"])
    save("bank.npy", np.abs(awkward_bank(512)[3:]))
    tables = ("--statistics", "am.mvn", "--bank", "bank.npy")
    model("create", *tables, "--preset", "kaldi", "--name", "own", "-o", "own.safetensors")
    with safe_open(tmp_path / "own.safetensors", "np") as file:
        assert file.metadata()["bfly.format"] == "2"  # which 0.1.0 refuses
        np.testing.assert_array_equal(file.get_tensor("statistics.shift"), -MEANS)
    shown = json.loads(model("show", "own", "--json").stdout)
    assert (shown["n_fft"], shown["tensors"]) == (0, "bank statistics.shift statistics.scale")

    clip = noise_clip(1600)
    served = client.compute(clip, features(model="own")).array()
    raw = client.mel(clip, settings="statistics=none", model="own")
    np.testing.assert_array_equal(served, (raw - np.float32(MEANS)) / np.float32(DEVIATIONS))
    plain = client.mel(clip, settings="statistics=none bank=triangles", model="own")
    np.testing.assert_array_equal(plain, client.mel(clip))

    refusal = model("create", *tables[:2], "--preset", "kaldi", "-o", "x.safetensors", status=1)
    assert "for 4 columns, but these settings give 80" in refusal.stderr


def test_a_stream_follows_a_swap_only_while_its_settings_hold(client):
    clip, wanted = noise_clip(8000), features("kaldi", settings="n-mels=4", model="own")
    raw = client.mel(clip, settings="n-mels=4")
    pieces = iter(np.array_split(clip, 5))

    def assert_pushed(version, shift):
        chunk = client.push(1, next(pieces)).ok()
        assert chunk.origin.model_version == version
        rows = raw[chunk.first_frame :][: chunk.frame_count]
        np.testing.assert_array_equal(chunk.frames, rows + np.float32(shift))

    client.import_model("own", pack(statistics(1))).ok()
    client.open_stream(1, wanted).ok()
    assert_pushed(1, 1)
    client.import_model("own", pack(statistics(2))).ok()
    assert_pushed(2, 2)
    mask = {"freq_mask": np.ones(1024, np.float32)}
    for unfit in statistics(3, columns=5), statistics(4, window=np.ones(400)), mask:
        client.import_model("own", pack(unfit)).expect(pb.STATUS_CONFLICT, "statistics[4]")
        client.import_model("own", pack(unfit), force=True).ok()
        assert_pushed(2, 2)
        client.call(rollback_model={"model": "own"}).ok()
