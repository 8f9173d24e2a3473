"""One connection's protocol, with no I/O: framing, flow control, and matching replies to calls."""

import itertools
import struct
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ._errors import (
    DeniedError,
    Error,
    ProtocolError,
    TooLargeError,
    UnavailableError,
    UnsupportedError,
    error_for,
)
from ._messages import Message, pb

if TYPE_CHECKING:
    from ._noise import Channel

PREFIX = struct.Struct("<4sHHQ")
MAGIC = b"BFLY"
VERSION = 1
MAX_HEADER = 65535
MAX_SEALED = 65519  # plain text in one Noise record
READ_SIZE = 1 << 16
JOIN_BELOW = 1 << 15  # A smaller message is copied together, to go in one system call.

Bytes = NDArray[np.uint8]


def bytes_of(array: NDArray[Any]) -> memoryview:
    """Of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


@dataclass(eq=False)
class Call:
    """One request. It is `done` with a `reply`, or without one if its connection failed."""

    request: Message
    parts: list[memoryview]  # to send
    size: int  # of the payload
    descriptor: int | None = None  # to pass with the first byte
    sent: bool = False  # whether the daemon may have seen it
    done: bool = False
    reply: Message = None
    payload: Bytes = field(default_factory=lambda: np.empty(0, np.uint8))
    watchers: list[Callable[[], object]] = field(default_factory=list)

    def finish(self) -> None:
        self.done = True
        for watcher in self.watchers:
            watcher()


class Wire:
    """The owner sends `outgoing()`, reads into `space()`, and reports how far each got."""

    def __init__(self, channel: "Channel | None"):
        self.going_away = False  # New work belongs on a new connection.
        self.drain: float | None = None  # seconds left to open streams, once the daemon is stopping
        self._channel = channel
        self._ids = itertools.count(1)
        self._held: deque[Call] = deque()  # waiting for room within the daemon's limits
        self._unanswered: dict[int, Call] = {}
        self._unanswered_size = 0
        self._outbox: deque[tuple[memoryview, int | None]] = deque()
        self._sealed = memoryview(channel.opening if channel else b"")

        self._buffer = memoryview(bytearray(READ_SIZE))
        self._head = bytearray()  # of a message whose header is incomplete
        self._filling: Call | None = None
        self._unfilled = memoryview(b"")  # the rest of its payload

        # Being short, this is also the first record that the secure channel asks for.
        self.greeting = self.submit(pb.Request(hello={}), urgent=True)

    @property
    def welcome(self) -> Message:
        return self.greeting.reply.welcome

    def submit(
        self,
        request: Message,
        payload: Sequence[memoryview] = (),
        descriptor: int | None = None,
        urgent: bool = False,
        fields: bytes = b"",
    ) -> Call:
        """Queues a request, and any more `fields` of it that are already encoded.

        An `urgent` one passes those that wait for room.
        """
        request.id = next(self._ids)
        header, size = request.SerializeToString() + fields, sum(map(len, payload))
        if len(header) > MAX_HEADER:
            raise TooLargeError("the request's names and settings are too long")
        head = PREFIX.pack(MAGIC, VERSION, len(header), size) + header
        if size < JOIN_BELOW:
            parts = [memoryview(b"".join([head, *payload]))]
        else:
            parts = [memoryview(head), *filter(len, payload)]
        call = Call(request, parts, size, descriptor)
        if urgent:
            self._admit(call)
        else:
            self._held.append(call)
            self._admit_held()
        return call

    def abandon(self, call: Call) -> None:
        """Spares the daemon what it can of a call that nobody waits for."""
        if call.done:
            return
        if not call.sent:
            self._held.remove(call)
            call.finish()
            self._admit_held()
        elif call.request.HasField("compute"):
            self.submit(pb.Request(cancel={"target_id": call.request.id}), urgent=True)

    def _admit(self, call: Call) -> None:
        self._unanswered[call.request.id] = call
        self._unanswered_size += call.size
        head, *rest = call.parts
        self._outbox += [(head, call.descriptor), *((part, None) for part in rest)]
        call.sent, call.parts = True, []

    def _admit_held(self) -> None:
        while self._held and (not self._unanswered or self._has_room(self._held[0])):
            self._admit(self._held.popleft())

    def _has_room(self, call: Call) -> bool:
        limits = self.welcome
        return bool(
            len(self._unanswered) < limits.max_requests_in_flight
            and self._unanswered_size + call.size <= limits.max_bytes_in_flight
        )

    def fail(self) -> list[Call]:
        """Gives up on every call, and returns them for the owner to finish."""
        calls = [*self._unanswered.values(), *self._held]
        for call in calls:
            call.reply = None
        for queue in (self._unanswered, self._held, self._outbox):
            queue.clear()
        return calls

    # ---- Sending ----

    def outgoing(self) -> tuple[memoryview, int | None] | None:
        """The bytes to send next, and any descriptor that goes with them."""
        if not self._channel:
            return self._outbox[0] if self._outbox else None
        if not self._sealed and self._outbox and self._channel.established:
            text = bytes(self._outbox[0][0][:MAX_SEALED])
            self._consume(len(text))
            self._sealed = memoryview(self._channel.seal(text))
        return (self._sealed, None) if self._sealed else None

    def sent(self, count: int) -> None:
        if self._channel:
            self._sealed = self._sealed[count:]
        else:
            self._consume(count)

    def _consume(self, count: int) -> None:
        part, _ = self._outbox.popleft()
        if count < len(part):
            self._outbox.appendleft((part[count:], None))

    # ---- Receiving ----

    def space(self) -> memoryview:
        """Where to read to. A plain payload goes straight into its array."""
        return self._unfilled if self._unfilled and not self._channel else self._buffer

    def received(self, count: int) -> None:
        """Raises an Error if the connection cannot go on."""
        if self._channel:
            if not self._channel.established and self._buffer[:count][:4] == MAGIC:
                raise DeniedError("the daemon does not use a key there: connect without one")
            self._parse(memoryview(self._channel.unseal(self._buffer[:count])))
        elif self._unfilled:
            self._filled(count)
        else:
            self._parse(self._buffer[:count])

    def _parse(self, data: memoryview) -> None:
        while data:
            if self._unfilled:
                count = min(len(data), len(self._unfilled))
                self._unfilled[:count] = data[:count]
                self._filled(count)
            else:
                count = self._head_size() - len(self._head)
                self._head += data[:count]
                if len(self._head) == self._head_size():
                    self._begin_reply()
            data = data[count:]

    def _head_size(self) -> int:
        """As far as it is known."""
        if len(self._head) < PREFIX.size:
            return PREFIX.size
        magic, version, header_size, _ = PREFIX.unpack_from(self._head)
        if magic != MAGIC:
            raise ProtocolError("what answered is not a bfly daemon")
        if version != VERSION:
            raise UnsupportedError(f"the daemon speaks version {version} of the protocol")
        return PREFIX.size + int(header_size)

    def _begin_reply(self) -> None:
        try:
            reply = pb.Reply.FromString(bytes(self._head[PREFIX.size :]))
            payload = np.empty(PREFIX.unpack_from(self._head)[3], np.uint8)
        except (DecodeError, MemoryError, ValueError) as error:
            raise ProtocolError(f"cannot take the daemon's reply: {error}") from None
        self._head.clear()
        if reply.id == 0:
            self._notice(reply)
        elif reply.id not in self._unanswered:
            raise ProtocolError(f"the daemon answered request {reply.id}, which is not open")
        self._filling = self._unanswered.get(reply.id)
        if self._filling:
            self._filling.reply, self._filling.payload = reply, payload
        self._unfilled = payload.data
        self._filled(0)

    def _filled(self, count: int) -> None:
        self._unfilled = self._unfilled[count:]
        if self._unfilled or not self._filling:
            return
        call, self._filling = self._filling, None
        del self._unanswered[call.request.id]
        self._unanswered_size -= call.size
        call.finish()
        self._admit_held()

    def _notice(self, reply: Message) -> None:
        if reply.status == pb.STATUS_DEADLINE:  # the connection's, so a new one may do
            raise UnavailableError(reply.message)
        if reply.status != pb.STATUS_OK:
            raise error_for(reply.status, reply.message)
        if reply.HasField("going_away"):
            self.going_away = True
            if not reply.going_away.handed_over:
                self.drain = reply.going_away.drain_ms / 1000

    def error_at_end(self, cause: str) -> Error:
        """What it means that the daemon closed the connection now."""
        if self._channel and not self._channel.established:
            return DeniedError(
                "the daemon ended the handshake: it does not know this key, "
                "or has too many connections"
            )
        return UnavailableError(cause)
