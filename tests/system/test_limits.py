"""The stated limits, each at its last good value and one past it, on a daemon under caps.

Those of connections, streams, jobs, keys and timeouts are tried beside their features.
"""

import json

import numpy as np
import pytest
from harness.checkpoints import checkpoint, pack, transform
from harness.daemon import daemon_starter
from harness.jobs import BRIEF, add_audio, draft
from harness.limits import MIB, assert_refused, caps
from harness.wire import features, noise_clip, pb

pytestmark = pytest.mark.usefixtures("loops")

MEL, SPECTRUM, PSD, PEAKS = pb.OUTPUT_MEL, pb.OUTPUT_SPECTRUM, pb.OUTPUT_PSD, pb.OUTPUT_PEAKS
NOTHING = np.zeros(0, np.float32)


@pytest.fixture(scope="module")
def capped_daemon():
    with daemon_starter() as start:
        yield start(wrapper=caps(512 * MIB, seconds=60))


@pytest.fixture
def client(capped_daemon):
    with capped_daemon.connect() as connected:
        yield connected


def describe(client, output, settings, rate=16000, **fields):
    wanted = features("kaldi" * (output == MEL), [output], settings=settings)
    return client.call(describe={"features": wanted, "rate": rate, **fields})


@pytest.mark.parametrize(
    ("output", "name", "good", "bad", "others"),
    [
        (SPECTRUM, "n-fft", 4, 3, ""),
        (SPECTRUM, "n-fft", 131072, 131073, ""),
        (SPECTRUM, "win", 512, 513, ""),
        (SPECTRUM, "hop", 1, 0, ""),
        (SPECTRUM, "hop", 2**24, 2**24 + 1, ""),
        (SPECTRUM, "pad", 131072, 131073, "edges=reflect hop=9999"),
        (SPECTRUM, "feature-rate", 768000, 768001, ""),
        (MEL, "n-mels", 1, 0, ""),
        (MEL, "n-mels", 1024, 1025, ""),
        (PEAKS, "k", 65537, 65538, ""),
        (PSD, "pad-to", 2**30, 2**30 + 1, "max-segments=2"),
        (PSD, "segment", 2**30 / 16000, (2**30 + 1) / 16000, "max-segments=2"),
    ],
)
def test_settings(client, output, name, good, bad, others):
    clip = noise_clip(131072 if good == 131072 else 600)

    def compute(value):
        settings = f"{name}={value} {others}"
        return client.compute(
            clip, features("kaldi" * (output == MEL), [output], settings=settings)
        )

    result = compute(good).array()
    assert result.size and np.isfinite(result).all()
    compute(bad).expect(pb.STATUS_INVALID, name)


def test_the_text_of_settings(client):
    describe(client, SPECTRUM, "hop=1".ljust(1023)).ok()
    describe(client, SPECTRUM, "hop=1".ljust(1024)).expect(pb.STATUS_PROTOCOL, "size limits")


def test_channels(client):
    clip = noise_clip(600)
    audio = {"format": pb.FORMAT_F32, "rate": 16000, "channel": 64}
    answer = client.compute(clip.repeat(64), features("kaldi"), audio=audio | {"channels": 64})
    assert answer.ok().payload == client.mel(clip).tobytes()
    answer = client.compute(clip.repeat(65), features("kaldi"), audio=audio | {"channels": 65})
    assert_refused(answer, "64")


def test_rows(client):
    wanted = features(outputs=[pb.OUTPUT_FFT])
    row = noise_clip(131073)
    got = client.compute(row[:-1], wanted, frame_length=131072).array()[0]
    assert np.linalg.norm(got - np.fft.fft(row[:-1])) < 1e-6 * np.linalg.norm(got)
    assert_refused(client.compute(row, wanted, frame_length=131073), "131072")


@pytest.mark.parametrize(
    ("resampler", "good", "bad", "status"),
    [
        ("hq", (768000, 3000), (768000, 2999), pb.STATUS_TOO_LARGE),
        ("hq", (3000, 768000), (2999, 768000), pb.STATUS_TOO_LARGE),
        ("hq", (767999, 3001), (768001, 3001), pb.STATUS_TOO_LARGE),
        ("live", (8000, 16000), (7999, 15998), pb.STATUS_UNSUPPORTED),
        ("live", (192000, 8000), (192001, 8000), pb.STATUS_UNSUPPORTED),
        ("live", (8000, 14563), (8000, 14567), pb.STATUS_UNSUPPORTED),  # 72 taps for each phase
    ],
)
def test_resampling(client, resampler, good, bad, status):
    def compute(source, target):
        settings = (
            f"resampler={resampler} feature-rate={target} n-fft=4 hop={target // 100} window=none"
        )
        level = np.full(source // 10, 0.25, np.float32)
        return client.compute(level, features("", [SPECTRUM], settings=settings), rate=source)

    power = compute(*good).array()
    assert power[len(power) // 2, 0] == pytest.approx(1, abs=0.01)
    compute(*bad).expect(status)


def test_the_size_of_a_reply(start_daemon):
    client = start_daemon(max_payload=80 * 4 * 10).connect()
    wanted = features("kaldi", settings="hop=1")
    assert client.compute(noise_clip(409), wanted).array().shape == (10, 80)
    assert_refused(client.compute(noise_clip(410), wanted), "max_payload")
    describe(client, MEL, "n-fft=18 win=18", filters=True).ok()
    assert_refused(describe(client, MEL, "n-fft=20 win=20", filters=True), "max_payload")

    client.open_stream(1, features("", [PSD])).ok()
    assert "max_payload" in client.push(1, NOTHING, gap=801).message
    assert client.push(1, NOTHING, gap=800).ok().next_sample == 800


def test_the_work_of_a_clip_and_of_a_whole_push(start_daemon):
    client = start_daemon(max_work=1000 * 1024 * 10).connect()
    wanted = features("", [PSD], settings="n-fft=1024 hop=1")
    client.compute(noise_clip(1023 + 1000), wanted).ok()
    assert_refused(client.compute(noise_clip(1023 + 1001), wanted), "max_work")
    tiny, most = features("", [PSD], settings="n-fft=4 hop=1"), 1000 * 1024 * 10 // (64 * 6)
    client.compute(noise_clip(3 + most), tiny).ok()
    assert_refused(client.compute(noise_clip(4 + most), tiny), "max_work")

    wanted = features("", [PSD], settings="n-fft=1024 hop=8")
    for stream in range(3):
        client.open_stream(stream, wanted).ok()
    chunks = client.receive_push(client.send_push((i, NOTHING, {"gap": 3900}) for i in range(3)))
    assert [each.next_sample for each in chunks] == [3900, 3900, 0]
    assert chunks[2].status == pb.STATUS_TOO_LARGE and "max_work" in chunks[2].message
    assert client.push(2, NOTHING, gap=3900).ok().next_sample == 3900


def test_streams_in_a_push_and_how_late_one_may_start(client):
    for stream in range(128):
        client.open_stream(stream, features("kaldi")).ok()
    chunks = [(stream, noise_clip(400), {}) for stream in range(129)]
    client.receive(client.send_push(chunks)).expect(pb.STATUS_PROTOCOL, "size limits")
    assert [each.frame_count for each in client.receive_push(client.send_push(chunks[:128]))] == [
        1
    ] * 128

    wanted = features("kaldi", settings="hop=256")
    late = client.open_stream(200, wanted, start_sample=2**48 + 1, start_frame=2**40 + 1)
    assert_refused(late, str(2**48))
    client.open_stream(200, wanted, start_sample=2**48, start_frame=2**40).ok()
    clip = noise_clip(400)
    assert client.push(200, clip).ok().frames.tobytes() == client.mel(clip).tobytes()


def test_models(client):
    def mask(n_fft, **metadata):
        return pack({"freq_mask": np.ones(2 * n_fft, "f2")}, **metadata)

    for good, bad in [(4, 3), (131072, 131073)]:
        assert client.call(mask(good), upload_model={}).ok().model.n_fft == good
        client.call(mask(bad), upload_model={}).expect(pb.STATUS_INVALID, "131072")
    record = json.dumps([0])
    client.call(mask(4, training=record.ljust(MIB)), upload_model={}).ok()
    assert_refused(client.call(mask(4, training=record.ljust(MIB + 1)), upload_model={}), str(MIB))
    client.import_model("n" * 64, mask(4)).ok()
    client.import_model("n" * 65, mask(4)).expect(pb.STATUS_INVALID, "64")


def test_the_oldest_of_17_uploads_is_forgotten(client):
    def upload(seed):
        return "@" + client.call(checkpoint(seed), upload_model={}).ok().model.hash

    names = [upload(seed) for seed in range(16)]
    transform(client, names[0]).ok()
    upload(16)
    transform(client, names[1]).expect(pb.STATUS_NOT_FOUND)
    transform(client, names[2]).ok()


@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [
        ("fft", "n-fft=131072 batch=128", "n-fft=131072 batch=129", "batch"),
        ("fft", "steps=100000000", "steps=100000001", "steps"),
        ("multi", "sizes=4,8,16,32,64,128,256,512", "sizes=4,8,16,32,64,128,256,512,1024", "8"),
        ("fft", BRIEF.ljust(2047), BRIEF.ljust(2048), "size limits"),
    ],
)
def test_training_options(client, kind, good, bad, cause):
    draft(client, good, kind).ok()
    refusal = draft(client, bad, kind)
    assert refusal.status != pb.STATUS_OK and cause in refusal.message


def test_the_audio_of_a_job(start_daemon):
    client = start_daemon(max_job_data=4 * MIB + 2).connect()
    draft(client, "preset=kaldi", "calibrate").ok()
    samples = np.zeros(2 * MIB + 1, "<i2")
    assert_refused(add_audio(client, samples), "piece")
    add_audio(client, samples[1:]).ok()
    add_audio(client, samples[:1], continues=True).ok()
    assert_refused(add_audio(client, samples[:1], continues=True), "max_job_data")


@pytest.mark.parametrize(
    ("flag", "good", "bad"),
    [
        ("workers", 256, 257),
        ("max-jobs", 64, 65),
        ("max-payload", 2**31, 2**31 + 1),
        ("max-payload", 1024, 1023),
        ("memory-limit", MIB, MIB - 1),
    ],
)
def test_options(bflyd, flag, good, bad):
    bflyd("--check-config", f"--{flag}={good}")
    assert flag in bflyd("--check-config", f"--{flag}={bad}", status=2).stderr


def test_the_sizes_of_the_daemons_own_files(bflyd, start_daemon, home):
    def check(flag, text, status):
        (home / "file").write_text(text)
        return bflyd("--check-config", flag, home / "file", status=status).stderr

    keys = [f"serve:{index:064}\n" for index in range(33)]
    check("--key", "".join(keys[:32]).ljust(16384), 0)
    assert "32" in check("--key", "".join(keys), 1)
    assert "16384" in check("--key", keys[0].ljust(16385), 1)
    listeners = [f"listen = unix:{index}\n" for index in range(17)]
    check("--config", "".join(listeners[:16]).ljust(256 << 10, "#"), 0)
    assert "16" in check("--config", "".join(listeners), 1)
    assert "256 KiB" in check("--config", "#" * (256 << 10) + "#", 1)

    def folder(length):
        return f"{home}/{'a' * 200}/{'b' * 200}/".ljust(length, "c")

    start_daemon(state_dir=folder(480)).connect().import_model("m", checkpoint(1)).ok()
    assert "480" in bflyd("--state-dir", folder(481), status=1).stderr


def test_the_least_memory_still_serves(start_daemon):
    client = start_daemon(memory_limit=MIB).connect()
    assert client.mel(noise_clip()).shape == (98, 80)
    assert_refused(client.compute(noise_clip(100_000), features("kaldi")), "memory_limit")
    describe(client, SPECTRUM, "n-fft=131072").expect(pb.STATUS_OVERLOADED, "plan")
    assert client.mel(noise_clip()).shape == (98, 80)


def test_the_last_step_cannot_overflow_unnoticed(client):
    def compute(settings):
        return client.compute(
            noise_clip(800) * np.float32(1e15), features("torchaudio", settings=settings)
        )

    compute("divisor=1e-9").expect(pb.STATUS_INVALID, "sample")
    compute("divisor=1e-9 clamp=clip clamp-range=1").expect(pb.STATUS_INVALID, "divisor")
    for settings in ("divisor=1", "divisor=1e-9 log=db log-floor=1e-37"):
        assert np.isfinite(
            compute(f"clamp=clip clamp-range=1e30 shift=1e9 {settings}").array()
        ).all()
