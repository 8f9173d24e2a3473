"""The equaliser, against its definition in double precision, and the job that trains one."""

import itertools
import json
import os

import bfly
import numpy as np
import pytest
import safetensors.numpy
from harness.checkpoints import pack
from harness.files import wav
from harness.jobs import eventually
from harness.programs import Program, bfly_path

pytestmark = pytest.mark.in_process

RATE = 16000
# To dB, and the settings that leave the bands as the logarithm gives them.
FRONT_ENDS = {"whisper": 10, "kaldi": 10 / np.log(10), "rlx": 10, "ast": 10 / np.log(10)}
RAW = {"rate": RATE, "clamp": "none", "shift": 0, "divisor": 1}
LOW_FLOOR = {"log_floor": 1e-15}  # under which no frame is silent
LARGEST_ERROR = 0.01  # dB


def speech(seconds, seed=0, tilt=0):
    """Noise in syllables, whose levels spread over 60 dB."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(int(seconds * 20), RATE // 20))
    syllables = (noise * 10 ** random.uniform(-4, -1, (len(noise), 1))).ravel()
    return shaped(syllables, lambda hertz: (1 + hertz / 1000) ** tilt, hiss=0)


def shaped(samples, response, hiss=1e-6):
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE)
    heard = np.fft.irfft(np.fft.rfft(samples) * response(hertz))
    return (heard + hiss * np.random.default_rng(1).normal(size=len(heard))).astype(np.float32)


def muffled(samples):
    return shaped(samples, lambda hertz: 1 / (1 + (hertz / 700) ** 2))


CLEAN, BAD = speech(3), muffled(speech(3, seed=7))


def levels_of(samples, preset="whisper", **settings):
    return FRONT_ENDS[preset] * bfly.mel(samples, preset=preset, **RAW | settings).astype(float)


def measured(levels):
    levels = levels[::2]
    return 10 * np.log10(np.mean(10 ** (levels / 10), axis=0)), levels.mean(axis=0)


def table_for(preset="whisper", most=60, **settings):
    level, mean = measured(levels_of(CLEAN, preset, **settings))
    rows = [level, mean, np.linspace(2, 4, len(level)), np.full(len(level), most)]
    return np.array(rows, np.float32)


def model_of(table):
    return pack({"equalizer": table})


def smoothed(values):
    reach = (len(values) + 10) // 20
    return np.convolve(np.pad(values, reach, "edge"), np.ones(2 * reach + 1), "valid") / (
        2 * reach + 1
    )


def gains_for(levels, table):
    level, mean = measured(levels)
    probes = (2 * np.arange(20) + 1) * len(level) // 40
    shortfall = smoothed(table[0] - level)
    wanted = np.minimum(shortfall - table[2], smoothed(table[1] - mean) + 3)
    gains = smoothed(np.maximum(wanted - np.sort(shortfall[probes])[2], 0))
    strength = (gains[probes[2:15]].mean() - 5 - 100 / len(levels[::2])) / 4
    return np.minimum(gains * np.clip(strength, 0, 1), table[3])


def running_gains(levels, table):
    gains, current = np.zeros_like(levels), 0
    for count in range(1, len(levels) + 1):
        gains[count - 1] = current
        if (count + 1) % (4 if count < 120 else 10 if count < 1000 else 40) == 0:
            current = gains_for(levels[:count], table)
    return gains


def streamed(stream, samples, sizes):
    parts, start = [], 0
    for size in itertools.cycle(sizes):
        parts.append(stream.push(samples[start : start + size]))
        start += size
        if start >= len(samples):
            return np.concatenate([*parts, stream.close()])


def assert_levels(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=LARGEST_ERROR)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("whisper", {}), ("whisper", {"n_mels": 7}), ("kaldi", {"n_mels": 23}), ("ast", LOW_FLOOR)],
)
def test_a_clip_follows_the_definition(client, preset, settings):
    table = table_for(preset, **settings)
    levels = levels_of(BAD, preset, **settings)
    gains = gains_for(levels, table)
    assert gains.max() > 15
    request = RAW | settings | {"preset": preset, "model": model_of(table), "gains": True}
    result, served = bfly.mel(BAD, **request), client.mel(BAD, **request)
    assert_levels(result.gains, gains)
    assert_levels(result * FRONT_ENDS[preset], levels + gains)
    np.testing.assert_array_equal(served, result)
    np.testing.assert_array_equal(served.gains, result.gains)


def test_it_undoes_a_microphone_and_leaves_clean_audio_at_any_loudness():
    model, other = model_of(table_for()), speech(3, seed=7)
    wanted = levels_of(other)
    before, after = (abs(levels_of(BAD, model=m) - wanted).mean() for m in (None, model))
    assert after < before / 2
    for scale in (1, 0.01, 3):
        np.testing.assert_array_equal(
            levels_of(other * scale, model=model), levels_of(other * scale)
        )


def test_gains_come_before_clamps_and_stages_and_spare_the_energy():
    def expected(preset, **settings):
        table, levels = table_for(preset, **settings), levels_of(BAD, preset, **settings)
        return model_of(table), (levels + gains_for(levels, table)) / FRONT_ENDS[preset]

    for preset, axis in [("whisper", None), ("rlx", 1)]:
        model, logs = expected(preset)
        clamped = np.maximum(logs, logs.max(axis, keepdims=True) - 1.5)
        result = bfly.mel(BAD, rate=RATE, preset=preset, model=model, clamp_range=1.5)
        assert_levels(40 * result, 10 * (clamped + 4))
    model, logs = expected("ast", **LOW_FLOOR)
    result = bfly.mel(BAD, rate=RATE, preset="ast", model=model, **LOW_FLOOR)
    assert_levels(result * 9.1379948, logs + 4.2677393)

    model, logs = expected("kaldi")
    request = {"rate": RATE, "preset": "kaldi", "energy": "raw", "stack": 2}
    result = bfly.mel(BAD, model=model, **request).reshape(-1, 81)
    assert_levels(result[:, 1:], logs)
    np.testing.assert_array_equal(result[:, 0], bfly.mel(BAD, **request).reshape(-1, 81)[:, 0])


def test_magnitudes_get_the_same_decibels():
    levels = 2 * levels_of(BAD, kind="magnitude")
    table = table_for()
    table[:2] = measured(2 * levels_of(CLEAN, kind="magnitude"))
    result = levels_of(BAD, kind="magnitude", model=model_of(table))
    assert_levels(2 * result, levels + gains_for(levels, table))


@pytest.mark.parametrize("preset", FRONT_ENDS)
def test_turned_off_or_with_no_gain_allowed_it_changes_no_bit(preset):
    request = {"rate": RATE, "preset": preset}
    plain = bfly.mel(BAD, **request)
    off = bfly.mel(BAD, model=model_of(table_for(preset)), equalize=False, gains=True, **request)
    np.testing.assert_array_equal(off, plain)
    assert off.origin.settings_hash == plain.origin.settings_hash and not off.gains.any()
    np.testing.assert_array_equal(
        bfly.mel(BAD, model=model_of(table_for(preset, 0)), **request), plain
    )


def test_padding_and_digital_silence_are_neither_counted_nor_raised(client):
    table = table_for()
    request = RAW | {"preset": "whisper", "model": model_of(table), "gains": True}
    zeros = np.zeros(RATE, np.float32)
    for samples, settings in [(BAD, {"pad_to": 4 * RATE}), (np.concatenate([BAD, zeros]), {})]:
        levels, result = levels_of(samples, **settings), client.mel(samples, **request | settings)
        sound = (levels.max(axis=1) > -99) & (np.arange(400) < result.valid_frames)
        assert 300 <= sound.sum() <= 302
        assert_levels(result.gains, gains_for(levels[sound], table))
        np.testing.assert_array_equal(10 * result[~sound].astype(float), levels[~sound])


def test_blank_frames_stay_zeros_under_a_clamp_by_frame():
    request = {"preset": "rlx", "blank": "padding", "pad_multiple": 2 * RATE}
    blank = ~bfly.mel(BAD, rate=RATE, **request).any(axis=1)
    assert 0 < blank.sum() < len(blank)
    extractor = bfly.Extractor(model=model_of(table_for("rlx")), **request)
    for result in (extractor(BAD, rate=RATE), streamed(extractor.stream(rate=RATE), BAD, [7000])):
        np.testing.assert_array_equal(~result.any(axis=1), blank)


def test_each_segment_channel_and_clip_has_its_own_gains(client):
    request = {"preset": "whisper", "model": model_of(table_for()), "gains": True}
    extractor = bfly.Extractor(**request)
    alone = np.array([extractor(each, rate=RATE).gains for each in (BAD, CLEAN)])
    both = np.stack([BAD, CLEAN])
    for mel in (bfly.mel, client.mel):
        segments = mel(both.ravel(), rate=RATE, segment=3, dtype="float16", **request)
        channels = mel(both, rate=RATE, channel_axis=0, channel="each", **request)
        np.testing.assert_array_equal([segments.gains, channels.gains], [alone, alone])
    np.testing.assert_array_equal(extractor.batch(list(both), rate=RATE)[0].gains, alone)
    with client.stream(rate=RATE, segment=3, **request) as stream:
        np.testing.assert_array_equal(stream.close(both[::-1].ravel()).gains, alone[0])


def test_a_long_clip_that_is_cut_into_slices_has_the_same_bits(client):
    samples, model = np.tile(BAD, 2), model_of(table_for(n_mels=8))
    request = {"rate": RATE, "preset": "whisper", "hop": 2, "n_mels": 8, "gains": True}
    result = client.mel(samples, model=model, **request)
    np.testing.assert_array_equal(result, bfly.mel(samples, model=model, **request))
    levels = levels_of(samples, hop=2, n_mels=8)  # 48,000, of which every fourth is measured
    assert_levels(result.gains, gains_for(levels[::2], table_for(n_mels=8)))


def test_odd_audio_gets_bounded_gains():
    table, time = table_for(most=45), np.arange(RATE) / RATE
    noise = np.random.default_rng(2).normal(size=RATE)
    chord = sum(np.sin(2 * np.pi * hertz * time) for hertz in (220, 277, 330)) / 4
    extractor = bfly.Extractor(preset="whisper", model=model_of(table), gains=True, input_scale=1)
    for samples in (
        time * 0,
        time * 0 + 0.5,
        noise / 10,
        noise * 1e12,
        chord,
        chord * (time < 0.1),
    ):
        for result in (
            extractor(samples, rate=RATE),
            extractor.stream(rate=RATE, clip_mode="running").close(samples),
        ):
            assert np.isfinite(result).all() and 0 <= result.gains.min() <= result.gains.max() <= 45
    for samples in (time * 0, noise / 10):
        assert not extractor(samples, rate=RATE).gains.any()


@pytest.mark.parametrize("preset", ["kaldi", "rlx", "whisper"])
def test_a_stream_follows_the_definition_however_it_is_cut(client, preset):
    table, levels = table_for(preset), levels_of(BAD, preset)
    settings = {"preset": preset, "model": model_of(table)}
    opening = {"rate": RATE, "clip_mode": "deferred" if preset == "whisper" else None}
    expected = (levels + running_gains(levels, table)) / FRONT_ENDS[preset]
    if preset != "kaldi":
        peak = expected.max(1 if preset == "rlx" else None, keepdims=True)
        expected = (np.maximum(expected, peak - 8) + 4) / 4
    results = []
    for stream, sizes in [
        (bfly.Extractor(**settings).stream(**opening), [len(BAD)]),
        (bfly.Extractor(**settings).stream(**opening), [1, 159, 700, 5000]),
        (client.stream(**settings, **opening), [1600, 333]),
    ]:
        results.append(stream.finish(streamed(stream, BAD, sizes)))
        np.testing.assert_array_equal(results[-1], results[0])
    assert_levels(40 * results[0], 40 * expected)


def test_a_long_stream_weighs_its_past_less():
    table, settings = table_for(n_mels=8), {"hop": 2, "n_mels": 8}
    samples = np.concatenate([BAD, speech(1.5)])
    extractor = bfly.Extractor(preset="whisper", model=model_of(table), gains=True, **settings)
    gains = extractor.stream(rate=RATE, clip_mode="running").close(samples).gains
    levels = levels_of(samples, **settings)
    assert_levels(gains, gains_for(np.concatenate([levels, levels[32000:]]), table))


def test_a_stream_keeps_its_estimate_across_a_swap_and_forgets_it_on_reset(start_daemon, connect):
    daemon, tables = start_daemon(), [table_for("kaldi", most) for most in (5, 60)]
    client, levels = connect(daemon), levels_of(np.tile(BAD, 3), "kaldi")
    client.import_model(model_of(tables[0]), name="any")
    request = {"rate": RATE, "preset": "kaldi", "model": "any", "gains": True}
    stream, good = client.stream(**request), client.stream(**request)
    assert_levels(stream.push(BAD).gains, gains_for(levels[:290], tables[0]))

    client.import_model(model_of(tables[1]), name="any")
    eventually(lambda: stream.push(BAD[:0]).origin.model_version == 2)
    pushed = client.push({stream: BAD, good: CLEAN})
    assert_levels(pushed[stream].gains, gains_for(levels[:590], tables[1]))
    assert not pushed[good].gains.any()

    fresh = stream.push(BAD, reset=True)
    rest = levels[598 : 598 + len(fresh)]
    assert_levels(fresh * FRONT_ENDS["kaldi"], rest + running_gains(rest, tables[1]))
    with daemon.connect() as wire:
        assert "\nbfly_streams_corrected_total 1\n" in wire.call(status={}).ok().payload.decode()


def test_a_bypass_reaches_clips_and_open_streams(start_daemon, connect):
    client, request = connect(start_daemon()), {"rate": RATE, "preset": "kaldi"}
    client.import_model(model_of(table_for("kaldi")), name="any")
    stream = client.stream(model="any", gains=True, **request)
    assert stream.push(BAD).gains.any()
    client.bypass_model("any")
    eventually(lambda: stream.push(BAD[:0]).origin.model_version == 2)
    plain = client.mel(np.tile(BAD, 2), **request)
    np.testing.assert_array_equal(stream.push(BAD), plain[298:])
    np.testing.assert_array_equal(client.mel(BAD, model="any", **request), plain[:298])


@pytest.mark.parametrize(
    ("table", "settings", "cause"),
    [
        (None, {"equalize": True}, "needs a model from bfly train equalize"),
        (np.ones((4, 80)), {"n_mels": 40}, "is for 80 bands"),
        (np.ones((4, 80)), {"log": "none"}, "needs a log"),
        (np.ones((3, 80)), {}, r"must be \[4, n-mels\]"),
        (-np.ones((4, 80)), {}, "index 160; it must be from 0 to 300 dB"),
    ],
)
def test_what_does_not_fit_is_refused(table, settings, cause):
    model = None if table is None else model_of(table.astype(np.float32))
    with pytest.raises(bfly.InvalidError, match=cause):
        bfly.mel(BAD, rate=RATE, preset="kaldi", model=model, **settings)


def test_only_mel_has_gains(client):
    for spectrum in (bfly.spectrum, client.spectrum):
        with pytest.raises(bfly.InvalidError, match="ask for mel"):
            spectrum(BAD, rate=RATE, gains=True)


# ---- Training ----

VOICES = {f"{i}": speech(1.25, i, tilt) for i, tilt in enumerate(np.tile([-2.5, 0, -1.2], 4))}
TRAINING = {"rate": RATE, "preset": "whisper"}


def train(client, kind="equalize", name="any", inputs=VOICES, **options):
    job = client.train(kind, name=name, inputs=inputs, **TRAINING | options)
    return client.show_job(client.wait_for_job(job))


def test_training_measures_the_clean_audio_that_is_not_held_out(start_daemon, connect):
    client = connect(start_daemon())
    job = train(client, max_gain=50)
    report, model = job["report"], client.export_model("any")
    assert job["results"][0]["activated"]
    assert report["clean_change"] < report["held_out_error"] < report["no_model_error"]
    errors = [row["error"] for row in report["microphones"]]
    assert report["held_out_error"] == pytest.approx(np.mean(errors))
    assert report["held_out_seconds"] == 2.5
    assert ["only 12.5 s" in note for note in job["notes"]] == [True]

    used = np.delete([VOICES[name] for name in sorted(VOICES)], [5, 11], axis=0)
    level, mean = np.array([measured(levels_of(each)) for each in used]).transpose(1, 0, 2)
    deviation = np.std(level - level.mean(axis=1, keepdims=True), axis=0)
    expected = [level.mean(axis=0), mean.mean(axis=0), np.maximum(deviation, 4) / 2, [50] * 80]
    assert_levels(safetensors.numpy.load(model)["equalizer"], expected)

    for name, value in [("fmax", 7000), ("mel-sides", "bins"), ("n-fft", 512)]:
        with pytest.raises(bfly.InvalidError, match=f"trained with another (ratio of )?{name}"):
            client.mel(BAD, rate=RATE, model="any", **{name.replace("-", "_"): value})
    for settings in ({"preset": "kaldi"}, {"n_mels": 40, "equalize": False}):
        with pytest.raises(bfly.InvalidError, match="would keep an equaliser"):
            train(client, "calibrate", "other", targets=VOICES, init="any", **settings)
    (worse,) = train(client, max_gain=1)["results"]
    assert not worse["activated"] and "worse than the active" in worse["reason"]


def test_too_little_audio_is_refused_and_one_speaker_is_noted(start_daemon, connect):
    client = connect(start_daemon())
    with pytest.raises(bfly.InvalidError, match="too little audio: there are 3 s"):
        train(client, inputs=[CLEAN, CLEAN[:4000]])
    with pytest.raises(bfly.InvalidError, match="needs a front end with a log"):
        train(client, preset="torchaudio")
    notes = train(client, inputs=[speech(10)], n_mels=8)["notes"]
    assert any("as those of one speaker" in note for note in notes)


def test_silence_and_hiss_do_not_count_as_audio(start_daemon, connect):
    client = connect(start_daemon())
    for hiss in (0, 1e-4):
        inputs = [
            shaped(np.pad(speech(0.2, i), (0, 2 * RATE)), np.ones_like, hiss) for i in range(5)
        ]
        job = train(client, inputs=inputs, n_mels=20)
        assert job["state"] == "failed" and not job["results"]
        assert "without silence, steady noise" in job["message"]


@pytest.mark.parametrize("rate", [8000, RATE])
def test_bands_that_the_clean_audio_does_not_reach_are_left_out(start_daemon, connect, rate):
    client = connect(start_daemon())
    narrow = [shaped(each, lambda hertz: hertz < 3900)[:: RATE // rate] for each in VOICES.values()]
    job = train(client, inputs=narrow, rate=rate)
    table = safetensors.numpy.load(client.export_model("any"))["equalizer"]
    reached = np.count_nonzero(table[3])
    assert 60 <= reached <= 63  # 4 kHz is in band 62
    assert any(f"only the lowest {reached} of the 80 bands" in note for note in job["notes"])

    good = speech(3, seed=7, tilt=-1.2) * 4
    assert not client.mel(good, rate=RATE, model="any", gains=True).gains.any()
    bad = muffled(muffled(good))
    gains = client.mel(bad, rate=RATE, model="any", gains=True).gains
    assert gains.max() > 15 and not gains[reached:].any()
    levels = levels_of(bad)
    assert_levels(gains[:reached], gains_for(levels[:, :reached], table[:, :reached]))


def test_it_composes_with_a_calibration(start_daemon, connect):
    client = connect(start_daemon())
    mask = np.repeat(1 / (1 + (np.arange(201, dtype=np.float32)[:, None] / 10) ** 2), 2, axis=1)
    calibration = pack({"freq_mask": np.concatenate([mask, mask[-2:0:-1]]).ravel()})
    client.import_model(calibration, name="handset")
    train(client, init="handset", n_mels=20)
    train(client, name="alone", n_mels=20)
    table, alone = (
        safetensors.numpy.load(client.export_model(name))["equalizer"] for name in ("any", "alone")
    )
    np.testing.assert_array_equal(table, alone)
    levels = levels_of(CLEAN, model=calibration, n_mels=20)
    result = client.mel(CLEAN, model="any", gains=True, **RAW)
    assert result.gains.any()
    assert_levels(10 * result, levels + gains_for(levels, table))


def test_the_command_trains_serves_and_evaluates(start_daemon, home):
    daemon = start_daemon()
    (home / "clean").mkdir()
    recordings = {f"clean/{name}": samples for name, samples in VOICES.items()}
    good = speech(3, seed=7, tilt=-1.2) * 4
    for name, samples in (recordings | {"good": good, "bad": muffled(good)}).items():
        (home / f"{name}.wav").write_bytes(wav((samples * 32768).astype("<i2")))
    program = Program(bfly_path(), home, os.environ | {"BFLY_CONNECT": daemon.address})

    def answer(line):
        return json.loads(program(*line.split(), "--json").stdout)

    training = ["--preset", "kaldi", "--input", "clean", "--name", "any", "--wait"]
    said = program("train", "equalize", *training).stdout
    assert "through 6 simulated microphones" in said and "It moves the clean audio by" in said

    mel = "mel bad.wav --model any -o bad.npy"
    gains = answer(mel)["gains"]
    assert len(gains) == 80 and max(gains) > 15
    assert len(answer(f"{mel} --chunk 1600")["gains"]) == 80
    assert "gains" not in answer(f"{mel} --no-equalize")

    np.save(home / "ones.npy", np.ones((2, 80), np.float32))
    create = "model create --model any --preset whisper --statistics ones.npy --name other"
    assert "would keep an equaliser" in program(*create.split(), status=None).stderr

    alone = answer("model eval any --input clean")
    assert alone["held_out_seconds"] == 15 and alone["error_cut"] > 0
    assert answer("model eval any --input bad.wav --target good.wav")["error_cut"] > 0
