"""Streams, over the raw protocol."""

import numpy as np
import pytest
from harness.wire import FORMATS, features, noise_clip, pb

PRESETS = {
    "whisper": 16000,
    "whisper-128": 16000,
    "kaldi": 16000,
    "icefall": 16000,
    "ast": 16000,
    "nemo": 16000,
    "librosa": 22050,
    "torchaudio": 16000,
    "hifigan": 22050,
    "vocos": 24000,
    "rlx": 16000,
}
NOTHING = np.zeros(0, np.float32)


@pytest.fixture
def client(shared_daemon):
    with shared_daemon.connect() as connected:
        yield connected


def audio(samples, rate=16000, **fields):
    return {"format": FORMATS[samples.dtype], "rate": rate, **fields}


def as_type(samples, dtype):
    """A stream keeps s16 as it came, unless it resamples, and everything else as floats."""
    return (samples * 32767).astype(dtype) if dtype == np.int16 else samples


def random_cuts(length, seed):
    sizes = np.random.default_rng(seed).choice([0, 1, 1, 1, 2, 159, 160, 161, 700, 3001], 40)
    return [cut for cut in np.cumsum(sizes) if cut < length]


def push_all(client, stream, samples, cuts, close=True):
    """Pipelined. It checks that the indices of the replies join up."""
    pieces = np.split(samples, cuts)
    ids = [
        client.send_push([(stream, piece, {"close": close and index == len(cuts)})])
        for index, piece in enumerate(pieces)
    ]
    chunks = [client.receive_push(request_id)[0].ok() for request_id in ids]
    for before, after, piece in zip(chunks, chunks[1:], pieces[1:], strict=False):
        assert after.first_frame == before.first_frame + before.frame_count
        assert after.next_sample == before.next_sample + len(piece)
    return chunks


def joined(chunks):
    frames = np.concatenate([chunk.frames for chunk in chunks])
    if not len(chunks[-1].closing):
        return frames
    floor, offset, gain = chunks[-1].closing.reshape(3, -1)
    return (np.maximum(frames, floor) + offset) * gain


def streamed(client, samples, wanted, cuts, rate=16000, mode=pb.CLIP_MODE_DEFERRED):
    client.open_stream(1, wanted, audio=audio(samples, rate), clip_mode=mode).ok()
    return push_all(client, 1, samples, cuts)


def assert_same_bits(got, expected):
    assert got.shape == expected.shape
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("rate", "resampler"), [(0, "hq"), (8000, "hq"), (44100, "hq"), (8000, "live"), (48000, "live")]
)
def test_any_chunking_gives_the_bits_of_the_whole_clip(client, preset, rate, resampler):
    rate = rate or PRESETS[preset]
    samples = (noise_clip(rate + 77) * np.linspace(60000, 3, rate + 77)).astype(np.int16)
    wanted = features(preset, settings=f"resampler={resampler}")
    whole = client.compute(samples, wanted, rate=rate).array()
    assert len(whole) > 40
    for cuts in (random_cuts(len(samples), rate), random_cuts(len(samples), len(preset)), []):
        assert_same_bits(joined(streamed(client, samples, wanted, cuts, rate)), whole)


@pytest.mark.parametrize("preset", ["whisper", "icefall", "nemo"])
@pytest.mark.parametrize("size", [1, 159, 161])
def test_even_chunks_give_the_same_bits(client, preset, size):
    samples = noise_clip(700 if size == 1 else 4000)
    cuts = list(range(size, len(samples), size))
    client.open_stream(1, features(preset), clip_mode=pb.CLIP_MODE_DEFERRED).ok()
    chunks = [client.push(1, piece).ok() for piece in np.split(samples, cuts)]
    chunks.append(client.push(1, NOTHING, close=True).ok())
    assert_same_bits(joined(chunks), client.mel(samples, preset))


@pytest.mark.parametrize("length", [0, 1, 200, 342, 399, 400])
@pytest.mark.parametrize("preset", ["whisper", "kaldi", "icefall", "nemo", "hifigan"])
def test_very_short_streams(client, preset, length):
    samples = noise_clip(length)
    whole = client.mel(samples, preset)
    chunks = streamed(client, samples, features(preset), [length // 2])
    assert_same_bits(joined(chunks), whole)
    assert np.isfinite(whole).all()
    assert ("too short" in chunks[-1].message) == (len(whole) == 0)


def test_a_frame_comes_as_soon_as_it_is_complete(client):
    client.open_stream(1, features("kaldi")).ok()
    counts = [client.push(1, noise_clip(size)).frame_count for size in (399, 1, 159, 1, 320)]
    assert counts == [0, 1, 0, 1, 2]


def test_a_long_chunk_is_sliced_without_changing_it(client):
    samples = noise_clip(400_000)
    chunks = streamed(client, samples, features("nemo"), [100, 390_000], rate=8000)
    assert_same_bits(joined(chunks), client.mel(samples, "nemo", rate=8000))


def test_one_message_feeds_many_streams_in_shared_batches(daemon):
    client = daemon.connect()
    clips = [noise_clip(1600, seed) * np.float32(10.0 ** -(seed % 5)) for seed in range(128)]
    presets = ["kaldi", "rlx"] * 64
    for stream, preset in enumerate(presets):
        client.open_stream(stream, features(preset)).ok()
    pushes = [
        client.send_push(
            [(n, clip[at : at + 800], {"close": at > 0}) for n, clip in enumerate(clips)]
        )
        for at in (0, 800)
    ]
    first, second = (client.receive_push(request_id) for request_id in pushes)
    report = client.report()
    assert report.streams == 0
    assert report.devices[0].shared_batches > 0
    assert report.devices[0].batches < 128
    for clip, preset, *chunks in zip(clips, presets, first, second, strict=True):
        assert_same_bits(joined(chunks), client.mel(clip, preset))
    assert first[0].origin.settings_hash != first[1].origin.settings_hash


def test_replies_within_a_stream_keep_their_order(client):
    client.open_stream(1, features("kaldi")).ok()
    client.open_stream(2, features("kaldi")).ok()
    ids = [
        client.send_push([(1, noise_clip(500_000), {})]),
        client.send_push([(1, np.zeros(3, np.uint8), {})]),
        client.send_push([(2, noise_clip(10), {}), (1, noise_clip(10), {})]),
        client.send_push([(2, noise_clip(10), {})]),
    ]
    assert [client.receive().id for _ in ids] == ids


@pytest.mark.parametrize(
    ("bad", "fields", "status", "cause"),
    [
        (np.array([0, np.nan], np.float32), {}, pb.STATUS_INVALID, "sample 1001 is NaN"),
        (np.array([np.inf], np.float32), {"close": True}, pb.STATUS_INVALID, "1000 is infinite"),
        (np.array([1e30], np.float32), {"gap": 5}, pb.STATUS_INVALID, "sample 1005 is 1e+30"),
        (np.zeros(3, np.uint8), {}, pb.STATUS_INVALID, "whole number"),
        (NOTHING, {"gap": 2**63}, pb.STATUS_TOO_LARGE, "gap"),
        (noise_clip(9), {"first_sample": 999}, pb.STATUS_CONFLICT, "is at 1000"),
    ],
)
def test_a_refused_chunk_consumes_nothing(client, bad, fields, status, cause):
    samples = noise_clip(3000)
    client.open_stream(1, features("icefall")).ok()
    client.open_stream(2, features("icefall")).ok()
    before = client.push(1, samples[:1000]).ok()
    refused, neighbour = client.receive_push(
        client.send_push([(1, bad, fields), (2, samples, {"close": True})])
    )
    assert (refused.status, refused.closed, refused.next_sample) == (status, False, 1000)
    assert cause in refused.message
    after = client.push(1, samples[1000:], close=True, first_sample=1000).ok()
    whole = client.mel(samples, "icefall")
    assert_same_bits(joined([before, after]), whole)
    assert_same_bits(neighbour.ok().frames, whole)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_gap_is_silence(client, rate, dtype):
    samples = as_type(noise_clip(60000), dtype)
    samples[1000:51000] = 0
    client.open_stream(1, features("kaldi"), audio=audio(samples, rate)).ok()
    chunks = [
        client.push(1, samples[:1000]),
        client.push(1, samples[51000:], gap=50000, close=True),
    ]
    assert chunks[1].next_sample == len(samples)
    assert_same_bits(joined(chunks), client.mel(samples, "kaldi", rate))


def test_a_clip_wide_step_needs_a_choice(client):
    client.open_stream(1, features("whisper")).expect(pb.STATUS_INVALID, "deferred")


def test_running_statistics_and_their_reset(client):
    samples = noise_clip(8000) * np.repeat(np.float32([1e-3, 1, 1e-6, 1e-6]), 2000)
    wanted = features("whisper")
    raw = np.concatenate([chunk.frames for chunk in streamed(client, samples, wanted, [])])

    def running(frames):
        floor = np.maximum.accumulate(frames.max(axis=1))[:, None] - np.float32(8)
        return (np.maximum(frames, floor) + np.float32(4)) / np.float32(4)

    chunks = streamed(client, samples, wanted, random_cuts(8000, 1), mode=pb.CLIP_MODE_RUNNING)
    assert_same_bits(joined(chunks), running(raw))

    client.open_stream(1, wanted, clip_mode=pb.CLIP_MODE_RUNNING).ok()
    client.push(1, samples[:6000]).ok()
    rest = client.push(1, samples[6000:], reset=True, close=True).ok()
    assert_same_bits(rest.frames, running(raw[rest.first_frame :]))
    assert rest.frames.max() < running(raw)[-1].min()


@pytest.mark.parametrize("settings", ["segment=0.25", "pad-to=5000", "pad-to=20000"])
@pytest.mark.parametrize("length", [12000, 12001])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_segments_stream_exactly(client, settings, length, dtype):
    samples = as_type(noise_clip(length) * np.geomspace(1, 1e-6, length, dtype=np.float32), dtype)
    wanted = features("whisper", settings=settings)
    whole = client.compute(samples, wanted).array().reshape(-1, 80)
    chunks = streamed(client, samples, wanted, random_cuts(length, 2), mode=pb.CLIP_MODE_UNSET)
    assert_same_bits(joined(chunks), whole)
    assert ("cut" in chunks[-1].message) == (settings == "pad-to=5000")


@pytest.mark.parametrize("preset", ["", "rlx"])
def test_welch_streams_exactly(client, preset):
    samples = noise_clip(150_000)
    wanted = features(preset, [pb.OUTPUT_SPECTRUM, pb.OUTPUT_PSD, pb.OUTPUT_PEAKS])
    spectrum, psd, peaks = client.compute(samples, wanted).arrays()
    chunks = streamed(client, samples, wanted, random_cuts(len(samples), 3))
    assert_same_bits(np.concatenate([chunk.frames for chunk in chunks]), spectrum)
    assert_same_bits(chunks[-1].closing, np.concatenate([psd, peaks.ravel()]))


def test_a_stream_warns_once_of_a_mix_that_cancels(client):
    left = noise_clip(20000)
    stereo = np.stack([left, -left], axis=1)
    client.open_stream(1, features("kaldi"), audio=audio(stereo, channels=2)).ok()
    assert "channels cancel" in client.push(1, stereo).ok().message
    assert client.push(1, stereo).ok().message == ""


def test_the_life_of_an_id(client):
    assert client.push(7, NOTHING).status == pb.STATUS_NOT_FOUND
    client.open_stream(7, features("kaldi")).ok()
    client.open_stream(7, features("kaldi")).expect(pb.STATUS_CONFLICT, "already open")
    twice = client.send_push([(7, NOTHING, {}), (7, NOTHING, {})])
    client.receive(twice).expect(pb.STATUS_INVALID, "two chunks")
    lying = {"chunks": [{"stream": 7, "size": 2**64 - 4}, {"stream": 8, "size": 8}]}
    client.call(bytes(4), push=lying).expect(pb.STATUS_INVALID, "add up")

    ids = [client.send_push([(7, noise_clip(500), fields)]) for fields in ({"abort": True}, {})]
    aborted, late = (client.receive_push(request_id)[0] for request_id in ids)
    assert aborted.ok().closed and aborted.frame_count == 0
    assert late.status == pb.STATUS_NOT_FOUND
    client.open_stream(7, features("kaldi")).ok()


def test_max_streams(start_daemon):
    client = start_daemon(max_streams=1).connect()
    client.open_stream(1, features("kaldi")).ok()
    client.open_stream(2, features("kaldi")).expect(pb.STATUS_OVERLOADED, "max_streams")
    client.push(1, NOTHING, close=True).ok()
    client.open_stream(2, features("kaldi")).ok()


@pytest.mark.parametrize("preset", ["kaldi", "icefall", "hifigan", "nemo"])
@pytest.mark.parametrize(
    ("rate", "dtype"), [(0, np.float32), (0, np.int16), (8000, np.int16), (44100, np.float32)]
)
def test_a_call_moves_to_another_daemon(start_daemon, client, preset, rate, dtype):
    rate = rate or PRESETS[preset]
    samples = as_type(noise_clip(rate), dtype)
    wanted = features(preset, settings="resampler=live")
    opening = {"audio": audio(samples, rate), "clip_mode": pb.CLIP_MODE_DEFERRED}
    expected = np.concatenate([each.frames for each in streamed(client, samples, wanted, [], rate)])

    leaving = start_daemon()
    call = leaving.connect()
    call.open_stream(1, wanted, **opening).ok()
    chunks = [call.push(1, samples[: rate // 3]).ok()]
    leaving.process.terminate()
    assert call.receive(0).HasField("going_away")
    chunks.append(call.push(1, samples[rate // 3 : rate // 2 + 7]).ok())
    call.push(1, NOTHING, abort=True).ok()
    leaving.wait()

    last = chunks[-1]
    assert 0 < last.next_sample - last.resume_sample < rate // 10
    opening["start_frame"] = last.first_frame + last.frame_count
    late = last.next_sample
    client.open_stream(1, wanted, start_sample=late, **opening).expect(pb.STATUS_INVALID, "resume")
    client.open_stream(1, wanted, start_sample=last.resume_sample, **opening).ok()
    chunks += push_all(client, 1, samples[last.resume_sample :], [1, 50, 1000])
    assert_same_bits(np.concatenate([chunk.frames for chunk in chunks]), expected)


def test_an_hq_stream_cannot_start_part_way(client):
    answer = client.open_stream(
        1, features("kaldi"), audio=audio(NOTHING, 8000), start_sample=800, start_frame=20
    )
    answer.expect(pb.STATUS_UNSUPPORTED, "resampler=live")
