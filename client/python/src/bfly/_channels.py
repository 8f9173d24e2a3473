"""A result for each channel: the channels go as clips, whose results are then joined."""

from itertools import islice

import numpy as np

from ._inputs import Clip
from ._records import Gains, Result


def split_channels(clips: list[Clip]) -> list[Clip]:
    return [
        clip._replace(
            samples=clip.samples[index] if clip.bins else clip.samples[:, index : index + 1],
            audio=clip.audio._replace(channels=1),
            label=f"{clip.label}channel {index}: ",
        )
        for clip in clips
        for index in range(clip.audio.channels)
    ]


def joined_gains(results: list[Result]) -> Gains:
    gains = [result.gains for result in results if result.gains is not None]
    return np.stack(gains) if len(gains) == len(results) else None


def join_channels(clips: list[Clip], results: list[Result]) -> list[Result]:
    """`results` are those of the clips' split channels."""
    rest = iter(results)
    groups = (list(islice(rest, clip.audio.channels)) for clip in clips)
    return [
        Result._of(np.stack(each), each[0].origin, each[0].valid_frames, joined_gains(each))
        for each in groups
    ]
