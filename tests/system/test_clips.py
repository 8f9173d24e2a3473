"""Whole clips over the raw protocol: invariance, shapes, warnings and limits."""

import numpy as np
import pytest
from harness.wire import compute_body, features, noise_clip, pb

WELCH = [pb.OUTPUT_PSD, pb.OUTPUT_PEAKS]


@pytest.fixture
def client(shared_daemon):
    with shared_daemon.connect() as connected:
        yield connected


def test_bits_are_the_same_alone_among_others_and_with_any_workers(device, start_daemon):
    lengths = [16000, 400, 1, 250_000, 1234, 90_000, 5000, 801]
    jobs = [
        (noise_clip(length, seed) * np.float32(10.0 ** -(seed % 6)), wanted)
        for wanted in (features("whisper"), features("nemo"), features("kaldi"))
        for seed, length in enumerate(lengths)
    ]
    jobs += [(noise_clip(length), features("", WELCH)) for length in (300, 9000, 250_000)]
    single = start_daemon(workers=1).connect()
    alone = [single.compute(*job).ok().payload for job in jobs]
    assert not any(each.shared_batches for each in single.report().devices)

    shared = 0
    for options in (
        {"max_batch_delay_us": 50000, "max_batch_frames": 100_000},
        {"max_batch_frames": 7},
    ):
        crowd = start_daemon(workers=4, **options).connect()
        ids = [crowd.send(job[0].tobytes(), compute=compute_body(*job)) for job in jobs * 2]
        assert [crowd.receive(each).ok().payload for each in ids] == alone * 2
        shared += sum(each.shared_batches for each in crowd.report().devices)
    assert shared > 0


def test_requests_of_different_clients_share_a_batch(start_daemon):
    # A batch is held until it is full, which takes all four clips of 8 frames.
    daemon = start_daemon(max_batch_delay_us=1_000_000, max_batch_frames=32)
    clients = [daemon.connect() for _ in range(4)]
    clients[0].call(describe={"features": features("kaldi")}).ok()
    clips = [noise_clip(1520, seed) for seed in range(4)]
    ids = [
        each.send(clip.tobytes(), compute=compute_body(clip, features("kaldi")))
        for each, clip in zip(clients, clips, strict=True)
    ]
    results = [each.receive(sent).array() for each, sent in zip(clients, ids, strict=True)]
    device = clients[0].report().devices[0]
    assert device.frames == 32
    assert device.batches < 4 and device.shared_batches >= 1
    assert len({each.tobytes() for each in results}) == 4


def test_a_long_clip_is_sliced(daemon):
    client = daemon.connect()
    client.mel(noise_clip(400 + 160 * 2047))
    assert client.report().devices[0].batches == 4


@pytest.mark.parametrize("preset", ["whisper", "kaldi", "nemo"])
def test_every_sample_format_gives_the_same_bits(client, preset):
    s16 = (noise_clip(4000) * 60000).astype(np.int16)
    expected = client.mel(s16, preset).tobytes()
    assert client.mel(s16 / np.float32(32768), preset).tobytes() == expected
    assert client.mel(s16.astype(np.int32) << 16, preset).tobytes() == expected
    stereo = np.stack([s16[::-1], s16], axis=1)
    audio = {"format": pb.FORMAT_S16, "rate": 16000, "channels": 2, "channel": 2}
    assert client.compute(stereo, features(preset), audio=audio).ok().payload == expected


@pytest.mark.parametrize("rate", [16000, 8000])
@pytest.mark.parametrize(("count", "length"), [(300, 700), (3, 100_000)])
@pytest.mark.parametrize("wanted", [features("whisper"), features("", WELCH)])
def test_equal_clips_in_one_request(client, wanted, count, length, rate):
    clips = noise_clip(count * length).reshape(count, length)
    clips[1] *= 1e-4
    together = client.compute(clips, wanted, clip_count=count, rate=rate).arrays()
    for index in (0, 1, count - 1):
        alone = client.compute(clips[index], wanted, rate=rate).arrays()
        assert [each[index].tobytes() for each in together] == [each.tobytes() for each in alone]


def test_segments_are_clips_of_their_own(client):
    samples = noise_clip(20000) * np.geomspace(1, 1e-7, 20000, dtype=np.float32)
    segments = client.mel(samples, "whisper", settings="segment=0.5")
    assert segments.shape == (3, 50, 80)
    for segment, start in zip(segments, range(0, 20000, 8000), strict=True):
        clip = samples[start : start + 8000]
        padded = client.mel(np.pad(clip, (0, 8000 - len(clip))), "whisper")
        assert segment.tobytes() == padded.tobytes()
        assert client.mel(clip, "whisper", settings="pad-to=8000").tobytes() == padded.tobytes()


@pytest.mark.parametrize(("preset", "width"), [("kaldi", 400), ("kaldi", 512), ("rlx", 512)])
def test_ready_made_frames(client, preset, width):
    samples = noise_clip(4000)
    rows = np.lib.stride_tricks.sliding_window_view(samples, width)[::160].copy()
    got = client.compute(rows, features(preset), frame_length=width, rate=0).array()
    assert got.tobytes() == client.mel(samples, preset)[: len(rows)].tobytes()


def test_only_the_outputs_asked_for_come_back(client):
    answer = client.compute(noise_clip(4000), features("", [pb.OUTPUT_PEAKS], settings="k=3")).ok()
    assert [each.output for each in answer.result.arrays] == [pb.OUTPUT_PEAKS]
    assert len(answer.payload) == 3 * 2 * 4


@pytest.mark.parametrize("index", [0, 4321, 99_999])
@pytest.mark.parametrize(
    "settings", ["", "hop=900", "segment=1", "pad-to=1000", "feature-rate=22050"]
)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_bad_sample_is_named_wherever_it_lies(client, index, settings, value, word):
    samples = noise_clip(100_000)
    samples[index] = value
    answer = client.compute(samples, features("kaldi", settings=settings))
    answer.expect(pb.STATUS_INVALID, f"sample {index} is {word}")


def test_an_overflow_fails_alone(start_daemon):
    client = start_daemon(max_batch_delay_us=50000).connect()
    good, bad = noise_clip(2000), noise_clip(2000)
    bad[777] = 1e30
    ids = [
        client.send(clip.tobytes(), compute=compute_body(clip, features("kaldi")))
        for clip in (good, bad, good)
    ]
    client.receive(ids[1]).expect(pb.STATUS_INVALID, "sample 777 is 1e+30")
    expected = client.mel(good).tobytes()
    assert [client.receive(each).ok().payload for each in ids[::2]] == [expected] * 2


def test_warnings(client):
    def warnings(samples, preset, settings="", **fields):
        answer = client.compute(samples, features(preset, settings=settings), **fields)
        return " ".join(answer.ok().warnings)

    left = noise_clip(2000)
    stereo = {"format": pb.FORMAT_F32, "rate": 16000, "channels": 2}
    assert "cancel" in warnings(np.stack([left, -left], axis=1), "kaldi", audio=stereo)
    one_sided = np.stack([left, 0 * left], axis=1)
    assert warnings(one_sided, "whisper", audio=stereo) == ""
    assert "only the first" in warnings(one_sided, "kaldi", audio=stereo)
    assert "too short" in warnings(left[:399], "kaldi")
    assert "cut" in warnings(left, "kaldi", "pad-to=1000")
    assert "empty" in warnings(left, "kaldi", "n-mels=200")
    assert warnings(left, "ast") == warnings(left, "torchaudio", "hop=100") == ""


@pytest.mark.parametrize(
    ("audio", "fields", "status", "cause"),
    [
        ({"format": 0}, {}, pb.STATUS_INVALID, "format"),
        ({"format": pb.FORMAT_C64}, {}, pb.STATUS_INVALID, "complex"),
        ({"format": pb.FORMAT_C64}, {"frame_length": 400}, pb.STATUS_INVALID, "complex"),
        ({"rate": 0}, {}, pb.STATUS_INVALID, "rate is missing"),
        ({"rate": 768001}, {}, pb.STATUS_TOO_LARGE, "768000"),
        ({"rate": 62}, {}, pb.STATUS_TOO_LARGE, "ratio of 256"),
        ({"channels": 65}, {}, pb.STATUS_TOO_LARGE, "64"),
        ({"channels": 3}, {}, pb.STATUS_INVALID, "whole number"),
        ({"channel": 2}, {}, pb.STATUS_INVALID, "no channel 2"),
        ({}, {"clip_count": 3}, pb.STATUS_INVALID, "equal length"),
        ({}, {"frame_length": 300}, pb.STATUS_INVALID, "whole number of frames"),
        ({}, {"frame_length": 200}, pb.STATUS_INVALID, "take 400"),
        ({"rate": 8000}, {"frame_length": 400}, pb.STATUS_INVALID, "cannot be resampled"),
    ],
)
def test_bad_audio_is_refused(client, audio, fields, status, cause):
    audio = {"format": pb.FORMAT_F32, "rate": 16000} | audio
    client.compute(noise_clip(800), features("kaldi"), audio=audio, **fields).expect(status, cause)
    assert len(client.mel(noise_clip(800))) == 3


@pytest.mark.parametrize("rate", [63, 768000])
def test_extreme_rates_within_the_limits(client, rate):
    assert client.mel(noise_clip(rate), "whisper", rate).shape == (100, 80)


@pytest.mark.parametrize(
    ("outputs", "settings", "cause"),
    [
        ([pb.OUTPUT_SPECTRUM], "n-fft=131072 hop=1", "max_payload"),
        ([pb.OUTPUT_PSD], "n-fft=131072 hop=1", "max_work"),
        ([pb.OUTPUT_SPECTRUM], "pad-to=1073741824 hop=1 n-fft=4", "max_payload"),
        ([pb.OUTPUT_SPECTRUM], "segment=0.0001 edges=zeros pad=131072 hop=1", "max_payload"),
    ],
)
def test_a_small_request_cannot_cause_huge_work(client, outputs, settings, cause):
    answer = client.compute(np.zeros(200_000, np.int16), features("", outputs, settings=settings))
    answer.expect(pb.STATUS_TOO_LARGE, cause)


def test_resampling_and_a_streams_last_frames_count_as_work(client):
    clips = np.zeros(100_000, np.int16)
    answer = client.compute(clips, features("kaldi"), rate=44100, clip_count=len(clips))
    answer.expect(pb.STATUS_TOO_LARGE, "max_work")
    padded = features("kaldi", settings="n-fft=131072 hop=1 n-mels=1 pad-to=16000000")
    client.open_stream(1, padded).expect(pb.STATUS_TOO_LARGE, "max_work")


def test_endless_distinct_settings_stay_within_the_cache(start_daemon):
    client = start_daemon(max_cached_plans=4).connect()
    first = client.mel(noise_clip(800))
    for fmax in range(7000, 7030):
        client.mel(noise_clip(800), settings=f"fmax={fmax}")
    assert client.report().plans == 4
    assert client.mel(noise_clip(800)).tobytes() == first.tobytes()


def test_an_unknown_device_is_refused_with_those_there_are(client):
    answer = client.compute(noise_clip(800), features("kaldi", device="metal"))
    answer.expect(pb.STATUS_NOT_FOUND, "cpu")
