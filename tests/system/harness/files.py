"""Audio files for the command's tests, and what the command makes of them."""

import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from .daemon import Daemon
from .programs import Program

RATE = 16000


def voice(count: int = 8123, seed: int = 0) -> Any:
    """16-bit tones over swelling noise, non-zero at both ends."""
    time = np.arange(count) / RATE
    noise = np.random.default_rng(seed).uniform(-1, 1, count) * np.linspace(0.001, 0.1, count)
    tones = 0.4 * np.cos(2 * np.pi * 1000 * time) + 0.1 * np.cos(2 * np.pi * 3000 * time)
    return ((tones + noise) * 32767).astype("<i2")


def wav(samples: Any, rate: int = RATE, size: int | None = None, before: bytes = b"") -> bytes:
    """Integer or float samples, as [samples] or [samples, channels]. `size` is what it claims."""
    channels = samples.shape[1] if samples.ndim == 2 else 1
    block = channels * samples.itemsize
    tag = 3 if samples.dtype.kind == "f" else 1
    form = struct.pack(
        "<IHHIIHH", 16, tag, channels, rate, rate * block, block, 8 * samples.itemsize
    )
    size = samples.nbytes if size is None else size
    head = b"WAVEfmt " + form + before + b"data" + struct.pack("<I", size)
    total = struct.pack("<I", min(len(head) + size, 0xFFFFFFFF))
    return b"RIFF" + total + head + bytes(samples.tobytes())


def sox(samples: Any, target: Path, *options: object) -> bytes:
    """Saves samples, or another file, as the extension of `target` and the options say."""
    source = samples if isinstance(samples, Path) else target.with_name("source.wav")
    if source is not samples:
        source.write_bytes(wav(samples))
    subprocess.run(["sox", "-D", source, *map(str, options), target], check=True)
    return target.read_bytes()


class Extractor:
    """Runs commands that read one input, against a daemon."""

    def __init__(self, bfly: Program, daemon: Daemon):
        self.bfly, self.address = bfly, daemon.address
        self.output = bfly.cwd / "out.npy"
        self.errors = ""

    def run(self, data: Any, words: str, name: str, piped: bool, status: int) -> None:
        path = self.bfly.cwd / name
        if isinstance(data, bytes):
            path.write_bytes(data)
        else:
            with path.open("wb") as file:
                np.save(file, data)
        self.output.unlink(missing_ok=True)
        command, *flags = words.split()
        flags += ["--connect", self.address, "-o", str(self.output)]
        given = path.read_bytes() if piped else b""
        result = self.bfly(command, "-" if piped else name, *flags, input=given, status=status)
        self.errors = result.stderr.decode()

    def __call__(self, data: Any, words: str = "mel --preset kaldi", piped: bool = False) -> Any:
        """`data` is a file's bytes, or an array to save."""
        self.run(data, words, "input", piped, 0)
        return np.load(self.output)

    def refusal(
        self, data: Any, words: str = "mel --preset kaldi", piped: bool = False, status: int = 1
    ) -> str:
        self.run(data, words, "bad input", piped, status)
        assert not self.output.exists()
        return self.errors


def same_bits(got: Any, want: Any) -> bool:
    return bool((got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()))
