"""Checkpoints made with PyPI's safetensors, and the butterfly network in double precision."""

from typing import Any

import numpy as np
import safetensors.numpy

from .wire import Answer, Array, Client, features, noise_clip, pb

Tensors = dict[str, Array]


def pack(tensors: Tensors, **metadata: str) -> bytes:
    """`metadata` are the keys that follow "bfly."."""
    entries = {f"bfly.{key}": value for key, value in metadata.items()}
    return bytes(safetensors.numpy.save(tensors, entries or None))


def twiddles(n_fft: int, seed: int) -> Array:
    """Random, on the unit circle."""
    shape = (n_fft.bit_length() - 1, n_fft // 2)
    angles = np.random.default_rng(seed).uniform(-np.pi, np.pi, shape)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32)


def checkpoint(seed: int, n_fft: int = 64, **metadata: str) -> bytes:
    return pack({"twiddle.packed": twiddles(n_fft, seed)}, **metadata)


def as_scalars(values: Array, prefix: str = "") -> Tensors:
    """Twiddles in the layout of one tensor per value."""
    return {
        f"{prefix}twiddle.s{stage}.b{butterfly}.{('re', 'im')[part]}": np.array([value])
        for (stage, butterfly, part), value in np.ndenumerate(values)
    }


def network(row: Array, weights: Array) -> Array:
    stages = len(weights)
    values = row.astype(np.complex128).reshape((2,) * stages).T.ravel()  # in bit-reversed order
    for stage in range(stages):
        top, bottom = values.reshape(-1, 2, 1 << stage).transpose(1, 0, 2)
        turned = bottom * (weights[stage] @ [1, 1j]).reshape(bottom.shape)
        values = np.stack([top + turned, top - turned], axis=1).ravel()
    return values


def transform(client: Client, model: str, n_fft: int = 64) -> Answer:
    """Asks for the FFT of one fixed row."""
    wanted = features(outputs=[pb.OUTPUT_FFT], model=model)
    return client.compute(noise_clip(n_fft), wanted, frame_length=n_fft)


def assert_serves(client: Client, model: str, seed: int, n_fft: int = 64) -> Any:
    """Requires that `model` computes what checkpoint(seed) defines. Returns the reply's origin."""
    answer = transform(client, model, n_fft)
    expected = network(noise_clip(n_fft), twiddles(n_fft, seed))
    assert np.linalg.norm(answer.array()[0] - expected) < 1e-6 * np.linalg.norm(expected)
    return answer.result.origin
