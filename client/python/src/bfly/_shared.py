"""Memory shared with a local daemon, which spares large clips the trip through the socket."""

import fcntl
import itertools
import mmap
import os
import weakref

import numpy as np

from ._link import Link, Steps
from ._messages import pb

SMALLEST_CLIP = 1 << 18  # bytes; below this the socket is about as quick
# Bytes in all regions. They count against the daemon's memory while idle too, and a DataLoader has
# a connection for each worker. A region made for one clip and dropped is slower than the socket.
# The smallest regions fill this at 64, which is as many as a connection may share.
MOST_SHARED = 1 << 25


class Region:
    """A sealed memfd, which serves one request at a time."""

    def __init__(self, number: int, size: int):
        self.number, self.size = number, size
        self.descriptor = os.memfd_create("bfly", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        self.close_descriptor = weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)


class Regions:
    """Those of one link. Whenever there is none to be had, the socket does the work."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._idle: list[Region] = []
        self._total = 0  # bytes, idle or not
        self._usable = hasattr(os, "memfd_create")

    def take(self, link: Link, clip_size: int) -> Steps[Region | None]:
        """A region with room for the clip, and for a result of the same size."""
        if not self._usable or link.target.is_tcp or clip_size < SMALLEST_CLIP:
            return None
        fitting = [region for region in self._idle if region.size >= 2 * clip_size]
        if fitting:
            region = min(fitting, key=lambda each: each.size)
            self._idle.remove(region)
            return region
        size = 1 << (2 * clip_size - 1).bit_length()
        allowed = min(MOST_SHARED, link.wire.welcome.max_bytes_in_flight)
        if self._total - sum(region.size for region in self._idle) + size > allowed:
            return None
        while self._total + size > allowed:
            self.drop(link, self._idle.pop())
        return (yield from self._share(link, size))

    def _share(self, link: Link, size: int) -> Steps[Region | None]:
        try:
            region = Region(next(self._numbers), size)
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
