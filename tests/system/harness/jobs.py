"""Training jobs over the wire, and audio to train on."""

import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .daemon import Daemon
from .files import RATE
from .programs import TIMEOUT
from .wire import Answer, Array, Client, pb

BRIEF = "n-fft=16 init=noisy:0.1 steps=100"
ENDLESS = "n-fft=64 init=noisy:0.1 steps=100000000"
MONO = {"format": pb.FORMAT_S16, "rate": RATE}


def speech(seconds: float = 4, seed: int = 0) -> Array:
    """16-bit noise in syllables, each with a level and a tilt of its own."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(int(seconds * 8), RATE // 8))
    tilted = noise + random.uniform(-0.8, 0.8, (len(noise), 1)) * np.roll(noise, 1, axis=1)
    return (tilted * random.uniform(300, 3000, (len(noise), 1))).ravel().astype("<i2")


def handset(samples: Array, delay: int = 0) -> Array:
    """Through a channel that is 6 dB down, and 18 dB at its worst."""
    taps = np.concatenate([np.zeros(delay), [0.3, 0.18]])
    return np.convolve(samples, taps)[: len(samples)].round().astype("<i2")


def eventually(condition: Callable[[], Any]) -> Any:
    """For what gives no event to wait on, such as a file."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def job_files(daemon: Daemon) -> list[str]:
    return sorted(path.name for path in Path(str(daemon.state_dir)).glob("jobs/*"))


def process_fields(process_id: int) -> list[str]:
    """Those of /proc/PID/stat, indexed as proc(5) numbers them; empty once it is dead."""
    try:
        fields = Path(f"/proc/{process_id}/stat").read_text().rsplit(")", 1)[1].split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [] if fields[0] in "ZX" else ["", "", "", *fields]


def draft(
    client: Client, options: str, kind: str = "fft", name: str = "m", **fields: Any
) -> Answer:
    return client.call(draft_job={"kind": kind, "name": name, "options": options, **fields})


def add_audio(client: Client, samples: Array, name: str = "a", **fields: Any) -> Answer:
    return client.call(samples.tobytes(), add_job_audio={"name": name, "audio": MONO, **fields})


def submit(client: Client, options: str, pair: Iterable[Array] = (), **fields: Any) -> int:
    """`pair` is the input and the target; `fields` are those of DraftJob."""
    draft(client, options, **fields).ok()
    for index, samples in enumerate(pair):
        add_audio(client, samples, target=index == 1).ok()
    return int(client.call(submit_job={}).ok().job.id)


def show(client: Client, job_id: int) -> Any:
    return client.call(show_job={"id": job_id}).ok().job


def details(client: Client, job_id: int) -> Any:
    return json.loads(client.call(show_job={"id": job_id}).ok().payload)


def watch(client: Client, job_id: int, condition: Callable[[Any], bool]) -> Any:
    deadline = time.monotonic() + TIMEOUT
    while not condition(job := client.call(watch_job={"id": job_id}).ok().job):
        assert job.state < pb.JOB_STATE_DONE and time.monotonic() < deadline, job
    return job


def until_stepping(client: Client, job_id: int, resumes: int = 0) -> Any:
    """Waits for a process that takes steps, after so many resumes."""
    first = watch(client, job_id, lambda job: job.resumes == resumes and job.process_id > 0)
    return watch(client, job_id, lambda job: job.step != first.step and job.step > 0)


def until_ended(client: Client, job_id: int, state: int = pb.JOB_STATE_DONE) -> Any:
    job = watch(client, job_id, lambda job: job.state >= pb.JOB_STATE_DONE)
    assert job.state == state, job
    return job


def results(client: Client, job_id: int) -> Any:
    """Those of a job that must run to its end."""
    until_ended(client, job_id)
    return details(client, job_id)["results"]


def steps_in_a_second(client):
    """Of processor time, so that a job of this many outlasts its first save on any machine."""

    def seconds(job):
        user, system = process_fields(job.process_id)[14:16]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    job_id = submit(client, ENDLESS, name="probe")
    first = until_stepping(client, job_id)
    start = seconds(first)
    last = watch(client, job_id, lambda job: seconds(job) > start + 0.2)
    rate = (last.step - first.step) / (seconds(last) - start)
    client.call(cancel_job={"id": job_id}).ok()
    return int(rate)
