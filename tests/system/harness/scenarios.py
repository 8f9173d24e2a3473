"""The main kinds of request, as short stories for a WaryClient that a fault may cut off anywhere.

Each gives the same value whenever it gets to its end, and checks the state where it does not.
"""

import contextlib
import hashlib
import itertools
import json
import sqlite3
from pathlib import Path

from . import jobs
from .checkpoints import assert_serves, checkpoint, transform
from .faults import RefusalError
from .wire import Client, features, noise_clip, pb, span

CLIP = noise_clip(3000)
RECORD = json.dumps({"made by": "a test, " * 1200, "loss": 1 / 3})
STORED = checkpoint(1, purpose="a purpose of some length", training=RECORD)
PAIR = (jobs.handset(jobs.speech(2.25)), jobs.speech(2.25))


def clips(client):
    welch = features("", [pb.OUTPUT_SPECTRUM, pb.OUTPUT_PSD, pb.OUTPUT_PEAKS])
    return [
        client.compute(CLIP, features("nemo")).payload,
        client.compute(CLIP, features("whisper"), rate=8000).payload,
        client.compute(CLIP, welch).payload,
        client.compute(CLIP, welch | {"settings": "n-fft=154"}).payload,
    ]


def streams(client):
    narrow = {"format": pb.FORMAT_F32, "rate": 8000}
    client.open_stream(1, features("kaldi", settings="resampler=live"), audio=narrow)
    client.open_stream(2, features("nemo"), clip_mode=pb.CLIP_MODE_DEFERRED, audio=narrow)
    client.open_stream(3, features("", [pb.OUTPUT_PSD]))
    return [
        (chunk.frames.tobytes(), chunk.closing.tobytes())
        for close in (False, True)
        for chunk in client.receive_push(
            client.send_push([(stream, CLIP, {"close": close}) for stream in (1, 2, 3)])
        )
    ]


def shared_memory(client):
    memory = client.share(1, 1 << 16)
    memory[: len(CLIP)] = CLIP
    spans = {"input": span(1, 0, len(CLIP)), "output": span(1, 4000, 4000)}
    client.compute(CLIP[:0], features("kaldi"), **spans)
    client.call(unshare={"region": 1})
    return memory.tobytes()


def control(client):
    metrics = client.call(status={}).payload.decode().splitlines()
    client.call(reload={})
    described = client.call(describe={"features": features("kaldi"), "filters": True})
    declared = [line for line in metrics if line.startswith("#")]
    return client.call(hello={}).welcome.version, described.payload, declared


def uploads(client):
    digest = client.call(STORED, upload_model={}).model.hash
    return digest, transform(client, f"@{digest}").payload


def model_queries(client):
    """Of STORED, under the name "stored"."""
    name = {"model": "stored"}
    shown = client.call(show_model=name)
    return [
        client.list_models("stored"),
        (shown.model_report, shown.payload),
        client.call(export_model=name).payload,
        transform(client, "stored").payload,
    ]


def outcome_of(client, job_id):
    job = jobs.watch(client, job_id, lambda job: job.state >= pb.JOB_STATE_DONE)
    if job.state != pb.JOB_STATE_DONE:
        raise RefusalError(f"the job failed: {job.message}")
    details = jobs.details(client, job_id)
    (result,) = details["results"]
    record = [details[key] for key in ("options", "losses", "report", "files")]
    return record, result["hash"], client.call(fetch_job_file={"id": job_id}).payload


def run_job(client, options, **fields):
    return outcome_of(client, jobs.submit(client, options, keep_files=True, force=True, **fields))


def training(client):
    return run_job(client, "n-fft=8 init=noisy:0.1 steps=5", kind="encdec", name="trained")


def calibration(client):
    options = "preset=kaldi steps=2 batch=4 max-delay=0.01"
    return run_job(client, options, kind="calibrate", name="calibrated", pair=PAIR)


def evaluation(client):
    jobs.draft(client, "", kind="eval", model="stored")
    return client.call(submit_job={}).payload


class Changes:
    """Every kind of change to a new name. A version's seed is its number."""

    # Each is a request, its model, and then the versions: * marks the active one, and ! a pin.
    STEPS = (
        ("import_model", 1, "1*"),
        ("import_model", 2, "1 2*"),
        ("pin_model", "@1", "1! 2*"),
        ("rollback_model", "", "1*! 2"),
        ("activate_model", "@2", "1! 2*"),
        ("unpin_model", "@1", "1 2*"),
        ("delete_model", "@1", "2*"),
        ("delete_model", "", ""),
    )

    def __init__(self):
        self._names = (f"changed-{number}" for number in itertools.count())
        self.name, self.acknowledged, self.attempted = "", "", ""

    def __call__(self, client):
        self.name, self.acknowledged = next(self._names), ""
        for request, model, self.attempted in self.STEPS:  # noqa: B020
            if request == "import_model":
                client.import_model(self.name, checkpoint(model))
            else:
                client.call(**{request: {"model": self.name + model}})
            self.acknowledged = self.attempted

    def check(self, client, in_doubt):
        """What was acknowledged stands, and is what is served. Then the name is removed."""
        versions = client.list_models(self.name)
        listed = " ".join(f"{v.version}{'*' * v.active}{'!' * v.pinned}" for v in versions)
        assert listed in (self.acknowledged, self.attempted if in_doubt else None)
        if not versions:
            transform(client, self.name).expect(pb.STATUS_NOT_FOUND)
            return
        for each in versions:
            assert_serves(
                client, self.name if each.active else f"{self.name}@{each.version}", each.version
            )
            if each.pinned:
                client.call(unpin_model={"model": f"{self.name}@{each.version}"}).ok()
        client.call(delete_model={"model": self.name}).ok()


def assert_whole(daemon):
    """Every version has its file, no file is left over, and SQLite finds the catalog sound."""
    with Client(daemon.address) as client:
        versions = client.list_models()
    folder = Path(daemon.state_dir)
    files = {
        path.name: hashlib.blake2b(path.read_bytes(), digest_size=32).hexdigest()
        for path in folder.glob("checkpoints/*")
    }
    assert files == {f"{each.hash}.safetensors": each.hash for each in versions}
    assert not any(each.disabled for each in versions)
    with contextlib.closing(sqlite3.connect(folder / "catalog.sqlite", timeout=60)) as catalog:
        assert catalog.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert catalog.execute("PRAGMA foreign_key_check").fetchall() == []
