"""The libraries, each set up for one of bfly's presets, at its best.

A peer is made from float32 samples, and returns the call to time. Whatever can be done once, such
as filters and conversions, is done beforehand. It raises ImportError if its library is missing.
"""

import ctypes
import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Call = Callable[[], Any]


@dataclass(frozen=True)
class Peer:
    name: str  # its first word is its package's
    make: Callable[[Any], Call]
    to_frames: Callable[[Any], Any] = lambda result: result.T  # not timed


def prepare_process() -> None:
    """To be called before numpy is imported."""
    for name in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
        os.environ[f"{name}_NUM_THREADS"] = "1"
    # Left alone, glibc returns each large array to the system, and page faults slow the next call.
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    warnings.filterwarnings("ignore", "At least one mel filterbank has all zero values")


def tensor(samples: Any) -> Any:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    return torch.from_numpy(samples)


def whisper_own(samples: Any) -> Call:
    import whisper

    return functools.partial(whisper.log_mel_spectrogram, tensor(samples))


def whisper_transformers(samples: Any) -> Call:
    import transformers

    tensor(samples)  # It computes with torch where that is installed.
    extractor = transformers.WhisperFeatureExtractor()
    return lambda: extractor(samples, sampling_rate=16000).input_features[0]


def whisper_torchaudio(samples: Any) -> Call:
    import torchaudio

    audio = tensor(samples)
    transform = torchaudio.transforms.MelSpectrogram(
        n_fft=400, hop_length=160, n_mels=80, norm="slaney", mel_scale="slaney"
    )

    def call() -> Any:
        logs = transform(audio)[:, :-1].clamp_(min=1e-10).log10_()
        return logs.clamp_(min=logs.max() - 8).add_(4).div_(4)

    return call


def librosa_powers(samples: Any, rate: int, n_fft: int, mels: int, **framing: Any) -> Call:
    """What melspectrogram does, but for making its filters and window on every call."""
    import librosa

    bank = librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=mels)
    window = librosa.filters.get_window("hann", n_fft).astype("float32")
    return lambda: bank @ abs(librosa.stft(samples, n_fft=n_fft, window=window, **framing)) ** 2


def whisper_librosa(samples: Any) -> Call:
    import librosa

    powers = librosa_powers(samples, 16000, 400, 80, hop_length=160, pad_mode="reflect")
    return lambda: librosa.power_to_db(powers()[:, :-1]) / 40 + 1


def librosa_own(samples: Any) -> Call:
    import librosa

    powers = librosa_powers(samples, 22050, 2048, 128, hop_length=512)
    return lambda: librosa.power_to_db(powers())


def kaldi_torchaudio(samples: Any) -> Call:
    from torchaudio.compliance import kaldi

    audio = tensor(samples)[None] * 32768
    kaldi.get_mel_banks = functools.cache(kaldi.get_mel_banks)
    return lambda: kaldi.fbank(audio, num_mel_bins=80).T


def kaldi_native(samples: Any) -> Call:
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = 80
    audio = (samples * 32768).tolist()  # It reads a list faster than an array.

    def call() -> Any:
        extractor = kaldi_native_fbank.OnlineFbank(options)
        extractor.accept_waveform(16000, audio)
        extractor.input_finished()
        return extractor

    return call


def kaldi_native_frames(extractor: Any) -> Any:
    return [extractor.get_frame(index).copy() for index in range(extractor.num_frames_ready)]


def torchaudio_own(samples: Any) -> Call:
    import torchaudio

    return functools.partial(torchaudio.transforms.MelSpectrogram(), tensor(samples))


def scipy_welch(samples: Any) -> Call:
    import scipy.signal

    window = scipy.signal.get_window("hann", 256).astype("float32")
    return lambda: scipy.signal.welch(samples, 16000, window)[1]


def scipy_spectrogram(samples: Any) -> Call:
    """The same estimate by scipy's older code, which has no Python loop over the segments."""
    import scipy.signal

    window = scipy.signal.get_window("hann", 256).astype("float32")
    return lambda: scipy.signal.spectrogram(samples, 16000, window, noverlap=128)[2].mean(axis=1)


BY_PRESET = {
    "whisper": [
        Peer("openai-whisper", whisper_own),
        Peer("transformers", whisper_transformers),
        Peer("torchaudio", whisper_torchaudio),
        Peer("librosa", whisper_librosa),
    ],
    "kaldi": [
        Peer("torchaudio", kaldi_torchaudio),
        Peer("kaldi-native-fbank", kaldi_native, kaldi_native_frames),
    ],
    "librosa": [Peer("librosa", librosa_own)],
    "torchaudio": [Peer("torchaudio", torchaudio_own)],
    "scipy": [Peer("scipy welch", scipy_welch), Peer("scipy spectrogram", scipy_spectrogram)],
}
