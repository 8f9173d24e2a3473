"""bfly train calibrate and prune, and bfly model eval, on files and folders."""

import json
import re

import numpy as np
import pytest
from harness.files import sox, wav
from harness.jobs import details, handset, job_files, speech, submit, until_ended

CALIBRATE = ["train", "calibrate", "--preset", "kaldi", "--name", "m", "--steps", 300, "--wait"]
FOLDERS = ["--input", "handset", "--target", "clean/"]
DECIBELS = 10 / np.log(10)  # in one unit of kaldi's natural logarithm


@pytest.fixture
def run(bfly, daemon):
    bfly.env["BFLY_CONNECT"] = daemon.address
    return bfly


@pytest.fixture
def save(tmp_path):
    def write(name, data):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else wav(data))
        return path

    return write


@pytest.fixture
def pairs(save):
    for seed, name in enumerate(["one.wav", "later/twö 2.wav"]):
        save(f"clean/{name}", speech(seed=seed))
        save(f"handset/{name}", handset(speech(seed=seed), delay=80))


def error_of(client, model, clean):
    return DECIBELS * np.abs(client.mel(handset(clean), model=model) - client.mel(clean)).mean()


def test_calibrate_then_serve_and_measure(run, daemon, client, pairs, save):
    said = run(*CALIBRATE, *FOLDERS).stdout
    assert "Removed a delay of 5 ms" in said
    assert float(re.search(r"with no model: ([\d.]+)% less", said)[1]) > 90
    assert "Stored and activated m@1" in said
    assert job_files(daemon) == []

    unseen = speech(seed=7)
    before, after = error_of(client, "", unseen), error_of(client, "m", unseen)
    assert after < before / 10
    files = ["--input", save("x.wav", handset(unseen)), "--target", save("y.wav", unseen)]
    measured = json.loads(run("model", "eval", "m@1", *files, "--json").stdout)
    assert measured["no_model_error"] == pytest.approx(before, rel=0.02)
    assert measured["held_out_error"] == pytest.approx(after, rel=0.1)
    assert "% less" in run("model", "eval", "m", *files).stdout
    assert len(json.loads(run("job", "list", "--json").stdout)) == 1


def test_noise_is_told_from_a_filter_and_activates_nothing(run, client, save):
    clean = speech()
    noisy = (clean + np.random.default_rng(9).normal(0, 2000, len(clean))).astype("<i2")
    files = ["--input", save("noisy.wav", noisy), "--target", save("clean.wav", clean)]
    said = run(*CALIBRATE, *files).stdout
    assert "% less" in said and "a fixed filter explains only 0." in said
    assert "It was not activated: it is likely to hurt" in said
    assert [each.active for each in client.list_models("m")] == [False]

    measured = json.loads(run("model", "eval", "m@1", *files, "--json").stdout)
    assert measured["explained_error"] < measured["unexplained_error"] / 10
    assert measured["distortion"] > 3
    assert "Stored and activated m@2" in run(*CALIBRATE, *files, "--force").stdout


def test_files_pair_whatever_their_format_and_others_are_passed_over(run, pairs, save, tmp_path):
    def trained(*flags):
        done = run(*CALIBRATE, *FOLDERS, "--json", *flags)
        return json.loads(done.stdout)["report"]["held_out_error"], done.stderr

    expected, _ = trained()
    original = tmp_path / "clean/one.wav"
    sox(original, tmp_path / "clean/one.FLAC")
    original.unlink()
    (tmp_path / "handset/one.wav").unlink()
    save("handset/one.pcm", handset(speech(), delay=80).tobytes())
    for name in ("clean/._one.wav", "clean/.git/x.wav", "clean/notes.txt"):
        save(name, b"not audio")
    got, notes = trained("--raw", "s16", "--rate", 16000)
    assert got == expected
    assert "ignored 3 hidden or not audio: ._one.wav, .git, notes.txt" in notes


def test_audio_larger_than_a_request_goes_in_pieces(start_daemon, bfly, pairs):
    whole, pieced = (
        json.loads(bfly(*CALIBRATE, *FOLDERS, "--json", "--connect", each.address).stdout)
        for each in (start_daemon(), start_daemon(max_payload="10001B"))
    )
    assert whole["results"][0]["hash"] == pieced["results"][0]["hash"]


def test_unpaired_sets_need_no_matching_names(run, client, save):
    save("handset/a.wav", handset(speech(20, seed=1)))
    save("clean/b.wav", speech(20, seed=2))
    run(*CALIBRATE, *FOLDERS, "--unpaired")
    unseen = speech(seed=7)
    assert error_of(client, "m", unseen) < error_of(client, "", unseen) / 3


def test_bands_that_the_input_lacks_are_reported(run, save, tmp_path):
    sox(save("clean.wav", speech()), tmp_path / "narrow.wav", "-r", 8000)
    files = ["--input", "narrow.wav", "--target", "clean.wav"]
    assert re.search(r"could not be recovered.*-8000 Hz", run(*CALIBRATE, *files).stdout)
    low = re.search(r"Not recovered: (\d+) to 8000 Hz", run("model", "eval", "m", *files).stdout)
    assert 3400 < int(low[1]) < 4400


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("handset/spare.wav", speech(), "spare.wav"),
        ("clean/spare.wav", speech(), "spare.wav"),
        ("handset/one.wav", np.zeros(64000, "<i2"), "silent"),
        ("handset/one.wav", np.full(64000, np.nan, "<f4"), "one.wav"),
        ("handset/one.wav", wav(speech())[:5000], "truncated"),
        ("handset/one.wav", b"", "one.wav: it is empty"),
    ],
    ids=["lone input", "lone target", "silence", "nan", "cut", "empty"],
)
def test_bad_audio_is_refused_at_submission(run, client, pairs, save, name, data, cause):
    save(name, data)
    assert cause in run(*CALIBRATE, *FOLDERS, status=1).stderr
    assert not client.call(list_jobs={}).ok().job_list.jobs


def test_too_little_audio_is_refused(run, save):
    save("clean/a.wav", speech(0.5))
    assert "handset" in run(*CALIBRATE, *FOLDERS, status=1).stderr
    save("handset/readme", b"later")
    assert "no audio in handset" in run(*CALIBRATE, *FOLDERS, status=1).stderr
    save("handset/a.wav", speech(0.5))
    assert "too little audio" in run(*CALIBRATE, *FOLDERS, status=1).stderr


def test_prune_answers_to_its_budget(run, save):
    save("calls/a.wav", speech())
    small = ["--preset", "kaldi", "--n-fft", 64, "--win", 64, "--n-mels", 8, "--steps", 300]
    said = run("train", "prune", *small, "--input", "calls", "--name", "m", "--wait").stdout
    assert int(re.search(r"Closed (\d+) of 192 butterflies", said)[1]) > 0
    assert float(re.search(r"activated m@1 .* error of (\S+) dB", said)[1]) <= 1


def test_a_private_daemon_measures_beside_the_owner_of_its_models(run, daemon):
    run("train", "fft", "--n-fft", 16, "--name", "m", "--wait")
    del run.env["BFLY_CONNECT"]
    private = ["--state-dir", daemon.state_dir]
    assert json.loads(run("model", "eval", "m", *private, "--json").stdout)["forward_error"] < 1e-5
    assert "round trip" in run("model", "eval", "m", *private).stdout
    assert "no version 2" in run("model", "eval", "m@2", *private, status=1).stderr


def calibrate(client, pair, options):
    job = submit(client, f"preset=kaldi batch=8 {options}", pair, kind="calibrate")
    until_ended(client, job)
    return details(client, job)["report"]


def test_a_long_pair_is_lined_up_where_it_is_loud(client):
    def after_a_pause(samples, seed):
        return np.concatenate([speech(9, seed) // 100, samples])

    pair = after_a_pause(handset(speech(), delay=321), 1), after_a_pause(speech(), 2)
    assert calibrate(client, pair, "steps=1")["delays"][0]["samples"] == 321


def test_calibration_stops_when_its_error_is_flat(client):
    options = "steps=100000 until-converged=on min-steps=20 converge-every=5 converge-delta=0.1"
    report = calibrate(client, (handset(speech()), speech()), options)
    assert report["converged"] and 45 <= report["steps"] < 1000
    assert report["held_out_error"] < report["no_model_error"] / 10


def test_unrelated_recordings_are_no_pair_unless_the_user_insists(run, client, save):
    save("handset/one.wav", handset(speech(seed=1)))
    save("clean/one.wav", speech(seed=2))
    assert "--unpaired" in run(*CALIBRATE, *FOLDERS, status=1).stderr
    assert client.list_models() == []
    assert "likely to hurt" in run(*CALIBRATE, *FOLDERS, "--max-delay", 0).stdout
    assert "1 of the 1 pairs" in run("model", "eval", "m@1", *FOLDERS, status=1).stderr
