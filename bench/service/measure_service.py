"""The service benchmark: latency, capacity and memory of a real daemon. See docs/performance.md.

usage: measure_service.py BUILD_FOLDER JSON_FILE
"""

import functools
import itertools
import json
import math
import os
import random
import re
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROUNDS = 5
SECONDS = 3
CALL = "--wire mulaw --wire-rate 8000 --resampler live --chunk-ms 20 --connections 30"
BULK = f"--preset whisper --clip-seconds 30 --flat-out --duration {SECONDS + 0.5}"
PREFIX = struct.Struct("<4sHHQ")

Figures = dict[str, Any]


@dataclass(frozen=True)
class Service:
    build: Path
    folder: Path
    process_id: int
    tcp: str

    @property
    def unix(self) -> str:
        return f"unix:{self.folder}/socket"

    def command(self, words: str, secure: bool = False) -> list[str]:
        target = [self.tcp, "--key", f"{self.folder}/key"] if secure else [self.unix]
        return [f"{self.build}/client/bfly", *words.split(), "--json", "--connect", *target]

    def run(self, words: str, secure: bool = False) -> Figures:
        done = subprocess.run(self.command(words, secure), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return dict(json.loads(done.stdout))

    def calls(self, count: int, seconds: float = SECONDS) -> Figures:
        words = f"load {CALL} --preset kaldi --model mic --streams {count} --duration {seconds}"
        return self.run(words, secure=True)

    def swap(self, version: int) -> None:
        """Imports a model over the bare protocol: starting `bfly` would cost more than the swap."""
        request = bytes.fromhex("0801 c20105 0a03") + b"mic"  # id: 1, import_model { name: "mic" }
        checkpoint = mask_checkpoint(version % 2)
        with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile("rb") as replies:
            daemon.connect(f"{self.folder}/socket")
            prefix = PREFIX.pack(b"BFLY", 1, len(request), len(checkpoint))
            daemon.sendall(prefix + request + checkpoint)
            reply = replies.read(PREFIX.unpack(replies.read(PREFIX.size))[2])
        assert reply.startswith(bytes.fromhex("0801 5a")), reply  # id: 1, no status, model {


@functools.cache
def mask_checkpoint(seed: int) -> bytes:
    """A checkpoint such as calibration makes: one gain for each of 512 bins."""
    generator = random.Random(seed)
    gains = array("f", [gain for _ in range(512) for gain in [generator.uniform(0.5, 2)] * 2])
    entry = {"dtype": "F32", "shape": [len(gains)], "data_offsets": [0, 4 * len(gains)]}
    header = json.dumps({"freq_mask": entry}).encode()
    return struct.pack("<Q", len(header)) + header + gains.tobytes()


@contextmanager
def started(build: Path) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keygen = [f"{build}/client/bfly", "keygen", "-o", f"{folder}/key"]
        subprocess.run(keygen, check=True, capture_output=True)
        flags = f"--listen unix:{folder}/socket --listen tcp:127.0.0.1:0 --key {folder}/key"
        command = [f"{build}/daemon/bflyd", *flags.split(), "--state-dir", name, "--gpus", "off"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert daemon.stderr
                log = "".join(itertools.takewhile(lambda line: "ready" not in line, daemon.stderr))
                threading.Thread(target=daemon.stderr.read, daemon=True).start()
                service = Service(build, folder, daemon.pid, re.findall(r"tcp:\S+", log)[0])
                service.swap(0)
                yield service
            finally:
                daemon.terminate()
                daemon.wait()


def memory_mib(process_id: int, field: str) -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def round_trip(service: Service) -> Figures:
    command = [f"{service.build}/bench/service/round_trip", service.unix]
    times = json.loads(subprocess.check_output(command))
    return {**times, "ratio": times["bfly_us"] / times["echo_us"]}


def capacity(service: Service) -> Figures:
    result = service.calls(3000, 10)
    lost = result["sent"] + result["unsent"] - result["ok"]
    return {**result["latency_ms"], "lost": lost, "backlog_grew": result["backlog_grew"]}


def neighbours(service: Service) -> Figures:
    """The p99 of 1,000 calls, alone and beside each neighbour in turn, and what those got done."""
    done = threading.Event()

    def swaps() -> float:
        for count in itertools.count(1):
            service.swap(count)
            if done.wait(0.1):
                break
        return count / SECONDS

    def training() -> float:
        job = service.run("train fft --name trained --n-fft 512 --init noisy:0.1 --steps 100000000")
        done.wait()
        steps = service.run(f"job show {job['id']}")["step"]
        service.run(f"job cancel {job['id']}")
        return float(steps) / SECONDS

    beside: dict[str, Callable[[], float]] = {
        "alone": lambda: 0,
        "bulk, shared memory": lambda: service.run(f"load {BULK} --shared")["per_second"],
        "bulk, socket": lambda: service.run(f"load {BULK}")["per_second"],
        "swaps": swaps,
        "training": training,
    }
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in beside}
    with ThreadPoolExecutor(1) as thread:
        for _, (name, neighbour) in itertools.product(range(ROUNDS), beside.items()):
            done.clear()
            rate = thread.submit(neighbour)
            try:
                p99 = service.calls(1000)["latency_ms"]["p99"]
            finally:
                done.set()
            rounds[name].append((p99, rate.result()))

    figures: Figures = {}
    for name, results in rounds.items():
        p99, per_second = map(statistics.median, zip(*results, strict=True))
        ratio = p99 / figures["alone"]["p99_ms"] if figures else 1
        figures[name] = {"p99_ms": p99, "ratio": ratio, "neighbour_per_second": per_second}
    return figures


def memory_over_swaps(service: Service) -> Figures:
    sizes = []
    with ThreadPoolExecutor(1) as thread:
        for count in (200, 1000):
            load = thread.submit(service.calls, 300)
            for version in range(count):
                service.swap(version)
                if load.done():
                    load = thread.submit(service.calls, 300)
            load.result()
            sizes.append(memory_mib(service.process_id, "VmRSS"))
    return {"before_mib": sizes[0], "after_1000_mib": sizes[1], "ratio": sizes[1] / sizes[0]}


def memory_of_audio(build: Path, minutes: int) -> Figures:
    """The peak of each process, for audio piped through `bfly mel` to a file."""
    minute = array("h", [int(8000 * math.sin(i * i / 1e6)) for i in range(60 * 16000)]).tobytes()
    with started(build) as service:
        words = f"mel - --raw s16 --rate 16000 --preset whisper -o {service.folder}/out.npy"
        timed = ["time", "--format=%M", f"--output={service.folder}/peak", *service.command(words)]
        with subprocess.Popen(timed, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as command:
            assert command.stdin
            command.stdin.writelines(itertools.repeat(minute, minutes))
        assert command.returncode == 0
        assert (service.folder / "out.npy").stat().st_size > minutes * 6000 * 80 * 4
        return {
            "bfly_mib": int((service.folder / "peak").read_text()) / 1024,
            "bflyd_mib": memory_mib(service.process_id, "VmHWM"),
        }


def main(build: Path, output: Path) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    results: dict[str, Figures] = {}

    def record(name: str, figures: Figures) -> None:
        results[name] = figures
        cells = (f"{key} {round(value, 2)}" for key, value in figures.items())
        print(f"{name:40}", ", ".join(cells), flush=True)

    with started(build) as service:
        record("round trip of a 10 ms chunk", round_trip(service))
        record("3,000 calls, latency in ms", capacity(service))
        for name, figures in neighbours(service).items():
            record(f"1,000 calls: {name}", figures)
    with started(build) as service:
        record("memory over swaps", memory_over_swaps(service))
    record("memory for ten minutes", memory_of_audio(build, 10))
    record("memory for ten hours", memory_of_audio(build, 600))
    output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
