"""What bfly 0.1.0 stored must keep opening, and keep its meaning. Never remake these fixtures: a
new format gets a folder of its own beside them.

fixtures/format-1 has one model with every tensor, as `bfly model export` wrote it in each layout,
and the state directory of a daemon that was killed. There the name "mic" had checkpoint(1) to (4)
imported, a rollback, 4 deleted and 1 pinned. Job 1 was done, 2 was running, and 3 was queued.
recorded.json is what that daemon gave, and what its successor made of the jobs.
"""

import json
import shutil

import numpy as np
import pytest
from harness import jobs
from harness.checkpoints import assert_serves, transform
from harness.programs import ROOT
from harness.scenarios import assert_whole
from harness.wire import features, noise_clip, pb

FIXTURES = ROOT / "tests/fixtures/format-1"
RECORDED = json.loads((FIXTURES / "recorded.json").read_text())
PACKED = (FIXTURES / "packed.safetensors").read_bytes()


def assert_gives_the_recorded_results(client, model):
    inverse = features(outputs=[pb.OUTPUT_INVERSE_FFT], model=model)
    results = {
        "fft": transform(client, model, 16).array(),
        "inverse": client.compute(noise_clip(16), inverse, frame_length=16).array(),
        "mel": client.mel(noise_clip(40), "", 8000, model=model),
    }
    for name, values in results.items():
        np.testing.assert_allclose(values.view("f4").ravel(), RECORDED["every-part"][name], 0, 1e-5)


def test_a_stored_name_can_be_bypassed_and_brought_back(start_daemon, home):
    state = shutil.copytree(FIXTURES / "state", home / "old")
    client = start_daemon(state_dir=state).connect()
    before = transform(client, "mic", 16).array()
    client.call(bypass_model={"model": "mic"}).ok()
    np.testing.assert_allclose(
        transform(client, "mic", 16).array(), transform(client, "", 16).array(), 1e-6
    )
    client.call(rollback_model={"model": "mic"}).ok()
    assert np.array_equal(transform(client, "mic", 16).array(), before)


@pytest.mark.parametrize("layout", ["packed", "scalar"])
def test_a_checkpoint_keeps_its_hash_and_its_results(client, layout):
    data = (FIXTURES / f"{layout}.safetensors").read_bytes()
    assert client.import_model("m", data).ok().model.hash == RECORDED["versions"][0][2]
    assert client.call(export_model={"model": "m"}).ok().payload == PACKED
    assert_gives_the_recorded_results(client, "m")


def test_a_state_directory_opens_whole_and_its_jobs_go_on(start_daemon, home):
    daemon = start_daemon(state_dir=shutil.copytree(FIXTURES / "state", home / "old"))
    client = daemon.connect()
    listed = [[v.name, v.version, v.hash, v.active, v.pinned] for v in client.list_models()]
    assert [row for row in listed if row[0] not in ("interrupted", "queued")] == RECORDED[
        "versions"
    ]
    assert_gives_the_recorded_results(client, "every-part")
    assert_serves(client, "mic", seed=3, n_fft=16)
    for version in 2, 1:
        assert client.call(rollback_model={"model": "mic"}).ok().model.version == version
        assert_serves(client, "mic", seed=version, n_fft=16)
    first = client.call(export_model={"model": "mic"}).ok().payload
    assert client.import_model("mic", first).ok().model.version == 5

    assert jobs.details(client, 1).items() >= RECORDED["finished"].items()
    kept = client.call(fetch_job_file={"id": 1}).ok().payload
    assert kept == client.call(export_model={"model": "finished"}).ok().payload

    # Other instruction sets round differently.
    for job, name in (2, "interrupted"), (3, "queued"):
        (result,) = jobs.results(client, job)
        assert result["activated"] and result["error"] == pytest.approx(RECORDED[name], rel=2e-3)
    resumed = jobs.details(client, 2)
    assert (jobs.show(client, 2).resumes, resumed["notes"]) == (1, [])
    np.testing.assert_allclose(resumed["losses"], RECORDED["losses"], rtol=2e-3)
    assert jobs.submit(client, jobs.BRIEF) == 4
    jobs.until_ended(client, 4)
    assert_whole(daemon)
