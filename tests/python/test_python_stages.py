"""Random chains of stages, against their definitions in double precision, and as streams."""

import itertools
import random
import warnings

import bfly
import numpy as np
import pytest
from harness.files import same_bits, voice
from harness.wire import features, noise_clip, pb

RATE = 16000
LENGTHS = [0, 399, 400, 560, 900, 2000, 6000, 16000]
BANDS = {"preset": "kaldi", "rate": RATE}


@pytest.fixture(autouse=True)
def quiet():
    """Many of these clips have no frames, or are cut."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfly.DaemonWarning)
        yield


def random_chain(seed):
    dice = random.Random(seed)
    pick, maybe = dice.choice, lambda chance: dice.random() < chance
    chain = {"n_mels": pick([1, 7, 23, 40])}
    if maybe(0.25):
        chain |= {"pcen": pick([0.02, 0.4]), "pcen_gain": pick([0, 0.8, 0.98]), "input_scale": 100}
        chain |= {"pcen_bias": pick([0, 2, 10]), "pcen_power": pick([0, 0.25, 0.5, 1])}
    if "pcen" not in chain and maybe(0.3):
        chain |= {"energy": pick(["raw", "windowed", "spectrum"]), "energy_floor": pick([0, 1e7])}
    elif maybe(0.5):
        chain |= {"shift": 4, "divisor": 3}
        chain |= {"clamp": "clip", "clamp_range": 6} if maybe(0.6) else {}
    if maybe(0.5):
        chain["n_mfcc"] = dice.randint(1, chain["n_mels"])
        chain |= {"lifter": 22, "lifter_from": pick([0, 1])} if maybe(0.5) else {}
    if maybe(0.5):
        chain |= {"deltas": pick([1, 2]), "delta_window": pick([3, 5, 9])}
        chain["delta_kind"] = pick(["regression", "kaldi", "savitzky-golay"])
    if maybe(0.2):
        chain["moving_mean"] = pick([1, 6, 30])
    elif maybe(0.2):
        chain["normalize"] = pick(["mean", "per-mel"])
    elif maybe(0.3):
        chain["normalize"] = pick(["deviation", "sample-deviation"])
        chain["normalize_epsilon"] = pick([0, 0.01])
    if maybe(0.4):
        chain |= pick([{"frames_to": pick([8, 50])}, {"frames_multiple": pick([2, 25])}])
        chain |= {"frame_fill": pick([0, -1.5]), "shift_fill": maybe(0.5)}
    if maybe(0.5):
        chain |= {"stack": pick([2, 3, 7]), "stack_hop": pick([0, 1, 6, 11])}
        chain["stack_edges"] = pick(["none", "repeat"])
    if maybe(0.15):
        chain |= pick([{"pad_to": 4000}, {"segment": 0.125}])
    return chain


def clip_of(seed, length):
    samples = np.resize(voice(seed=seed), length) / 32768 + 0.01 * noise_clip(length)
    samples[7000:9000] = 0
    return samples.astype(np.float32)


def energies(samples, kind):
    starts = range(0, len(samples) - 399, 160)
    frames = np.array([samples[at : at + 400] for at in starts], float).reshape(-1, 400) * 32768
    frames -= frames.mean(axis=1, keepdims=True)
    if kind == "raw":
        return (frames**2).sum(axis=1)
    frames = (frames - 0.97 * np.c_[frames[:, :1], frames[:, :-1]]) * np.hanning(400) ** 0.85
    return (abs(frames if kind == "windowed" else np.fft.rfft(frames, 512)) ** 2).sum(axis=1)


def pcen(x, chain):
    span = chain["pcen"] * 100
    rate = (np.sqrt(1 + 4 * span**2) - 1) / (2 * span**2)
    smoothed = itertools.accumulate(x, lambda m, row: (1 - rate) * m + rate * row, initial=1)
    x = x / (1e-6 + np.reshape(list(smoothed)[1:], x.shape)) ** chain["pcen_gain"]
    bias, power = chain["pcen_bias"], chain["pcen_power"]
    return (x + bias) ** power - bias**power if power else np.log1p(x)


def cepstrum(x, chain):
    terms, count = np.arange(chain["n_mfcc"]), x.shape[1]
    basis = np.cos(np.pi * np.outer(np.arange(count) + 0.5, terms) / count)
    x = x @ (basis / np.linalg.norm(basis, axis=0))
    return (
        x * (1 + 11 * np.sin(np.pi * (terms + chain["lifter_from"]) / 22))
        if "lifter" in chain
        else x
    )


def repeated(x, before, after):
    return np.pad(x, ((before, after), (0, 0)), "edge")


def slope(x, half):
    """It is shorter than `x` by `half` at each end."""
    offsets = np.arange(-half, half + 1)
    return sum(i * x[half + i : len(x) - half + i] for i in offsets) / (offsets**2).sum()


def deltas(x, chain, order):
    window, kind = chain["delta_window"], chain["delta_kind"]
    half = window // 2
    if kind == "savitzky-golay":
        rows = x if len(x) >= window else repeated(x, half, half)
        fits = [
            np.polyfit(np.arange(window), rows[at : at + window], order)[0] * order
            for at in range(len(rows) - window + 1)
        ]
        return repeated(fits, half, half) if len(x) >= window else np.array(fits)
    if order == 2 and kind == "kaldi":
        return slope(slope(repeated(x, 2 * half, 2 * half), half), half)
    return slope(repeated(deltas(x, chain, 1) if order == 2 else x, half, half), half)


def normalised(x, chain):
    """Also the gains, by which errors grow."""
    kind, x = chain["normalize"], x - x.mean(axis=0)
    if kind == "mean":
        return x, 1
    variance = (x**2).sum(axis=0) / max(len(x) - (kind != "deviation"), 1)
    deviation = np.sqrt(variance + chain.get("normalize_epsilon", 0)) + 1e-5 * (kind == "per-mel")
    gains = 1 / np.maximum(deviation, 1e-30)
    return x * gains, gains


def stacked(x, chain):
    height, hop = chain["stack"], chain["stack_hop"] or chain["stack"]
    starts = range(0, len(x) - height + 1, hop)
    if chain["stack_edges"] == "repeat" and len(x):
        starts, x = range(0, len(x), hop), repeated(x, (height - 1) // 2, height)
    return np.array([x[at : at + height] for at in starts]).reshape(-1, height * x.shape[1])


def expected(client, samples, chain):
    """The values, and how far float32 may take each from them."""
    plain = {name: chain[name] for name in ("n_mels", "input_scale") if name in chain}
    plain |= {"log": "none"} if "pcen" in chain else {}
    x = np.array(client.mel(samples, **BANDS, **plain), float)
    x = pcen(x, chain) if "pcen" in chain else x
    largest = abs(x).max(initial=1)
    if "clamp" in chain:
        x = np.maximum(x, x.max(initial=-np.inf) - chain["clamp_range"])
    x = (x + chain.get("shift", 0)) / chain.get("divisor", 1)
    x = cepstrum(x, chain) if "n_mfcc" in chain else x
    if "energy" in chain:
        energy = np.maximum(energies(samples, chain["energy"]), chain["energy_floor"] or 2**-23)
        x = np.c_[np.log(energy), x[:, 1:] if "n_mfcc" in chain else x]
    error = 4e-6 * abs(x).max(initial=largest)
    orders = range(1, chain.get("deltas", 0) + 1)
    x = np.hstack([x, *(deltas(x, chain, order) if len(x) else x for order in orders)])
    if "normalize" in chain and len(x):
        x, gains = normalised(x, chain)
        error = error * gains * (1 + abs(x))
    if count := chain.get("moving_mean"):
        means = [x[max(t - count, 0) : t + 1].mean(axis=0) for t in range(len(x))]
        x = x - np.reshape(means, x.shape)
    both = x, error + 0 * x

    if "frame_fill" in chain:
        count = chain.get("frames_to") or len(x) + -len(x) % chain["frames_multiple"]
        fill = chain["frame_fill"]
        if chain["shift_fill"]:
            fill = (fill + chain.get("shift", 0)) / chain.get("divisor", 1)
        both = [
            np.r_[values, np.full((count, x.shape[1]), added)][:count]
            for values, added in zip(both, (fill, 1e-6), strict=True)
        ]
    return [stacked(values, chain) if "stack" in chain else values for values in both]


def pieces_of(samples, chain):
    length = chain.get("pad_to", int(chain.get("segment", 0) * RATE))
    if not length:
        return [samples]
    count = 1 if "pad_to" in chain else -(-len(samples) // length)
    return np.r_[samples, np.zeros(length, np.float32)][: count * length].reshape(count, length)


def streamed(stream, samples, seed):
    dice = random.Random(seed)
    cuts = sorted(dice.choices(range(len(samples) + 1), k=dice.choice([1, 4, 20])))
    *chunks, last = np.split(samples, cuts)
    return np.concatenate([*map(stream.push, chunks), stream.close(last)])


@pytest.mark.parametrize("group", range(4))
def test_chains_equal_their_definitions_and_streams_equal_clips(client, group):
    for seed in range(40 * group, 40 * group + 40):
        chain = random_chain(seed)
        for length in (LENGTHS[seed % 5], LENGTHS[5 + seed % 3]):
            samples, case = clip_of(seed, length), (seed, length, chain)
            got = client.mel(samples, **BANDS, **chain)
            clips = got if "segment" in chain else [got]
            for clip, piece in zip(clips, pieces_of(samples, chain), strict=True):
                values, error = expected(client, piece, chain)
                assert clip.shape == values.shape and (abs(clip - values) <= error).all(), case

            stream = client.stream(**BANDS, **chain, clip_mode="deferred")
            frames = stream.finish(streamed(stream, samples, seed))
            assert same_bits(frames, got.reshape(-1, got.shape[-1])), case


@pytest.mark.in_process
def test_the_engine_gives_the_daemons_bits(client):
    for seed in range(60):
        chain = random_chain(seed)
        extractor = bfly.Extractor(preset="kaldi", **chain)
        clips = [clip_of(seed, length) for length in LENGTHS]
        served = client.mel(clips, **BANDS, **chain)
        assert all(map(same_bits, extractor(clips, rate=RATE), served)), chain
        halves = bfly.mel(clips[-2], **BANDS, **chain, dtype=np.float16, transpose=True)
        assert same_bits(halves, served[-2].swapaxes(-1, -2).astype(np.float16)), chain

        stream = extractor.stream(rate=RATE, clip_mode="deferred")
        frames = stream.finish(streamed(stream, clips[-1], seed))
        assert same_bits(frames, served[-1].reshape(-1, frames.shape[1])), chain


def test_running_streams_do_not_depend_on_their_chunks_and_others_can_move(client):
    for seed in range(120):
        chain, samples = random_chain(seed), clip_of(seed, RATE)
        with client.stream(**BANDS, **chain, clip_mode="running") as stream:
            whole = stream.close(samples)
        stream = client.stream(**BANDS, **chain, clip_mode="running")
        cut = random.Random(seed).randrange(RATE)
        first = stream.push(samples[:cut])
        start = cut if stream.description.clip_wide else stream.move()
        assert same_bits(np.r_[first, streamed(stream, samples[start:], seed)], whole), chain


def test_a_stream_is_taken_up_just_before_its_context(client):
    stream = client.stream(**BANDS, deltas=2, stack=7, stack_hop=6, stack_edges="repeat")
    assert stream.description.hop == 6 * 160
    assert len(stream.push(noise_clip(RATE))) == 16  # 98 frames, 94 with deltas, the last at 90
    assert stream.resume_sample == (16 * 6 - 3 - 4) * 160


@pytest.mark.parametrize("padding", [{}, {"pad_to": 20 * RATE}])
def test_clips_that_workers_share_get_the_same_bits(start_daemon, connect, client, padding):
    chain = {"energy": "raw", "n_mfcc": 40, "deltas": 2, "normalize": "mean", "stack": 2} | padding
    clips = noise_clip(30 * RATE).reshape(2, -1)
    cutting = connect(start_daemon(max_batch_frames=32, workers=3))
    for got, clip in zip(cutting.mel(list(clips), **BANDS, **chain), clips, strict=True):
        stream = client.stream(**BANDS, **chain, clip_mode="deferred")
        assert same_bits(got, stream.finish(stream.close(clip)))


def test_a_held_clip_is_limited_and_can_still_be_closed(start_daemon, connect):
    client = connect(start_daemon(max_payload="128KiB"))
    chain = {"normalize": "mean", "stack": 2}
    stream = client.stream(**BANDS, **chain, clip_mode="deferred")
    assert len(stream.push(noise_clip(400 + 409 * 160 - 1))) == 0  # 204 stacks fit
    with pytest.raises(bfly.TooLargeError, match=r"at its close.*max_payload"):
        stream.push(noise_clip(1))
    assert stream.close().shape == (204, 160)


def test_silence_normalises_to_zeros_and_has_no_slope(client):
    silence = np.zeros(RATE, np.float32)
    assert not client.mel(silence, **BANDS, n_mfcc=13, normalize="deviation").any()
    assert not client.mel(silence, **BANDS, deltas=2)[:, 80:].any()


def test_an_overflow_in_a_stage_is_refused(client):
    chain = {"pcen": 0.4, "pcen_gain": 0, "pcen_power": 2, "input_scale": 1e9}
    with pytest.raises(bfly.InvalidError, match="overflow"):
        client.mel(noise_clip(), **BANDS, **chain)


def test_cut_frames_are_warned_of(client):
    with pytest.warns(bfly.DaemonWarning, match="from 98 frames to the frames-to of 50"):
        client.mel(noise_clip(RATE), **BANDS, frames_to=50)


def test_the_filters_are_the_same_whatever_follows_them(client):
    for chain in ({"n_mfcc": 40}, {"energy": "raw", "stack": 2}):
        assert same_bits(client.filters(**BANDS, **chain), client.filters(**BANDS))


def test_each_clips_stages_count_as_work(start_daemon):
    client = start_daemon(max_work=10**7).connect()
    tiny = "n-fft=16 win=16 hop=16 n-mels=1 deltas=2"
    for settings, count, length in ((tiny, 10**4, 1), (tiny + " delta-window=99", 100, 16)):
        samples, wanted = noise_clip(count * length), features("kaldi", settings=settings)
        client.compute(samples[:160], wanted).ok()
        answer = client.compute(samples, wanted, clip_count=count)
        answer.expect(pb.STATUS_TOO_LARGE, "after the logarithm")


def test_held_clips_that_close_together_stay_within_one_replys_limit(start_daemon, connect):
    daemon = start_daemon(max_payload="128KiB")
    wire, wanted = daemon.connect(), features("kaldi", settings="normalize=mean stack=2")
    for number in (1, 2):
        wire.open_stream(number, wanted, clip_mode=pb.CLIP_MODE_DEFERRED).ok()
        for _ in range(2):
            wire.push(number, noise_clip(20000)).ok()
    closes = [(number, noise_clip(0), {"close": True}) for number in (1, 2)]
    first, second = wire.receive_push(wire.send_push(closes))
    assert second.status == pb.STATUS_TOO_LARGE and not second.closed
    assert same_bits(wire.push(2, noise_clip(0), close=True).ok().frames, first.ok().frames)


@pytest.mark.parametrize(
    "padding",
    [{"frames_to": 3000}, {"frames_multiple": 3000, "stack": 7}, {"min_samples": 480_000}],
)
def test_shared_memory_has_room_for_padding(client, monkeypatch, padding):
    sent = []
    monkeypatch.setattr("bfly._shared.Regions.note_payload", lambda *call: sent.append(call))
    assert client.mel(noise_clip(RATE), **BANDS, **padding).nbytes > 900_000 and not sent


def test_a_stream_of_segments_that_could_give_no_stack_is_refused(client):
    with pytest.raises(bfly.InvalidError, match="3 frames is too short for one stack of 4"):
        client.stream(rate=RATE, preset="kaldi", segment=0.05, stack=4)
