"""Inputs that have hurt the users of other feature extractors and model servers."""

import json
import struct

import numpy as np
import pytest
from harness.checkpoints import checkpoint
from harness.files import same_bits, voice, wav
from harness.wire import features, noise_clip, pb
from test_streams import PRESETS


@pytest.fixture
def shared_client(shared_daemon):
    with shared_daemon.connect() as client:
        yield client


def test_a_preset_leaves_no_setting_open(shared_client):
    """Its listed settings, laid over any other preset, give its own hash and bits."""
    clip, names, hashes = noise_clip(4000), list(PRESETS), set()
    for name, other in zip(names, names[1:] + names[:1], strict=True):
        listed = shared_client.call(describe={"features": features(name)}).ok().description
        own = shared_client.compute(clip, features(name)).ok()
        laid_over = shared_client.compute(clip, features(other, settings=listed.settings)).ok()
        assert laid_over.payload == own.payload
        assert laid_over.result.origin.settings_hash == listed.origin.settings_hash
        hashes.add(own.result.origin.settings_hash)
    assert len(hashes) == len(names)


def test_another_top_edge_shows_in_the_hash_and_is_diagnosed(bfly, shared_daemon, shared_client):
    answers = [
        shared_client.compute(voice(), features("kaldi", settings=f"fmax={edge}")).ok()
        for edge in (7600, 8000)
    ]
    assert len({each.result.origin.settings_hash for each in answers}) == 2

    (bfly.cwd / "clip.wav").write_bytes(wav(voice()))
    np.save(bfly.cwd / "trained.npy", answers[0].array())
    done = bfly("diagnose", "clip.wav", "trained.npy", "--json", "--connect", shared_daemon.address)
    found = json.loads(done.stdout)
    assert (found["preset"], found["overrides"]) == ("kaldi", {"fmax": "7600"})


@pytest.mark.parametrize("preset", PRESETS)
def test_silence_and_a_single_frame_are_finite(shared_client, preset):
    rate, counts = PRESETS[preset], set()
    for length in (0, 1, 160, 200, 256, 342, 399, 400, 512, 8000):
        for clip in (np.zeros(length, np.float32), noise_clip(length)):
            frames = shared_client.mel(clip, preset, rate)
            assert np.isfinite(frames).all()
            counts.add(len(frames))
    assert {0, 1} < counts


def extensible_wav(tag, bits, data, size):
    """Mono, with the real format's tag at the start of the subformat's GUID."""
    guid = struct.pack("<IHH", tag, 0, 0x10) + bytes.fromhex("800000aa00389b71")
    form = struct.pack("<HHIIHHHHI", 0xFFFE, 1, 16000, 2000 * bits, bits // 8, bits, 22, bits, 4)
    head = b"WAVEfmt " + struct.pack("<I", 40) + form + guid + b"data" + struct.pack("<I", size)
    return b"RIFF" + struct.pack("<I", min(len(head) + size, 0xFFFFFFFF)) + head + data


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_piped_extensible_24_bit_and_mu_law_are_read_to_the_end(extract, size):
    wide = voice().astype("<i4") << 8
    packed = wide.view("u1").reshape(-1, 4)[:, :3].tobytes()
    assert same_bits(
        extract(extensible_wav(1, 24, packed, size), piped=True), extract(wav(voice()))
    )

    codes = np.random.default_rng(0).integers(0, 256, 8001)
    magnitudes = ((2 * (~codes & 15) + 33) << (~codes >> 4 & 7)) - 33  # G.711, at 14 bits
    linear = (4 * np.where(codes & 128, magnitudes, -magnitudes)).astype("<i2")
    piped = extensible_wav(7, 8, codes.astype("u1").tobytes(), size)
    assert same_bits(extract(piped, piped=True), extract(wav(linear)))


def test_every_device_takes_a_window_shorter_than_the_transform(device, client):
    clip = noise_clip(4000)
    for n_fft, win, align in [(512, 400, "left"), (512, 400, "centre"), (400, 255, "centre")]:
        settings = f"n-fft={n_fft} win={win} hop=160 align={align} kind=complex"
        answer = client.compute(clip, features("", [pb.OUTPUT_SPECTRUM], settings=settings))
        assert answer.ok().result.origin.device.startswith(device)
        span, start = (win, 0) if align == "left" else (n_fft, (n_fft - win) // 2)
        frames = np.lib.stride_tricks.sliding_window_view(clip, span)[::160, start : start + win]
        windowed = np.pad(frames * np.hanning(win + 1)[:-1], [(0, 0), (start, 0)])
        np.testing.assert_allclose(answer.array(), np.fft.rfft(windowed, n_fft), atol=1e-5)
    too_long = features("", [pb.OUTPUT_SPECTRUM], settings="n-fft=512 win=513")
    client.compute(clip, too_long).expect(pb.STATUS_INVALID, "win")


def test_three_hours_hold_no_more_memory_than_ten_minutes(client):
    """By the daemon's own account, and at a low rate to be quick. bench/ measures the process."""
    minute = noise_clip(60 * 200)
    wanted = features("whisper", settings="feature-rate=200 n-fft=64 win=64 hop=50 n-mels=4 fmax=0")
    audio = {"format": pb.FORMAT_F32, "rate": 200}
    client.open_stream(1, wanted, audio=audio, clip_mode=pb.CLIP_MODE_DEFERRED).ok()
    peaks = []
    for minutes in (10, 170):
        for _ in range(minutes):
            client.push(1, minute).ok()
        peaks.append(client.report().memory_peak)
    assert peaks[1] < peaks[0] + minute.nbytes


def test_a_version_is_warm_for_its_clients_before_it_is_live(client):
    uses = [features("kaldi", settings=f"n-fft=64 win=64 n-mels={n}", model="mic") for n in (4, 8)]

    def plans_compiled_for_requests(version):
        before = client.report().plans
        for wanted in uses:
            assert client.compute(noise_clip(), wanted).ok().result.origin.model_version == version
        return client.report().plans - before

    client.import_model("mic", checkpoint(1)).ok()
    assert plans_compiled_for_requests(1) == len(uses)
    client.import_model("mic", checkpoint(2)).ok()
    assert plans_compiled_for_requests(2) == 0
