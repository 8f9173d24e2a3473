"""The GPU benchmark: bfly beside cuFFT, torchaudio and the bus. See docs/performance.md.

usage: measure_gpu.py LIBRARY JSON_FILE
"""

import ctypes
import json
import math
import mmap
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchaudio

RATE = 16000
CLIP_FRAMES = 3000
ROUNDS = 15
MAX_DIFFERENCE = 1e-4
FORMATS = {torch.int16: 1, torch.float32: 3}  # bfly_format
CUFFT_R2C = 0x2A
THREADS = 3
CONNECTIONS = 8  # each keeps four clips in flight

Contenders = dict[str, Callable[[], object]]
Row = dict[str, str | float]


@dataclass(frozen=True)
class Case:
    name: str
    n_fft: int
    hop: int
    n_mels: int
    clamp: str = "none"
    learned: bool = False
    dtype: torch.dtype = torch.float32


DEVICE_CASES = [
    Case("256/128/40", 256, 128, 40),
    Case("400/160/80", 400, 160, 80),
    Case("400/160/80 clip floor", 400, 160, 80, clamp="clip"),
    Case("512/160/80", 512, 160, 80),
    Case("512/160/80 s16", 512, 160, 80, dtype=torch.int16),
    Case("512/160/80 frame floor", 512, 160, 80, clamp="frame"),
    Case("512/160/80 learned", 512, 160, 80, learned=True),
    Case("1024/256/80", 1024, 256, 80),
    Case("2048/512/128", 2048, 512, 128),
    Case("2048/512/128 learned", 2048, 512, 128, learned=True),
    Case("960/240/80 untuned", 960, 240, 80),
    Case("4096/1024/128 untuned", 4096, 1024, 128),
]
HOST_CASE = Case("whisper", 400, 160, 80, clamp="clip", dtype=torch.int16)


class Clips(ctypes.Structure):
    _fields_ = (
        ("samples", c_void_p),
        ("frames", c_void_p),
        ("count", c_int64),
        ("length", c_int64),
        ("format", c_int32),
    )


def clips_of(samples: torch.Tensor, frames: torch.Tensor) -> Any:
    count, length = samples.shape
    return byref(
        Clips(samples.data_ptr(), frames.data_ptr(), count, length, FORMATS[samples.dtype])
    )


def nearly_exact_twiddles(size: int) -> torch.Tensor:
    """Too far off for the exact kernel, and near enough to compare the output with a peer's."""
    spans = 2 ** torch.arange(size.bit_length() - 1, dtype=torch.float64)[:, None]
    angles = -math.pi * (torch.arange(size // 2) % spans) / spans
    exact = torch.stack([angles.cos(), angles.sin()], dim=-1).float()
    return exact + 2e-6 * (2 * torch.rand_like(exact) - 1)


class Bfly:
    """The functions of bridge.c, on one device."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        for name in ("open", "executor", "compile", "batch"):
            getattr(self.library, f"bench_{name}").restype = c_void_p
        self.device = c_void_p(self.library.bench_open())
        self.regions: list[torch.Tensor] = []  # pinned memory must stay mapped
        self.executors = [
            c_void_p(self.library.bench_executor(self.device)) for _ in range(THREADS)
        ]

    def compile(self, case: Case) -> c_void_p:
        overrides = f"n-fft={case.n_fft} win={case.n_fft} hop={case.hop} n-mels={case.n_mels} "
        twiddles = nearly_exact_twiddles(case.n_fft) if case.learned else None
        return c_void_p(
            self.library.bench_compile(
                self.device,
                b"whisper",
                f"{overrides} clamp={case.clamp}".encode(),
                None if twiddles is None else c_void_p(twiddles.data_ptr()),
                case.n_fft,
            )
        )

    def on_device(self, case: Case, clips: Any) -> Callable[[], object]:
        program = self.compile(case)
        batch = c_void_p(self.library.bench_batch(program, clips))
        return partial(self.library.bench_launch, program, batch)

    def pinned_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """In shared memory, as a client's region is."""
        copy = torch.frombuffer(mmap.mmap(-1, tensor.nbytes), dtype=tensor.dtype)
        copy.copy_(tensor.flatten())
        self.library.bench_pin(self.device, c_void_p(copy.data_ptr()), c_size_t(copy.nbytes))
        self.regions.append(copy)
        return copy.view(tensor.shape)


def torchaudio_log_mel(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    """Whisper's definition, in place wherever PyTorch allows. Gives [clip, frame, mel]."""
    transform = torchaudio.transforms.MelSpectrogram(
        RATE, case.n_fft, hop_length=case.hop, n_mels=case.n_mels, norm="slaney", mel_scale="slaney"
    ).cuda()

    def log_mel(samples: torch.Tensor) -> torch.Tensor:
        if samples.dtype == torch.int16:
            samples = samples * (1 / 32768)
        logs: torch.Tensor = transform(samples).transpose(1, 2).clamp_(min=1e-10).log10_()
        if case.clamp != "none":
            logs.clamp_(min=logs.amax((1, 2) if case.clamp == "clip" else 2, keepdim=True) - 8)
        return torch.add(torch.tensor(1.0), logs, alpha=0.25)[:, :-1]

    return log_mel


def bare_r2c(size: int, row_count: int) -> Callable[[], object]:
    """cuFFT on rows that are ready, with nothing before or after."""
    cufft = ctypes.CDLL(next(word for word in open_libraries() if "/libcufft.so" in word))
    rows = torch.rand(row_count, size, device="cuda")
    bins = torch.empty(row_count, size // 2 + 1, dtype=torch.complex64, device="cuda")
    plan = c_int()
    if cufft.cufftPlan1d(byref(plan), size, CUFFT_R2C, row_count):
        sys.exit(f"cuFFT cannot plan {row_count} rows of {size}")

    def execute() -> None:
        if cufft.cufftExecR2C(plan, c_void_p(rows.data_ptr()), c_void_p(bins.data_ptr())):
            sys.exit(f"cuFFT fails on {row_count} rows of {size}")

    execute()
    difference(torch.view_as_real(bins[-8:]), torch.view_as_real(torch.fft.rfft(rows[-8:])))
    return execute


def open_libraries() -> list[str]:
    return Path("/proc/self/maps").read_text().split()


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    relative = float((ours - theirs).norm() / theirs.norm())
    if not relative < MAX_DIFFERENCE:
        sys.exit(f"the outputs differ by {relative:.1e}")
    return relative


def take_turns(contenders: Contenders, repeats: int, units: int) -> dict[str, float]:
    """Each one's median time in ns per unit. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, contender in contenders.items():
            torch.cuda.synchronize()
            start = time.perf_counter_ns()
            for _ in range(repeats):
                contender()
            torch.cuda.synchronize()
            times[name].append((time.perf_counter_ns() - start) / repeats / units)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def noise(case: Case, clip_count: int) -> torch.Tensor:
    samples = torch.rand(clip_count, CLIP_FRAMES * case.hop, device="cuda") - 0.5
    return (samples * 32768).to(case.dtype) if case.dtype == torch.int16 else samples


def measure_on_device(bfly: Bfly, case: Case) -> Row:
    clip_count = 2**29 // case.n_fft // CLIP_FRAMES  # many times the size of any cache
    frame_count = clip_count * CLIP_FRAMES
    samples = noise(case, clip_count)
    frames = torch.full((clip_count, CLIP_FRAMES, case.n_mels), math.nan, device="cuda")
    peer = partial(torchaudio_log_mel(case), samples)
    contenders: Contenders = {
        "bfly_ns": bfly.on_device(case, clips_of(samples, frames)),
        "cufft_r2c_ns": bare_r2c(case.n_fft, frame_count),
        "torchaudio_ns": peer,
    }
    times = take_turns(contenders, 4, frame_count)
    return {"case": case.name, **times, "difference": difference(frames, peer())}


def bus_floor(samples: torch.Tensor, frames: torch.Tensor) -> Callable[[], object]:
    """Both directions at once, each as one copy."""
    copies = [(samples.cuda(), samples.pin_memory()), (frames.pin_memory(), frames.cuda())]
    streams = [torch.cuda.Stream() for _ in copies]

    def copy_both() -> None:
        for stream, (target, source) in zip(streams, copies, strict=True):
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)

    return copy_both


def measure_host_to_host(bfly: Bfly) -> Row:
    clip_count = 29 * THREADS  # about 2^18 frames
    samples = noise(HOST_CASE, clip_count).cpu()
    frames = torch.full((clip_count, CLIP_FRAMES, HOST_CASE.n_mels), math.nan)
    shared_samples, shared_frames = bfly.pinned_copy(samples), bfly.pinned_copy(frames)
    peer_samples, peer_frames = samples.pin_memory(), frames.pin_memory()
    log_mel = torchaudio_log_mel(HOST_CASE)
    program = bfly.compile(HOST_CASE)

    def run(executor: c_void_p, clips: Any) -> None:
        bfly.library.bench_run(executor, program, clips, 1)

    def peer() -> None:
        peer_frames.copy_(log_mel(peer_samples.cuda(non_blocking=True)), non_blocking=True)
        torch.cuda.synchronize()

    shares = list(map(clips_of, shared_samples.chunk(THREADS), shared_frames.chunk(THREADS)))
    with ThreadPoolExecutor(THREADS) as pool:
        contenders: Contenders = {
            "bus_floor_ns": bus_floor(samples, frames),
            "pinned_ns": partial(run, bfly.executors[0], clips_of(shared_samples, shared_frames)),
            "pinned_threads_ns": lambda: list(pool.map(run, bfly.executors, shares)),
            "pageable_ns": partial(run, bfly.executors[0], clips_of(samples, frames)),
            "torchaudio_ns": peer,
        }
        times = take_turns(contenders, 2, clip_count * CLIP_FRAMES)
    worst = max(difference(ours, peer_frames) for ours in (frames, shared_frames))
    return {"case": "host to host", **times, "difference": worst}


def measure_client_to_client(build: Path, host_to_host: Row) -> Row:
    """From another process and back, through a daemon and shared memory."""
    load = "load --device cuda --preset whisper --clip-seconds 30 --flat-out --shared --json"
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        serve = [f"{build}/daemon/bflyd", "--listen", address, "--state-dir", folder]
        ask = [f"{build}/client/bfly", *load.split(), "--connect", address]
        ask += ["--connections", str(CONNECTIONS), "--duration", "2"]
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert daemon.stderr and any("ready" in line for line in daemon.stderr)
                runs = [json.loads(subprocess.check_output(ask)) for _ in range(3)]
            finally:
                daemon.terminate()
                daemon.wait()
    assert all(run["ok"] == run["sent"] for run in runs)
    ours = 1e9 / statistics.median(run["frames_per_second"] for run in runs)
    return {
        "case": "client to client",
        "shared_ns": ours,
        "share_of_bus_floor": float(host_to_host["bus_floor_ns"]) / ours,
        "times_torchaudio": float(host_to_host["torchaudio_ns"]) / ours,
    }


def measure_latency(bfly: Bfly, clip_count: int, frame_count: int) -> Row:
    samples = noise(HOST_CASE, clip_count)[:, : frame_count * HOST_CASE.hop].cpu().contiguous()
    frames = torch.zeros(clip_count, frame_count, HOST_CASE.n_mels)
    shared = bfly.pinned_copy(samples), bfly.pinned_copy(frames)
    run = partial(bfly.library.bench_run, bfly.executors[0], bfly.compile(HOST_CASE))
    repeats = 20
    contenders: Contenders = {
        "pinned_ns": partial(run, clips_of(*shared), repeats),
        "pageable_ns": partial(run, clips_of(samples, frames), repeats),
    }
    times = take_turns(contenders, 1, repeats)
    return {"case": f"{clip_count} x {frame_count} frames", **times}


def report(row: Row) -> Row:
    name, *figures = row.items()
    print(f"{name[1]:24}", *(f"{key} {value:<9.4g}" for key, value in figures), flush=True)
    return row


def main(library: str, json_path: str) -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    bfly = Bfly(library)
    card = torch.cuda.get_device_name()
    print(f"{card}, beside torchaudio {torchaudio.__version__}\n\nData on the GPU, per frame")
    rows = [report(measure_on_device(bfly, case)) for case in DEVICE_CASES]
    print("\nWhisper from s16 in the host's memory to frames there, per frame")
    rows.append(report(measure_host_to_host(bfly)))
    rows.append(report(measure_client_to_client(Path(library).resolve().parents[2], rows[-1])))
    print("\nThe same, per call")
    shapes = [(1, 2), (256, 2), (1, 300), (1, CLIP_FRAMES)]
    rows += [report(measure_latency(bfly, *shape)) for shape in shapes]
    Path(json_path).write_text(json.dumps({"gpu": card, "results": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
