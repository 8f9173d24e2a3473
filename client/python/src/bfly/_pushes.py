"""Feeding streams: chunks of any size and number go in as many pushes as they need."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import (
    ConflictError,
    Error,
    InvalidError,
    OverloadedError,
    TooLargeError,
    error_for,
    warn,
)
from ._inputs import chunk_samples, converted, whole
from ._link import Steps
from ._messages import DTYPES, Message, pb
from ._records import Chunk, Result, origin_from
from ._session import Session, pause_after
from ._streams import StreamState
from ._wire import Bytes, Call, bytes_of

MAX_CHUNKS = 128  # in one push
PUSH_SIZE = 4 << 20  # bytes of samples in one push, unless the daemon takes less


class Feed:
    """One caller's chunk on its way into one stream, a piece at a time."""

    def __init__(self, state: StreamState, chunk: Chunk, attempts: int):
        state.require_free()
        if state.breakage or state.link.failure:
            raise state.broken(state.link.failure)
        self.state = state
        self.outcome: Result | Error | None = None
        self.refusals = 0  # for overload, in a row
        self.in_flight = self.advanced = False
        self._chunk, self._attempts = chunk, attempts
        self._gap = whole(chunk.gap, "gap", bits=53)
        audio = state.opening.audio
        self._rest = chunk_samples(chunk.audio, audio.format, audio.channels, state.channel_axis)
        self._next_sample = state.next_sample
        self._frames: list[NDArray[Any]] = []

        self._sample_size = DTYPES[state.opening.audio.format].itemsize * self._rest.shape[1]
        self.push_size = min(PUSH_SIZE, state.link.wire.welcome.max_payload)
        self._piece_length = max(1, self.push_size // self._sample_size)

    @property
    def piece_size(self) -> int:
        return int(min(len(self._rest), self._piece_length) * self._sample_size)

    def add_piece(self, push: Message) -> memoryview:
        """Adds the next piece's Chunk to the push, and returns its samples."""
        push.chunks.add(
            stream=self.state.number,
            size=self.piece_size,
            gap=0 if self.advanced else self._gap,
            reset=self._chunk.reset and not self.advanced,
            close=self._chunk.close and len(self._rest) <= self._piece_length,
            first_sample=self._next_sample,
        )
        self.in_flight = True
        piece = converted(self._rest[: self._piece_length], self.state.opening.audio.format)
        return bytes_of(piece)

    def refused(self, error: Error, closed: bool = False) -> None:
        length = min(len(self._rest), self._piece_length)
        if closed:
            self._break(error)
        elif isinstance(error, OverloadedError) and self.refusals + 1 < self._attempts:
            self.refusals += 1
        elif isinstance(error, TooLargeError) and length > 1:
            self._piece_length = length // 2
        elif self.advanced:  # The frames of the earlier pieces will never reach the caller.
            self._break(error)
        else:
            self.outcome = error
        self.in_flight = False

    def _break(self, cause: Error) -> None:
        self.outcome = self.state.broken(cause)
        self.outcome.__cause__ = cause

    def taken(self, result: Message, origin: Message, payload: Bytes) -> None:
        state, description = self.state, self.state.description
        self.in_flight, self.advanced, self.refusals = False, True, 0
        self._rest, self._next_sample = self._rest[self._piece_length :], result.next_sample
        closing = payload[result.frames_size :].view("<f4")
        if description.width:
            frames = payload[: result.frames_size].view(DTYPES[description.format])
            self._frames.append(frames.reshape(-1, description.width))
        if len(self._rest):
            return

        if description.width:
            values = self._frames[0] if len(self._frames) == 1 else np.concatenate(self._frames)
            state.finisher = closing.reshape(3, -1) if len(closing) else None
        else:
            peaks = state.wanted.features.outputs[0] == pb.OUTPUT_PEAKS
            values = closing.reshape(-1, 2) if peaks else closing
        self.outcome = Result._of(values, origin_from(origin, description.rate, description.n_fft))
        state.next_sample, state.resume_sample = result.next_sample, result.resume_sample
        state.next_frame = result.first_frame + result.frame_count
        if result.closed:
            state.closed, state.number = True, 0


def _groups(feeds: list[Feed]) -> Iterator[list[Feed]]:
    """Those that can share a push."""
    filling: dict[object, tuple[list[Feed], int]] = {}
    for feed in feeds:
        key = (feed.state.link, feed.state.deadline_ms)
        group, size = filling.get(key, ([], 0))
        if group and (len(group) == MAX_CHUNKS or size + feed.piece_size > feed.push_size):
            yield group
            group, size = [], 0
        group.append(feed)
        filling[key] = group, size + feed.piece_size
    yield from (group for group, _ in filling.values())


def _send(group: list[Feed]) -> Call:
    state = group[0].state
    request = pb.Request(deadline_ms=state.deadline_ms)
    return state.link.send(request, [feed.add_piece(request.push) for feed in group])


def _deliver(group: list[Feed], call: Call, warnings: list[str]) -> None:
    reply = call.reply
    if reply is None:
        for feed in group:
            feed.refused(feed.state.link.failure or Error(), closed=True)
        return
    if reply.status != pb.STATUS_OK:
        for feed in group:
            feed.refused(error_for(reply.status, reply.message))
        return
    warnings += reply.warnings
    pushed, offset = reply.pushed, 0
    for feed, result in zip(group, pushed.results, strict=True):
        message = pushed.messages[result.message - 1] if result.message else ""
        end = offset + result.frames_size + result.closing_size
        if result.status == pb.STATUS_OK:
            feed.taken(result, pushed.origins[result.origin], call.payload[offset:end])
            warnings += filter(None, [message])
        else:
            feed.refused(error_for(result.status, message), result.closed)
        offset = end


def _run(feeds: list[Feed], warnings: list[str]) -> Steps[None]:
    while feeds := [feed for feed in feeds if feed.outcome is None]:
        if refusals := max(feed.refusals for feed in feeds):
            yield pause_after(refusals - 1)
        for group, call in [(group, _send(group)) for group in _groups(feeds)]:
            yield from group[0].state.link.wait(call)
            _deliver(group, call, warnings)


def push(
    session: Session, chunks: dict[StreamState, Chunk], label: str = ""
) -> Steps[list[Result | Error]]:
    """Each stream's frames or error, in order."""
    entries: list[Feed | Error] = []
    for state, chunk in chunks.items():
        try:
            entries.append(Feed(state, chunk, session.attempts))
        except Error as error:
            entries.append(error)
    feeds = [entry for entry in entries if isinstance(entry, Feed)]
    before = [(f.state.next_sample, f.state.next_frame, f.state.resume_sample) for f in feeds]
    warnings: list[str] = []
    try:
        for feed in feeds:
            feed.state.busy = True
        yield from _run(feeds, warnings)
        for warning in dict.fromkeys(warnings):
            warn(label + warning)
    except BaseException:
        # Interrupted or cancelled. The caller gets no frames, so no stream may go on past them.
        for feed, position in zip(feeds, before, strict=True):
            state = feed.state
            if feed.in_flight or feed.advanced:
                state.next_sample, state.next_frame, state.resume_sample = position
                state.closed = False
                state.broken("a push was interrupted")
        raise
    finally:
        for feed in feeds:
            feed.state.busy = False
    outcomes = (entry.outcome if isinstance(entry, Feed) else entry for entry in entries)
    return [outcome for outcome in outcomes if outcome is not None]


def push_one(session: Session, state: StreamState, chunk: Chunk, label: str = "") -> Steps[Result]:
    (outcome,) = yield from push(session, {state: chunk}, label)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def push_many(session: Session, chunks: dict[StreamState, Any]) -> Steps[list[Result | Error]]:
    if any(state.link not in session.regions and not state.link.failure for state in chunks):
        raise InvalidError("a client can push only to its own streams")
    wrapped = {state: c if isinstance(c, Chunk) else Chunk(c) for state, c in chunks.items()}
    return (yield from push(session, wrapped))


def abort(state: StreamState) -> None:
    if state.busy:
        raise ConflictError("another thread or task is using the stream")
    state.closed = True
    state.release()
    state.link.pump(read=False)
