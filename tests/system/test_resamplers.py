"""The resamplers that work by position: beside their peers, and however their audio is cut."""

import shutil
import subprocess

import numpy as np
import pytest
from harness.daemon import daemon_starter
from harness.wire import features, noise_clip, pb

KINDS = ["live", "ffmpeg", "torchaudio"]


@pytest.fixture(scope="module")
def small_batches():
    with daemon_starter() as start:
        yield start(max_batch_frames=16).connect()


def resampled(client, samples, kind, rate, to_rate):
    """Frame t holds sample t and then zeros, so its first bin is that sample."""
    settings = f"resampler={kind} feature-rate={to_rate} n-fft=4 win=1 align=left hop=1"
    settings += " edges=none window=none kind=complex"
    wanted = features("stft", [pb.OUTPUT_SPECTRUM], settings=settings)
    return client.compute(samples, wanted, rate=rate).array()[:, 0].real


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize(
    ("rate", "to_rate", "lengths"),
    [
        (44100, 16000, [61, 62, 70, 93, 94, 9001]),
        (8000, 16000, [21, 22, 30, 33, 3000]),
        (48000, 16000, [6000, 6001, 6002]),
        (16000, 22050, [3001]),
        (16001, 16000, [3001]),
    ],
)
def test_ffmpeg_is_that_program(shared_daemon, tmp_path, rate, to_rate, lengths):
    command = ["ffmpeg", "-v", "error"]
    for length in lengths:
        noise_clip(length).tofile(tmp_path / f"{length}.in")
        command += ["-f", "f32le", "-ar", str(rate), "-i", f"{length}.in"]
    for index, length in enumerate(lengths):
        command += ["-map", str(index), "-f", "f32le", "-ar", str(to_rate), f"{length}.out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    client = shared_daemon.connect()
    for length in lengths:
        got = resampled(client, noise_clip(length), "ffmpeg", rate, to_rate)
        expected = np.fromfile(tmp_path / f"{length}.out", np.float32)
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=0, atol=5e-7)


def test_torchaudio_loses_the_sample_that_float32_loses(shared_daemon):
    """800,076 x 160 / 441 is 290,277.007."""
    client = shared_daemon.connect()
    assert len(resampled(client, noise_clip(800_076), "torchaudio", 44100, 16000)) == 290_277


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("kaldi", ""),
        ("icefall", ""),
        ("nemo", "edges=reflect pad=1500"),
        ("whisper", "segment=0.3"),
        ("whisper", "pad-to=5000"),
        ("whisper", "pad-to=30000"),
        ("rlx", "hop=700"),
    ],
)
def test_slices_of_clips_have_the_bits_of_the_resampled_whole(
    small_batches, kind, preset, settings
):
    clips = noise_clip(2 * 40_007).reshape(2, -1)
    wanted = features(preset, settings=f"{settings} resampler={kind}")
    expected = [
        small_batches.mel(
            resampled(small_batches, clip, kind, 44100, 16000), preset, settings=settings
        )
        for clip in clips
    ]
    got = small_batches.compute(clips[0], wanted, rate=44100).array()
    np.testing.assert_array_equal(got, expected[0])
    if "segment" not in settings:
        both = small_batches.compute(clips, wanted, rate=44100, clip_count=2).array()
        np.testing.assert_array_equal(both, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_stream_that_moves_at_every_chunk_has_the_clips_bits(shared_daemon, kind, rate):
    client, clip = shared_daemon.connect(), noise_clip(rate // 2 + 3)
    wanted = features("icefall", settings=f"resampler={kind}")
    audio = {"format": pb.FORMAT_F32, "rate": rate}
    frames, start = [], {"start_sample": 0, "start_frame": 0}
    ends = [*range(7, len(clip), rate // 23), len(clip) - 1, len(clip)]
    for stream, end in enumerate(ends):
        client.open_stream(stream, wanted, audio=audio, **start).ok()
        chunk = client.push(stream, clip[start["start_sample"] : end], close=end == len(clip)).ok()
        frames.append(chunk.frames)
        start = {
            "start_sample": chunk.resume_sample,
            "start_frame": chunk.first_frame + chunk.frame_count,
        }
        assert end - chunk.resume_sample < rate // 20
    expected = client.compute(clip, wanted, rate=rate).array()
    np.testing.assert_array_equal(np.concatenate(frames), expected)


@pytest.mark.parametrize("settings", ["", "pad-to=12000", "pad-to=800", "segment=0.4"])
def test_a_bad_sample_is_named_wherever_it_lies(shared_daemon, settings):
    client = shared_daemon.connect()
    wanted = features("kaldi", settings=f"{settings} resampler=torchaudio")
    for index in (0, 17_500, 17_639, 33_000, 43_700, 44_099):
        clip = noise_clip(44_100)
        clip[index] = np.inf
        answer = client.compute(clip, wanted, rate=44100)
        answer.expect(pb.STATUS_INVALID, f"sample {index} is infinite")


def test_channels_that_cancel_are_noticed(small_batches):
    left = noise_clip(44_100)
    audio = {"format": pb.FORMAT_F32, "rate": 44100, "channels": 2}
    wanted = features("whisper", settings="resampler=ffmpeg")
    warnings = [
        small_batches.compute(np.stack([left, sign * left], 1), wanted, audio=audio).ok().warnings
        for sign in (1, -1)
    ]
    assert [any("cancel" in text for text in each) for each in warnings] == [False, True]
