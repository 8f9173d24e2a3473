"""Tables as arrays and paths, and the job that gathers statistics."""

import asyncio
import pickle

import bfly
import numpy as np
import pytest
from harness.wire import noise_clip

pytestmark = pytest.mark.in_process

KALDI = {"rate": 16000, "preset": "kaldi"}
WINDOW = np.hanning(400) ** 0.5
BANK = np.random.default_rng(0).uniform(0, 1, (6, 257))
STATISTICS = np.array([np.arange(6.0) + 20, np.arange(6.0) - 7])  # CLVP's deviations are negative


def expected_of(clip):
    frames = np.lib.stride_tricks.sliding_window_view(clip.astype(float), 400)[::160]
    powers = np.abs(np.fft.rfft(frames * WINDOW, 512)) ** 2
    return (np.log(powers @ BANK.T) - STATISTICS[0]) / STATISTICS[1]


def test_arrays_and_paths_give_the_same_bits_everywhere(client, shared_daemon, home):
    clip = noise_clip(3000)
    plain = KALDI | {"detrend": "none", "preemphasis": 0, "input_scale": 1}
    arrays = {"window": WINDOW, "bank": BANK.T, "statistics": STATISTICS.tolist()}
    for name, values in arrays.items():
        np.save(home / name, values)
    paths = {name: home / f"{name}.npy" for name in arrays} | {"bank": f"{home}/bank.npy"}
    result = bfly.mel(clip, **plain, **arrays)
    np.testing.assert_allclose(result, expected_of(clip), atol=1e-5)

    async def through_asyncio():
        async with bfly.AsyncClient(shared_daemon.address) as other:
            return await other.mel(clip, **plain, **paths)

    settings = {name: value for name, value in plain.items() if name != "rate"}
    extractor = pickle.loads(pickle.dumps(bfly.Extractor(**settings, **paths)))
    for other in [
        extractor(clip, rate=16000),
        client.mel(clip, **plain, **arrays),
        asyncio.run(through_asyncio()),
        bfly.mel(clip, rate=16000, model=bfly.create_model(**settings, **paths)),
    ]:
        np.testing.assert_array_equal(other, result)
        assert other.origin.settings_hash == result.origin.settings_hash

    np.save(home / "window", 2 * WINDOW)
    assert not np.array_equal(bfly.mel(clip, **plain, **paths), result)


def test_tables_are_added_to_a_stored_model(start_daemon, connect):
    client, clip = connect(start_daemon()), noise_clip(3000)
    client.import_model(bfly.create_model(bank=BANK, preset="kaldi"), name="own")
    result = client.mel(clip, rate=16000, model="own", statistics=STATISTICS)
    np.testing.assert_array_equal(result, bfly.mel(clip, **KALDI, bank=BANK, statistics=STATISTICS))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"window": np.ones(400, complex)}, "real numbers"),
        ({"window": [[1], [1, 2]]}, "an array of numbers"),
        ({"bank": np.full((6, 257), np.nan)}, r"the bank: it has nan at \[0,0\]"),
        ({"statistics": "missing/am.mvn"}, "cannot read the statistics missing/am.mvn"),
    ],
)
def test_a_bad_table_is_refused(tables, cause):
    with pytest.raises(bfly.InvalidError, match=cause):
        bfly.mel(noise_clip(800), **KALDI, **tables)


@pytest.mark.filterwarnings("ignore::bfly.DaemonWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "kaldi", "n_mels": 8, "deltas": 1, "stack": 3, "resampler": "torchaudio"},
        {"preset": "whisper", "n_mels": 8},
        {"preset": "kaldi", "bank": BANK, "normalize": "mean", "stack": 2},
    ],
    ids=["stacked", "finished at the end", "holding the clip"],
)
def test_cmvn_gathers_every_frame_of_the_whole_front_end(start_daemon, connect, settings):
    client = connect(start_daemon())
    rate = 8000 if "resampler" in settings else 16000
    fading = noise_clip(540_000, 1) * np.geomspace(1e-6, 1, 540_000)  # read in two pieces
    clips = [fading.astype(np.float32), noise_clip(9000, 2), np.zeros(2000), noise_clip(100, 3)]
    job = client.wait_for_job(client.train("cmvn", name="own", inputs=clips, rate=rate, **settings))
    assert job.state == "done"

    raw = np.concatenate(bfly.mel(clips, rate=rate, **settings), dtype=float)
    assert client.show_job(job)["report"]["frames"] == len(raw)
    served = np.concatenate(client.mel(clips, rate=rate, model="own"))
    np.testing.assert_allclose(served, (raw - raw.mean(axis=0)) / raw.std(axis=0), atol=2e-5)


def test_cmvn_only_shifts_constant_columns_and_refuses_silence(start_daemon, connect):
    client, clip = connect(start_daemon()), noise_clip(8000)
    bank = BANK * [[1], [0], [1], [1], [1], [1]]
    job = client.wait_for_job(client.train("cmvn", name="own", inputs=[clip], bank=bank, **KALDI))
    assert "1 of the columns never change" in client.show_job(job)["notes"][0]
    assert not client.mel(clip, rate=16000, model="own")[:, 1].any()
    with pytest.raises(bfly.InvalidError, match="silent"):
        client.train("cmvn", name="other", inputs=[clip * 0], **KALDI)


def test_calibration_trains_through_tables_and_keeps_them(start_daemon, connect):
    client, clean = connect(start_daemon()), noise_clip(40_000)
    tables = {"window": WINDOW, "bank": BANK, "statistics": STATISTICS}
    audio = {"inputs": [clean / 4], "targets": [clean]}
    job = client.train("calibrate", name="own", steps=1, lr=1e-6, **audio, **tables, **KALDI)
    assert client.wait_for_job(job).state == "done"
    served = client.mel(clean / 4, rate=16000, model="own")
    np.testing.assert_allclose(served, bfly.mel(clean, **KALDI, **tables), atol=1e-3)
    measured = client.evaluate_model("own", **audio, rate=16000)
    assert measured["held_out_error"] < 0.5 < 11 < measured["no_model_error"]


def test_training_takes_a_bank_in_any_order_with_negative_weights(start_daemon, connect):
    client, clean = connect(start_daemon()), noise_clip(40_000)
    bank = np.zeros((4, 257))
    bank[0, 220:] = bank[1, 193:220] = bank[2, 40:80] = bank[3, 1:40] = 1
    bank[3, 50:95] = -0.9  # outweighs the rest of its row
    low_pass = np.kaiser(101, 14) * np.sinc(np.arange(-50, 51) / 2) / 2
    muffled = np.convolve(clean, low_pass, "same")

    def train(kind, **audio):
        job = client.train(kind, name=kind, bank=bank, steps=4, **audio, **KALDI)
        return client.show_job(client.wait_for_job(job))["report"]

    (lost,) = train("calibrate", inputs=[muffled], targets=[clean])["unrecovered_bands"]
    assert [lost[key] for key in ("last_band", "low_hz", "high_hz")] == [1, 6000, 8000]
    assert train("prune", inputs=[clean])["butterflies"] == 9 * 256
    assert client.mel(clean, rate=16000, model="prune").shape == (248, 4)
