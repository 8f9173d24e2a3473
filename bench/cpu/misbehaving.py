"""Tenants that take all they can. Each is a generator that first yields once it has, and is then
resumed until it is closed."""

import contextlib
import fcntl
import itertools
import math
import os
import selectors
import socket
import subprocess
import time
from collections.abc import Generator, Iterator

from . import wire
from .harness import CLIP_SECONDS, RATE, Bench, clip_samples

Steps = Generator[None, None, None]
KALDI: wire.Fields = {1: 1, 2: "kaldi"}
AUDIO: wire.Fields = {1: 1, 2: RATE}
RETRY_SECONDS = 0.002  # between attempts at what has been refused
MIB = 1 << 20


def nobody(_bench: Bench, _address: str) -> Steps:
    while True:
        yield
        time.sleep(0.05)


def large_primes() -> Iterator[int]:
    for number in range(131_071, 65_536, -2):
        if all(number % divisor for divisor in range(3, math.isqrt(number) + 1, 2)):
            yield number


def prime_sizes(_bench: Bench, address: str) -> Steps:
    primes = itertools.cycle(list(itertools.islice(large_primes(), 2000)))

    def ask(link: socket.socket) -> None:
        features: wire.Fields = {1: 2, 3: f"n-fft={next(primes)}"}
        link.sendall(wire.request(wire.DESCRIBE, {1: features, 2: RATE}))

    with contextlib.ExitStack() as links, selectors.DefaultSelector() as answered:
        for _ in range(200):
            link = links.enter_context(wire.connect(address))
            answered.register(link, selectors.EVENT_READ, link)
            ask(link)
        while True:
            yield
            for ready, _ in answered.select(0.05):
                wire.succeeded(ready.data)
                ask(ready.data)
                time.sleep(RETRY_SECONDS)


def all_streams(_bench: Bench, address: str) -> Steps:
    def open_more(link: socket.socket, numbers: range) -> bool:
        opens = [wire.request(wire.OPEN_STREAM, {1: each, 2: KALDI, 3: AUDIO}) for each in numbers]
        link.sendall(b"".join(opens))
        return sum(wire.succeeded(link) for _ in numbers) == len(numbers)

    with contextlib.ExitStack() as links:
        for first in range(0, 1 << 17, 16):
            if first % 4096 == 0:
                link = links.enter_context(wire.connect(address))
            if not open_more(link, range(first, first + 16)):
                break
        while True:
            yield
            first += 16
            open_more(link, range(first, first + 1))
            time.sleep(RETRY_SECONDS)


def all_connections(_bench: Bench, address: str) -> Steps:
    with contextlib.ExitStack() as links:
        for _ in range(4200):
            links.enter_context(wire.connect(address))
        while True:
            yield
            with wire.connect(address):
                time.sleep(RETRY_SECONDS)


def all_memory(_bench: Bench, address: str) -> Steps:
    """Announces clips of ever smaller sizes, and sends only a trickle of each."""
    with contextlib.ExitStack() as links:
        for size in (128 * MIB, 4 * MIB, MIB // 4):
            for _ in range(16 if size > MIB else 1000):
                link = links.enter_context(wire.connect(address))
                link.sendall(wire.request(wire.COMPUTE, {1: KALDI, 2: AUDIO}, size))
            time.sleep(0.1)
        yield from nobody(_bench, address)


def fresh_memory(_bench: Bench, address: str) -> Steps:
    clip, size = clip_samples(RATE), CLIP_SECONDS * 100 * 80 * 4
    compute = wire.request(wire.COMPUTE, {1: KALDI, 2: AUDIO, 6: {1: 1, 3: size}}, len(clip))
    with wire.connect(address) as link:
        while True:
            memory = os.memfd_create("results", os.MFD_ALLOW_SEALING)
            os.ftruncate(memory, size)
            fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            socket.send_fds(link, [wire.request(wire.SHARE, {1: 1})], [memory])
            os.close(memory)
            for message in (compute + clip, wire.request(wire.UNSHARE, {1: 1})):
                wire.succeeded(link)
                link.sendall(message)
            wire.succeeded(link)
            yield


def too_many_calls(bench: Bench, address: str) -> Steps:
    command = [f"{bench.build}/bench/service/calls", "--calls=15000", "--per-push=32"]
    command += ["--connections=30", "--milliseconds=60000", address.removeprefix("unix:")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as calls:
        try:
            assert calls.stdout
            calls.stdout.readline()
            time.sleep(1)
            for _ in nobody(bench, address):
                assert calls.poll() is None
                yield
        finally:
            calls.terminate()


def partial_headers(_bench: Bench, address: str) -> Steps:
    partial = wire.PREFIX.pack(b"BFLY", 1, 65_000, 0) + bytes(60_000)
    with contextlib.ExitStack() as links:
        for _ in range(3500):
            with contextlib.suppress(ConnectionError):
                links.enter_context(wire.connect(address)).sendall(partial)
        time.sleep(0.2)
        yield from nobody(_bench, address)
