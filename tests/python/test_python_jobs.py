"""Training jobs."""

import asyncio

import bfly
import numpy as np
import pytest
from harness.wire import noise_clip

KALDI = {"rate": 16000, "preset": "kaldi"}


def test_a_job_trains_a_transform(start_daemon, connect, home):
    client, seen = connect(start_daemon()), []
    job = client.train("fft", name="learned", n_fft=16, keep_files=True)
    ended = client.wait_for_job(job, progress=seen.append)
    assert ended.state == "done" and seen[-1] == ended and client.jobs() == [ended]
    row = noise_clip(16)
    np.testing.assert_allclose(client.fft(row, model="learned"), np.fft.fft(row), atol=1e-3)
    assert client.show_job(job.id)["files"]

    start = home / "a start.safetensors"
    start.write_bytes(client.job_file(job, 0))
    again = client.train("fft", name="again", n_fft=16, init=start, steps=1, lr=1e-9, force=True)
    assert client.wait_for_job(again).state == "done"
    np.testing.assert_allclose(client.fft(row, model="again"), np.fft.fft(row), atol=1e-3)
    assert client.evaluate_model("learned")


def test_tasks_take_turns_to_send_their_audio(start_daemon, connect):
    daemon = start_daemon(max_payload="64KiB")
    clean = {"a": noise_clip(20_000, 1), "b": noise_clip(17_000, 2)}
    gains = {"half": 0.5, "quarter": 0.25}

    async def calibrate(client, name):
        heard = {key: clip * gains[name] for key, clip in reversed(clean.items())}
        audio = {"inputs": heard, "targets": clean}
        job = await client.train("calibrate", name=name, steps=20, **audio, **KALDI)
        return await client.wait_for_job(job)

    async def main():
        async with bfly.AsyncClient(daemon.address) as client:
            return await asyncio.gather(*(calibrate(client, name) for name in gains))

    assert [(job.state, job.message) for job in asyncio.run(main())] == [("done", "")] * 2
    client, fresh = connect(daemon), noise_clip(8000, 3)
    for name, gain in gains.items():
        restored = client.mel(fresh * gain, model=name, **KALDI)
        assert np.abs(restored - client.mel(fresh, **KALDI)).mean() < 0.1


def test_waiting_and_cancelling(start_daemon, connect):
    client = connect(start_daemon())
    with pytest.raises(bfly.InvalidError, match="stepz"):
        client.train("fft", name="typo", stepz=3)
    job = client.train("fft", name="endless", init="noisy:0.1", n_fft=4096, steps=10**7)
    with pytest.raises(bfly.DeadlineError):
        client.wait_for_job(job, timeout=0)
    assert client.cancel_job(job).state == "cancelled"
    with pytest.raises(bfly.NotFoundError):
        client.show_job(99)
