"""Simulated microphones, lines and rooms for speech at 16 kHz."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal

RATE = 16000
MU = 255
Samples = NDArray[Any]


def butterworth(kind: str, order: int, *hertz: float) -> Callable[[Samples], Samples]:
    sections = signal.butter(order, np.squeeze(hertz), kind, fs=RATE, output="sos")
    return lambda samples: signal.sosfilt(sections, samples)


def telephone(samples: Samples) -> Samples:
    """The telephone band, at 8 kHz in 8 bits of mu-law, and back."""
    line = signal.resample_poly(butterworth("bandpass", 4, 300, 3400)(samples), up=1, down=2)
    steps = np.rint(127 * np.log1p(MU * np.minimum(np.abs(line), 1)) / np.log1p(MU))
    decoded = np.copysign(((1 + MU) ** (steps / 127) - 1) / MU, line)
    return np.asarray(signal.resample_poly(decoded, up=2, down=1)[: len(samples)])


def reverberate(samples: Samples) -> Samples:
    """Half the level, and half a second of a tail that falls by 60 dB in 0.6 s."""
    seconds = np.arange(RATE // 2) / RATE
    tail = np.random.default_rng(1).standard_normal(len(seconds)) * np.exp(-6.9 * seconds / 0.6)
    response = np.concatenate([[1], 0.045 * tail[1:]]) / 2
    return np.asarray(signal.fftconvolve(samples, response)[: len(samples)])


@dataclass(frozen=True)
class Channel:
    name: str
    respond: Callable[[Samples], Samples] = np.asarray
    snr_db: float | None = None  # of noise that is added after the response
    noise_pole: float = 0  # of the filter that colours it; 0 is white
    held_out: bool = False  # never looked at while an algorithm is tuned

    def apply(self, samples: Samples, noise: np.random.Generator) -> Samples:
        heard = self.respond(np.asarray(samples, np.float64))
        if self.snr_db is None:
            return heard
        hiss = signal.lfilter([1], [1, -self.noise_pole], noise.standard_normal(len(heard)))
        scale = np.linalg.norm(heard) / np.linalg.norm(hiss) / 10 ** (self.snr_db / 20)
        return np.asarray(heard + scale * hiss)

    def record(self, name: str, samples: Samples) -> Samples:
        """The utterance `name` through the channel, always with the same draw of noise."""
        seed = hashlib.sha256(f"{self.name}/{name}".encode()).digest()
        noise = np.random.default_rng(int.from_bytes(seed[:8], "little"))
        return self.apply(samples, noise).astype(np.float32)


CHANNELS = {
    channel.name: channel
    for channel in (
        Channel("clean"),
        Channel("muffled", butterworth("lowpass", 3, 450), snr_db=62),
        Channel("tinny", butterworth("highpass", 4, 2500), snr_db=55),
        Channel("handset", telephone),
        Channel("room", reverberate, snr_db=30),
        Channel("noise", snr_db=5, noise_pole=0.8),
        Channel("horn", butterworth("bandpass", 3, 900, 1400), snr_db=58, held_out=True),
        Channel("hollow", butterworth("bandstop", 2, 300, 4500), 60, noise_pole=0.5, held_out=True),
    )
}
