"""Threads, processes and asyncio tasks."""

import asyncio
import gc
import inspect
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import bfly
import numpy as np
import pytest
from harness.files import same_bits, voice
from harness.keys import write_key
from harness.programs import TIMEOUT
from harness.wire import noise_clip

KALDI = {"rate": 16000, "preset": "kaldi"}


class Corpus:
    """Clips on both sides of the size that goes through shared memory."""

    def __init__(self, client):
        self.client = client

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.client.mel(noise_clip(1000 + 9000 * index, index), **KALDI)


def test_threads_share_a_client(client):
    corpus, indices = Corpus(client), list(range(12)) * 8
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(corpus.__getitem__, indices))
    assert all(same_bits(got, corpus[index]) for got, index in zip(results, indices, strict=True))


def work(corpus, results):
    results.put([corpus[index] for index in range(len(corpus))])


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("private", [False, True])
def test_workers_leave_the_parents_connection_alone(shared_daemon, connect, method, private):
    corpus = Corpus(connect(private=True) if private else connect(shared_daemon))
    want = [corpus[index] for index in range(len(corpus))]
    stream = corpus.client.stream(**KALDI)
    head = stream.push(voice()[:4000])

    context = multiprocessing.get_context(method)
    results = context.Queue()
    workers = [context.Process(target=work, args=(corpus, results)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for _ in workers:
        assert all(map(same_bits, results.get(timeout=TIMEOUT), want))
    for worker in workers:
        worker.join(TIMEOUT)
        assert worker.exitcode == 0
    frames = np.concatenate([head, stream.close(voice()[4000:])])
    assert same_bits(frames, corpus.client.mel(voice(), **KALDI))


def test_a_stream_is_broken_in_the_child_of_a_fork(client):
    def push():
        with pytest.raises(bfly.BrokenStreamError, match="forked"), stream:
            stream.push(voice())

    stream = client.stream(**KALDI)
    child = multiprocessing.get_context("fork").Process(target=push)
    child.start()
    child.join(TIMEOUT)
    assert child.exitcode == 0 and len(stream.close(voice())) == 49


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pytorch_data_loader(client, method):
    torch = pytest.importorskip("torch")
    corpus = Corpus(client)
    want = [corpus[index] for index in range(len(corpus))]
    loader = torch.utils.data.DataLoader(corpus, num_workers=2, multiprocessing_context=method)
    got = [batch[0].numpy() for batch in loader]
    assert len(got) == len(want) and all(map(same_bits, got, want))
    tensor = torch.tensor(noise_clip(1000, 0)[None], requires_grad=True)
    with pytest.raises(bfly.InvalidError, match="requires a gradient"):
        client.mel(tensor, **KALDI)
    with torch.no_grad():
        assert same_bits(client.mel(tensor, **KALDI), want[0])


def test_a_pickle_holds_no_secret(start_daemon, connect, home):
    key = write_key(home / "serve.key")
    pickled = pickle.dumps(connect(start_daemon(tcp=True, key=key).tcp_address, key=key.path))
    assert key.secret not in pickled and key.secret.hex().encode() not in pickled
    with pickle.loads(pickled) as copy:
        assert len(copy.mel(voice(), **KALDI)) == 49


def test_ctrl_c_leaves_the_client_usable(client):
    gc.collect()  # Python would drop an interrupt that came in the clean-up of earlier clients.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            client.mel([noise_clip(100_000)] * 5000, hop=16, **KALDI)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert len(client.mel(noise_clip(100_000), **KALDI)) == 623


@pytest.mark.parametrize(
    ("blocking", "other"), [(bfly.Client, bfly.AsyncClient), (bfly.Stream, bfly.AsyncStream)]
)
def test_both_clients_have_the_same_methods(blocking, other):
    def methods(owner):
        return {
            name: [(each.name, each.kind, each.default) for each in parameters.values()]
            for name, method in inspect.getmembers(owner, inspect.isfunction)
            if name[0] != "_" and (parameters := inspect.signature(method).parameters)
        }

    assert methods(blocking) == methods(other) and len(methods(other)) >= 5
    waiting = {name for name in methods(other) if inspect.iscoroutinefunction(getattr(other, name))}
    assert waiting == methods(other).keys() - {"finish"}


@pytest.mark.parametrize("transport", ["unix", "noise", "private"])
def test_tasks_share_one_connection(client, start_daemon, home, transport):
    # More requests than the daemon takes at once, and some that fill the socket.
    clips = [noise_clip(400 + seed if seed % 100 else 200_000, seed) for seed in range(1300)]
    key = write_key(home / "serve.key")
    daemon = start_daemon(tcp=True, key=key)
    address = {"unix": daemon.address, "noise": daemon.tcp_address}.get(transport)
    shared = bfly.AsyncClient(address, key=key.path, private=not address)

    async def call():
        async with await shared.stream(**KALDI) as stream:
            frames = [await stream.push(piece) for piece in np.array_split(voice(), 20)]
            return np.concatenate([*frames, await stream.close()])

    async def main():
        results = await asyncio.gather(call(), *(shared.mel(clip, **KALDI) for clip in clips))
        assert (await shared.status())["connections"] == 1
        return results

    results = asyncio.run(main())
    asyncio.run(shared.ping())  # A later loop may take it over.
    asyncio.run(shared.close())
    assert all(map(same_bits, results, client.mel([voice(), *clips], **KALDI)))


def test_cancelled_tasks(client, start_daemon):
    daemon, samples = start_daemon(), noise_clip(100_000)

    async def main():
        async with bfly.AsyncClient(daemon.address) as shared:
            stream = await shared.stream(**KALDI)
            head = await stream.push(samples[:5000])
            daemon.freeze()
            try:
                for doomed in (shared.mel(samples, **KALDI), stream.push(samples[5000:])):
                    with pytest.raises(asyncio.TimeoutError):
                        await asyncio.wait_for(doomed, 0.05)
            finally:
                os.kill(daemon.process.pid, signal.SIGCONT)
            with pytest.raises(bfly.BrokenStreamError, match="interrupted"):
                await stream.push(samples[5000:])
            tail = await stream.close(samples[await stream.move() :])
            return np.concatenate([head, tail]), await shared.mel(samples, **KALDI)

    assert all(same_bits(got, client.mel(samples, **KALDI)) for got in asyncio.run(main()))


def test_a_silent_daemon_times_out_every_task(start_daemon):
    daemon = start_daemon()

    async def main():
        async with bfly.AsyncClient(daemon.address, timeout=1) as shared:
            daemon.freeze()
            try:
                calls = [shared.mel(voice(), **KALDI) for _ in range(50)]
                return await asyncio.gather(*calls, return_exceptions=True)
            finally:
                os.kill(daemon.process.pid, signal.SIGCONT)

    assert {type(outcome) for outcome in asyncio.run(main())} == {bfly.UnavailableError}
