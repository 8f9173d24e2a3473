"""Memory shared with a local daemon, so that large clips and results bypass the socket."""

import fcntl
import itertools
import math
import mmap
import os
import time
import weakref
from typing import NamedTuple

import numpy as np

from ._inputs import Clip
from ._link import Link, Steps
from ._messages import DTYPES, Message, pb
from ._records import settings_from

SMALLEST = 1 << 18  # bytes of a clip or of its result; below this the socket is about as quick
# Bytes in all regions. They count against the daemon's memory while idle too, and a DataLoader has
# a connection for each worker. A region made for one clip and dropped is slower than the socket.
# The smallest regions fill this at 64, which is as many as a connection may share.
MOST_SHARED = 1 << 25
ALIGNMENT = 64
REMEMBERED_SIZES = 64
PAUSE = 30.0  # seconds without regions, after a daemon has had no memory for one


def result_offset(clip_size: int) -> int:
    """In a region, where the result follows its clip."""
    return -(-clip_size // ALIGNMENT) * ALIGNMENT


class ResultSize(NamedTuple):
    """The most bytes that a clip's result has, given its number of samples."""

    fixed: int
    per_sample: float

    @classmethod
    def of(cls, description: Message, rate: int, output: int) -> "ResultSize":
        settings = settings_from(description.settings)
        frame_size = description.width * DTYPES[description.format].itemsize
        played_rate = rate * float(settings.get("speed", 1))
        if output == pb.OUTPUT_INVERSE_STFT:  # Its clip's samples are frames.
            return cls(description.n_fft * frame_size, description.hop * frame_size)
        if output == pb.OUTPUT_FILTER:
            return cls(frame_size, frame_size * description.rate / rate)
        if not description.segment_frames:
            zeros = sum(int(settings.get(name, 0)) for name in ("min_samples", "pad_multiple"))
            edge_frames = (2 * int(settings["pad"]) + zeros) // description.hop + 2
            edge_frames += int(settings.get("round_frames", 0))
            # Padding frames are counted before they are stacked.
            stride = description.hop // int(settings["hop"])
            edge_frames += -(-int(settings.get("frames_multiple", 0)) // stride)
            if count := int(settings.get("frames_to", 0)):
                return cls(-(-count // stride) * frame_size, 0)
            return cls(
                edge_frames * frame_size,
                frame_size * description.rate / description.hop / played_rate,
            )
        size, seconds = description.segment_frames * frame_size, float(settings["segment"])
        return cls(size, size / (seconds * played_rate) if seconds else 0)

    def at(self, clip: Clip) -> int:
        return self.fixed + math.ceil(self.per_sample * len(clip.samples))


def _key(request: Message) -> tuple[bytes, int]:
    return request.compute.features.SerializeToString(), request.compute.audio.rate


class Region:
    """A sealed memfd, which serves one request at a time."""

    def __init__(self, number: int, size: int, needed: int):
        self.number, self.size, self._allocated = number, size, needed
        self.descriptor = os.memfd_create("bfly", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        self.close_descriptor = weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        os.posix_fallocate(self.descriptor, 0, needed)
        fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)

    def allocate(self, needed: int) -> None:
        """A page is charged to the cgroup that touches it first, which should not be the daemon's.
        Sizes are rounded up, so the pages that no request needs are left out."""
        if needed > self._allocated:
            self.bytes[self._allocated : needed : mmap.PAGESIZE] = 0
            self.bytes[needed - 1] = 0
            self._allocated = needed


class Regions:
    """Those of one link. Whenever there is none to be had, the socket does the work."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._idle: list[Region] = []
        self._total = 0  # bytes, idle or not
        self._usable = hasattr(os, "memfd_create")
        self._paused_until = 0.0
        self._describing: set[tuple[bytes, int]] = set()
        self._result_sizes: dict[tuple[bytes, int], ResultSize] = {}

    def take_for(self, link: Link, request: Message, clip: Clip) -> Steps[Region | None]:
        """A region with room for the clip of this Compute and, if it can be had, for its result."""
        if not self._usable or link.target.is_tcp:
            return None
        if self._is_paused():
            self.drop_idle(link)
            return None
        if clip.size < SMALLEST and _key(request) in self._describing:
            return None  # Tasks that start together do not all ask.
        result_size = (yield from self._result_size(link, request, clip.label)).at(clip)
        if max(clip.size, result_size) < SMALLEST:
            return None
        region = yield from self._take(link, result_offset(clip.size) + result_size)
        refused = not self._usable or self._is_paused()
        if not region and not refused and SMALLEST <= clip.size < result_size:
            region = yield from self._take(link, result_offset(clip.size))
        return region

    def _is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def note_payload(self, request: Message, clip: Clip, size: int) -> None:
        """A result has come through the socket. If it was a surprise, its model has changed."""
        known = size >= SMALLEST and self._result_sizes.get(_key(request))
        if known and size > known.at(clip):
            del self._result_sizes[_key(request)]

    def _result_size(self, link: Link, request: Message, label: str) -> Steps[ResultSize]:
        """Only the daemon knows what a preset or a model comes to, so it is asked once."""
        key = _key(request)
        if size := self._result_sizes.get(key):
            return size
        describe = pb.Describe(features=request.compute.features, rate=request.compute.audio.rate)
        call = link.send(pb.Request(describe=describe, deadline_ms=request.deadline_ms))
        self._describing.add(key)
        try:
            yield from link.wait(call)
        finally:
            self._describing.discard(key)
        description = link.check(call, label, warns=False).reply.description
        if len(self._result_sizes) == REMEMBERED_SIZES:
            del self._result_sizes[next(iter(self._result_sizes))]
        output = describe.features.outputs[0]
        size = self._result_sizes[key] = ResultSize.of(description, describe.rate, output)
        return size

    def _take(self, link: Link, least: int) -> Steps[Region | None]:
        fitting = [region for region in self._idle if region.size >= least]
        if fitting:
            region = min(fitting, key=lambda each: each.size)
            self._idle.remove(region)
            region.allocate(least)
            return region
        size = max(1 << (least - 1).bit_length(), 2 * SMALLEST)
        allowed = min(MOST_SHARED, link.wire.welcome.max_bytes_in_flight)
        if self._total - sum(region.size for region in self._idle) + size > allowed:
            return None
        while self._total + size > allowed:
            self.drop(link, self._idle.pop())
        return (yield from self._share(link, size, least))

    def _share(self, link: Link, size: int, needed: int) -> Steps[Region | None]:
        try:
            region = Region(next(self._numbers), size, needed)
        except OSError:
            return None
        self._total += size
        call = link.send(pb.Request(share={"region": region.number}), (), region.descriptor)
        call.watchers.append(region.close_descriptor)
        call.watchers.append(lambda: region)  # The descriptor must outlive an abandoned call.
        try:
            yield from link.wait(call)
        except BaseException:
            self.drop(link, region)
            raise
        if call.reply is not None and call.reply.status == pb.STATUS_OK:
            return region
        self._total -= region.size
        # Only lack of room passes. A proxy on the socket, for one, never hands descriptors on.
        self._usable = call.reply is not None and call.reply.status in (
            pb.STATUS_OVERLOADED,
            pb.STATUS_TOO_LARGE,
        )
        if call.reply is not None and call.reply.status == pb.STATUS_OVERLOADED:
            self._paused_until = time.monotonic() + PAUSE
            self.drop_idle(link)
        return None

    def give_back(self, region: Region) -> None:
        """Once its request has been answered."""
        self._idle.append(region)

    def drop_idle(self, link: Link) -> None:
        while self._idle:
            self.drop(link, self._idle.pop())

    def drop(self, link: Link, region: Region) -> None:
        """At any time: a request that points into it still finishes."""
        self._total -= region.size
        link.send(pb.Request(unshare={"region": region.number}))
