"""Turns callers' arrays and keyword arguments into what the protocol carries."""

import hashlib
import numbers
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError, TooLargeError
from ._link import Link, Steps
from ._messages import DTYPES, Message, pb
from ._records import Model

Setting = str | int | float | bool | None
ModelLike = str | Model | os.PathLike[str] | None

OUTPUTS = {
    "mel": pb.OUTPUT_MEL,
    "spectrum": pb.OUTPUT_SPECTRUM,
    "welch": pb.OUTPUT_PSD,
    "peaks": pb.OUTPUT_PEAKS,
}
MAX_CHANNELS = 64
MAX_CHECKPOINT = 256 << 20
UPLOADS_REMEMBERED = 8  # The daemon keeps 16.


def whole(value: Any, name: str, least: int = 0, bits: int = 32) -> int:
    """Takes 16000.0 too, since rates often come as floats."""
    if isinstance(value, numbers.Real) and least <= float(value) < 2**bits and value % 1 == 0:
        return int(float(value))
    raise InvalidError(f"{name} must be a whole number from {least} up, not {value!r}")


def choice(value: Any, name: str, choices: dict[Any, int]) -> int:
    if value not in choices:
        raise InvalidError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def milliseconds(deadline: float | None) -> int:
    if deadline is None:
        return 0
    if not deadline > 0:
        raise InvalidError(f"deadline must be a positive number of seconds, not {deadline}")
    return max(1, int(min(deadline * 1000, 2**32 - 1)))


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a torch tensor, which may need a gradient or be on a GPU
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.float()  # numpy has no bfloat16
    if isinstance(values, str | os.PathLike):
        raise InvalidError(f"audio is an array of samples: decode {values!r} first")
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"cannot make an array of the audio: {error}") from None


def converted(values: NDArray[Any], format: int) -> NDArray[Any]:
    """Contiguous and little-endian. What overflows becomes infinite, for the daemon to locate."""
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, DTYPES[format])


def format_of(samples: NDArray[Any]) -> int:
    kind, size = samples.dtype.kind, samples.dtype.itemsize
    if kind == "f":
        return int(pb.FORMAT_F32)
    if kind == "i" and size in (2, 4):
        return int(pb.FORMAT_S16 if size == 2 else pb.FORMAT_S32)
    raise InvalidError(
        f"samples of type {samples.dtype} have no known scale: give int16 or int32 PCM, "
        "or floats from -1 to 1"
    )


def interleaved(audio: Any, channel_axis: int | None) -> NDArray[Any]:
    """A view as [samples, channels]."""
    samples = as_array(audio)
    if samples.ndim == 1 or (samples.ndim == 2 and channel_axis is None and 1 in samples.shape):
        return samples.reshape(-1, 1)
    if samples.ndim == 0:
        raise InvalidError(
            f"a clip is an array of samples, and a list holds clips; this is {type(audio).__name__}"
        )
    if samples.ndim > 2 or channel_axis is None:
        raise InvalidError(
            f"audio of shape {samples.shape} is ambiguous: give channel_axis=0 for [channels, "
            "samples] or channel_axis=1 for [samples, channels], and list(audio) for a batch"
        )
    if choice(channel_axis, "channel_axis", {0: 0, 1: 1, -2: 0, -1: 1}) == 0:
        samples = samples.T
    if not 0 < samples.shape[1] <= MAX_CHANNELS:
        raise InvalidError(
            f"channel_axis={channel_axis} gives {samples.shape[1]} channels, and there may be "
            f"1 to {MAX_CHANNELS}: is it the other axis?"
        )
    return samples


def audio_message(format: int, rate: int, channels: int, channel: int | None) -> Message:
    """Callers count channels from 0, and the protocol from 1."""
    if channel is not None and whole(channel, "channel") >= channels:
        raise InvalidError(f"there is no channel {channel} among {channels}, counting from 0")
    return pb.Audio(
        format=format,
        rate=whole(rate, "rate", 1),
        channels=channels,
        channel=0 if channel is None else int(channel) + 1,
    )


def settings_text(settings: dict[str, Any]) -> str:
    """None leaves a setting as it is, and a list is joined with commas."""
    pairs = []
    for name, value in settings.items():
        if value is None:
            continue
        if isinstance(value, bool | np.bool_):
            value = "on" if value else "off"
        elif isinstance(value, float | np.floating):
            value = str(value).removesuffix(".0")  # so that 0.01 * rate can be a hop
        elif isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        pair = f"{name.replace('_', '-')}={value}"
        if not re.fullmatch(r"[\w-]+=[!-~]+", pair):
            raise InvalidError(f"{name} must be a number or one word, not {value!r}")
        pairs.append(pair)
    return " ".join(pairs)


def read_checkpoint(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_CHECKPOINT:
                raise TooLargeError(f"{path} is past the limit of {MAX_CHECKPOINT >> 20} MiB")
            return file.read()
    except OSError as error:
        raise InvalidError(f"cannot read the checkpoint {path}: {error.strerror}") from None


@dataclass(frozen=True)
class Wanted:
    """A Features message, and any checkpoint that a connection must be given before it."""

    features: Message
    checkpoint: bytes | None

    @classmethod
    def of(
        cls,
        output: int,
        preset: str | None,
        model: ModelLike,
        device: str | None,
        settings: dict[str, Setting],
    ) -> "Wanted":
        features = pb.Features(
            outputs=[output], preset=preset, settings=settings_text(settings), device=device
        )
        name = "" if model is None else str(model)
        if isinstance(model, os.PathLike):
            return cls(features, read_checkpoint(model))
        if "/" in name or name.endswith(".safetensors"):
            return cls(features, read_checkpoint(name))
        features.model = name
        return cls(features, None)

    def on(self, link: Link) -> Steps[Message]:
        """The Features to send on this link."""
        if self.checkpoint is None:
            return self.features
        digest = hashlib.blake2b(self.checkpoint).digest()
        name = link.uploads.pop(digest, None)
        if not name:
            call = yield from link.ask(pb.Request(upload_model={}), [memoryview(self.checkpoint)])
            name = f"@{call.reply.model.hash}"
        link.uploads[digest] = name
        if len(link.uploads) > UPLOADS_REMEMBERED:
            del link.uploads[next(iter(link.uploads))]
        features = pb.Features(model=name)
        features.MergeFrom(self.features)
        return features
