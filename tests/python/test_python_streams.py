"""Streams give the whole clip's bits, and say so when they cannot."""

import pickle

import bfly
import numpy as np
import pytest
from harness.files import same_bits, voice
from harness.wire import noise_clip

KALDI = {"rate": 16000, "preset": "kaldi"}


def streamed(stream, samples, length):
    pieces = [stream.push(samples[at : at + length]) for at in range(0, len(samples), length)]
    return np.concatenate([*pieces, stream.close()])


@pytest.mark.parametrize("preset", ["kaldi", "whisper", "nemo"])
@pytest.mark.parametrize("length", [159, 5000])
def test_deferred_frames_finish_to_the_whole_clips(client, preset, length):
    stream = client.stream(rate=16000, preset=preset, clip_mode="deferred")
    frames = stream.finish(streamed(stream, voice(), length))
    assert same_bits(frames, client.mel(voice(), rate=16000, preset=preset))
    assert (stream.next_sample, stream.next_frame) == (len(voice()), len(frames))


def test_running_statistics_and_their_reset(client):
    with pytest.raises(bfly.InvalidError):
        client.stream(rate=16000, preset="whisper")
    quiet, floors = noise_clip(1600) * 1e-6, []
    for reset in (False, True):
        with client.stream(rate=16000, preset="whisper", clip_mode="running") as stream:
            stream.push(np.r_[noise_clip(1600), quiet])
            floors.append(stream.push(quiet, reset=reset).min())
    assert floors[1] < floors[0]


def test_a_gap_is_silence_and_bytes_are_samples(client):
    stream = client.stream(format="s16", **KALDI)
    frames = [stream.push(voice().tobytes()), stream.push(voice(), gap=777), stream.close()]
    whole = np.r_[voice(), np.zeros(777, np.int16), voice()]
    assert same_bits(np.concatenate(frames), client.mel(whole, **KALDI))

    with client.stream(format="mulaw", **KALDI) as call:  # 0xff is 0, and 0x80 is 32124
        decoded = np.array([0, 32124] * 400, np.int16)
        assert same_bits(call.close(b"\xff\x80" * 400), client.mel(decoded, **KALDI))


def test_channels_and_welch(client):
    stereo = np.stack([voice(), voice(seed=1)], axis=1)
    stream = client.stream("peaks", rate=16000, k=3, channels=2, channel_axis=1, channel=1)
    assert len(stream.push(stereo[:3000])) == 0
    assert same_bits(stream.close(stereo[3000:]), client.peaks(voice(seed=1), rate=16000, k=3))


def test_a_refused_chunk_leaves_the_stream_as_it_was(client):
    samples = noise_clip()
    stream = client.stream(**KALDI)
    first = stream.push(samples[:5000])
    for bad in (np.full(900, np.nan), b"odd", np.zeros((2, 900))):
        with pytest.raises(bfly.InvalidError):
            stream.push(bad)
    frames = np.concatenate([first, stream.close(samples[5000:])])
    assert same_bits(frames, client.mel(samples, **KALDI))
    with pytest.raises(bfly.ConflictError, match="closed"):
        stream.push(samples)
    with pytest.raises(TypeError, match="pickle the client"):
        pickle.dumps(stream)


def test_many_streams_in_one_push(client, connect, shared_daemon):
    clips = {client.stream(**KALDI): noise_clip(2000, seed) for seed in range(200)}
    spoilt = client.stream(**KALDI)
    heads = client.push({spoilt: np.full(900, np.inf)} | {s: x[:999] for s, x in clips.items()})
    tails = client.push({s: bfly.Chunk(x[999:], close=True) for s, x in clips.items()})
    assert isinstance(heads[spoilt], bfly.InvalidError)
    for stream, clip in clips.items():
        assert same_bits(np.concatenate([heads[stream], tails[stream]]), client.mel(clip, **KALDI))
    with pytest.raises(bfly.InvalidError, match="its own streams"):
        connect(shared_daemon).push({spoilt: voice()})


def test_streams_that_are_left_or_dropped_are_aborted(client, shared_daemon):
    with client.stream(**KALDI) as left:
        left.push(voice())
        assert client.status()["streams"]
    shared_daemon.wait_for_report(lambda report: report.streams == 0)
    client.stream(**KALDI).push(voice())
    client.ping()
    shared_daemon.wait_for_report(lambda report: report.streams == 0)


@pytest.mark.parametrize("ending", ["killed", "draining"])
def test_a_stream_moves_only_when_told(client, start_daemon, connect, ending):
    daemon, samples = start_daemon(), noise_clip()
    stream = connect(daemon).stream(**KALDI)
    frames = [stream.push(samples[:5000])]
    if ending == "killed":
        daemon.kill()
        for _ in range(2):
            with pytest.raises(bfly.BrokenStreamError, match="at frame 29"):
                stream.push(samples[5000:6000])
    else:
        daemon.process.terminate()
        daemon.notifications.wait("STOPPING=1")
        frames.append(stream.push(samples[5000:6000]))
        assert stream.going_away

    resume = stream.move(client)
    if ending == "draining":
        daemon.wait()
    frames.append(stream.close(samples[resume:]))
    assert resume > 0 and same_bits(np.concatenate(frames), client.mel(samples, **KALDI))


def test_frames_lost_inside_a_large_chunk_break_the_stream(start_daemon, connect):
    client = connect(start_daemon(max_payload="128KiB"))
    samples = noise_clip(100_000)
    stream = client.stream(**KALDI)
    with pytest.raises(bfly.BrokenStreamError, match="at frame 0"):
        stream.push(np.r_[samples, np.nan, samples])
    assert stream.move() == 0
    assert same_bits(stream.close(samples), client.mel(samples, **KALDI))


def test_a_deferred_stream_cannot_move_or_finish_early(client):
    with client.stream(rate=16000, preset="whisper", clip_mode="deferred") as stream:
        frames = stream.push(voice())
        with pytest.raises(bfly.ConflictError, match="cannot move"):
            stream.move()
        with pytest.raises(bfly.ConflictError, match="closed"):
            stream.finish(frames)
