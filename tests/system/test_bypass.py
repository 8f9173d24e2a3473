"""A name that is rolled back to no correction at all."""

import json

import numpy as np
import pytest
from harness import jobs
from harness.checkpoints import assert_serves, checkpoint, pack, transform, twiddles
from harness.wire import features, noise_clip, pb

CLIP = noise_clip(4000)
MASK = {"freq_mask": np.linspace(0.5, 2, 1024, dtype=np.float32)}
EVERY_PART = MASK | {
    "twiddle.packed": twiddles(512, 1),
    "denoise.scale": np.full(1024, 0.5, np.float32),
    "denoise.bias": np.full(1024, 30, np.float32),
}
STATISTICS = {
    "statistics.shift": np.linspace(-1, 1, 80, dtype=np.float32),
    "statistics.scale": np.full(80, 0.25, np.float32),
}


def bypass(client, name="mic"):
    return client.call(bypass_model={"model": name})


def test_it_gives_the_bits_of_no_model_survives_a_kill_and_is_undone(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.import_model("mic", pack(EVERY_PART)).ok()
    plain, corrected = client.mel(CLIP), client.mel(CLIP, model="mic")
    assert np.abs(plain - corrected).max() > 0.1
    made = bypass(client).ok().model
    assert (made.version, made.active) == (2, True)
    assert np.array_equal(client.mel(CLIP, model="mic"), plain)

    daemon.kill()
    client = start_daemon(state_dir=daemon.state_dir).connect()
    assert np.array_equal(client.mel(CLIP, model="mic"), plain)
    assert bypass(client).ok().model.version == 2
    assert client.call(rollback_model={"model": "mic"}).ok().model.version == 1
    assert np.array_equal(client.mel(CLIP, model="mic"), corrected)
    assert bypass(client).ok().model.version == 2
    assert len(client.list_models("mic")) == 2


def test_a_live_stream_follows_there_and_back(client):
    client.import_model("mic", pack(MASK)).ok()
    expected = {1: client.mel(CLIP, model="mic"), 2: client.mel(CLIP)}
    client.open_stream(1, features("kaldi", model="mic")).ok()
    changes = [{"bypass_model": {"model": "mic"}}, {"activate_model": {"model": "mic@1"}}, None]
    for piece, version, change in zip(np.array_split(CLIP, 3), [1, 2, 1], changes, strict=True):
        chunk = client.push(1, piece).ok()
        assert chunk.origin.model_version == version and chunk.frame_count > 0
        rows = slice(chunk.first_frame, chunk.first_frame + chunk.frame_count)
        assert np.array_equal(chunk.frames, expected[version][rows])
        if change:
            client.call(**change).ok()


def test_both_directions_become_exact(client):
    client.import_model("mic", checkpoint(1)).ok()
    bypass(client).ok()
    for output in (pb.OUTPUT_FFT, pb.OUTPUT_INVERSE_FFT):
        got, exact = (
            client.compute(CLIP[:64], features(outputs=[output], model=model), frame_length=64)
            for model in ("mic", "")
        )
        np.testing.assert_allclose(got.array(), exact.array(), rtol=1e-6, atol=1e-6)
    client.import_model("mic", checkpoint(2)).ok()
    assert_serves(client, "mic", seed=2)


def test_tables_stay_and_alone_are_no_correction(client):
    client.import_model("mic", pack(MASK | STATISTICS, format="2")).ok()
    client.import_model("tables", pack(STATISTICS, format="2")).ok()
    bypass(client).ok()
    assert np.array_equal(client.mel(CLIP, model="mic"), client.mel(CLIP, model="tables"))
    bypass(client, "tables").expect(pb.STATUS_CONFLICT, "no correction to bypass")


def test_the_front_end_stays_and_a_later_job_takes_over(client):
    def train():
        pair = (jobs.handset(jobs.speech()), jobs.speech())
        options = "preset=whisper steps=5 batch=8"
        jobs.until_ended(client, jobs.submit(client, options, pair, kind="calibrate", name="mic"))

    train()
    bypass(client).ok()
    assert np.array_equal(client.mel(CLIP, "", model="mic"), client.mel(CLIP, "whisper"))
    train()
    assert [each.active for each in client.list_models("mic")] == [False, False, True]


def test_a_name_with_no_active_version_gets_one(client):
    client.import_model("mic", checkpoint(1), no_activate=True).ok()
    transform(client, "mic").expect(pb.STATUS_NOT_FOUND, "mic")
    bypass(client).ok()
    transform(client, "mic").ok()


def test_a_damaged_bypass_is_made_again(daemon, client):
    client.import_model("mic", pack(MASK)).ok()
    digest = bypass(client).ok().model.hash
    client.call(rollback_model={"model": "mic"}).ok()
    (daemon.state_dir / f"checkpoints/{digest}.safetensors").write_bytes(b"damaged")
    assert bypass(client).ok().model.version == 3
    assert np.array_equal(client.mel(CLIP, model="mic"), client.mel(CLIP))


@pytest.mark.parametrize(
    ("name", "status"), [("other", pb.STATUS_NOT_FOUND), ("mic@1", pb.STATUS_INVALID)]
)
def test_it_takes_a_stored_name(client, name, status):
    client.import_model("mic", checkpoint(1)).ok()
    bypass(client, name).expect(status, "name" if "@" in name else name)
    assert_serves(client, "mic", seed=1)


def test_the_command(bfly, daemon, client):
    bfly.env["BFLY_CONNECT"] = daemon.address
    client.import_model("mic", pack(MASK)).ok()
    assert "bfly model bypass mic" in bfly("model", "rollback", "mic", status=1).stderr
    assert "no correction, as mic@2" in bfly("model", "bypass", "mic").stdout
    assert json.loads(bfly("model", "show", "mic", "--json").stdout)["training"] == {
        "kind": "bypass"
    }
