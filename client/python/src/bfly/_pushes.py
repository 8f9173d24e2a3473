"""Feeding streams: chunks of any size and number go in as many pushes as they need."""

from typing import Any

from ._errors import ConflictError, Error, InvalidError, error_for, warn
from ._feed import Feed
from ._link import Steps
from ._messages import pb
from ._push_header import push_field
from ._records import Chunk, Origin, Result, origin_from
from ._session import Session, pause_after
from ._streams import StreamState
from ._wire import Call

MAX_CHUNKS = 128  # in one push
# A reply has room for 31 origins, and a plan may give two, as when its model is being swapped.
MAX_PLANS = 15
# It has room for 7 messages. This one stands for any more.
GENERAL_MESSAGE = 8
MAX_WARNING_CLOSES = 5


class Push:
    """One message, with the next piece of each of its feeds. They share a link and a deadline."""

    def __init__(self, first: Feed, gathered: bool):
        self.feeds: list[Feed] = []
        self.link = first.state.link
        self.call: Call
        self._gathered = gathered
        self._room = first.state.layout.push_size
        self._plans: set[str] = set()
        self._warning_closes = 0
        self.add(first)

    def add(self, feed: Feed) -> bool:
        """Unless the message would be too large, or its reply too short for everyone's details."""
        state, plan = feed.state, feed.state.layout.plan
        # The warning of a clip that is too short, or is cut, gives its length, so each differs.
        may_warn = feed.close and (not state.next_frame or state.layout.has_segments)
        if self.feeds and (
            len(self.feeds) == MAX_CHUNKS
            or feed.piece_size > self._room
            or (len(self._plans) == MAX_PLANS and plan not in self._plans)
            or (may_warn and self._warning_closes == MAX_WARNING_CLOSES)
        ):
            return False
        if may_warn:  # Messages get their room in order, and a close cannot be sent again for one.
            self.feeds.insert(self._warning_closes, feed)
            self._warning_closes += 1
        else:
            self.feeds.append(feed)
        self._room -= feed.piece_size
        self._plans.add(plan)
        return True

    def send(self) -> None:
        request = pb.Request(deadline_ms=self.feeds[0].state.deadline_ms)
        chunks = bytearray()
        pieces = [feed.add_piece(chunks) for feed in self.feeds]
        payload = pieces[0] if len(pieces) == 1 else b"".join(pieces)  # for one system call
        self.call = self.link.send(request, [memoryview(payload)], fields=push_field(chunks))

    def take_back(self) -> None:
        """Undoes `send`, while the call is not yet `sent`."""
        for feed in self.feeds:
            feed.in_flight = False
        self.link.abandon(self.call)

    def deliver(self) -> None:
        """Once the call is done, gives each feed that still waits its part of the reply."""
        reply = self.call.reply
        if reply is not None and reply.status == pb.STATUS_OK:
            self._deliver_results()
            return
        is_shared = self._gathered and len(self.feeds) > 1
        for feed in self.feeds:
            if feed.in_flight and reply is None:
                feed.refused(self.link.failure or Error(), closed=True)
            elif feed.in_flight and is_shared and reply.status == pb.STATUS_OVERLOADED:
                # There may be memory for each caller's piece, though not for all at once.
                feed.alone, feed.in_flight = True, False
            elif feed.in_flight:
                self._refuse(feed, reply.status, reply.message)

    def _refuse(
        self, feed: Feed, status: int, message: str, closed: bool = False, general: bool = False
    ) -> None:
        # The limits on size are those of the whole push.
        by_company = status == pb.STATUS_TOO_LARGE or (general and status == pb.STATUS_INVALID)
        feed.refused(error_for(status, message), closed, by_company and len(self.feeds) > 1)

    def _deliver_results(self) -> None:
        pushed, payload = self.call.reply.pushed, self.call.payload.data
        warnings = tuple(self.call.reply.warnings)
        origins: dict[tuple[int, str], Origin] = {}
        end, is_shared = 0, len(self.feeds) > 1
        for feed, result in zip(self.feeds, pushed.results, strict=True):
            start, frames_size = end, result.frames_size
            end += frames_size + -frames_size % 4 + result.closing_size + result.gains_size
            if not feed.in_flight:
                continue
            number = result.message
            message = pushed.messages[number - 1] if number else ""
            feed.warnings += warnings
            if result.status != pb.STATUS_OK:
                self._refuse(feed, result.status, message, result.closed, number == GENERAL_MESSAGE)
                continue
            if message:
                feed.warnings += (message,)
            key = result.origin, feed.state.layout.plan
            if not (origin := origins.get(key)):
                described = feed.state.description
                origin = origin_from(pushed.origins[key[0]], described.rate, described.n_fft)
                origins[key] = origin
            # A copy, so that frames which are kept do not keep the other streams' too.
            data = bytearray(payload[start:end]) if is_shared else payload[start:end]
            feed.taken(result, origin, data, frames_size)


def pushes_of(feeds: list[Feed], gathered: bool = False) -> list[Push]:
    """Shares out the feeds' next pieces. `gathered` says that each has a caller of its own."""
    pushes = []
    filling: dict[object, Push] = {}
    for feed in feeds:
        # A daemon that is out of memory still takes a push that does nothing but end streams.
        only_ends = feed.close and gathered and not feed.rest_size
        key = feed if feed.alone else (feed.state.link, feed.state.deadline_ms, only_ends)
        push = filling.get(key)
        if not push or not push.add(feed):
            filling[key] = Push(feed, gathered)
            pushes.append(filling[key])
    return pushes


def _run(feeds: list[Feed]) -> Steps[None]:
    while feeds := [feed for feed in feeds if feed.outcome is None]:
        if refusals := max(feed.refusals for feed in feeds):
            yield pause_after(refusals - 1)
        pushes = pushes_of(feeds)
        for push in pushes:
            push.send()
        for push in pushes:
            yield from push.link.wait(push.call)
            push.deliver()


def push(
    session: Session, chunks: dict[StreamState, Chunk], label: str = ""
) -> Steps[list[Result | Error]]:
    """Each stream's frames or error, in order."""
    entries: list[Feed | Error] = []
    for state, chunk in chunks.items():
        try:
            entries.append(
                Feed(state, session.attempts, chunk.audio, chunk.gap, chunk.reset, chunk.close)
            )
        except Error as error:
            entries.append(error)
    feeds = [entry for entry in entries if isinstance(entry, Feed)]
    try:
        for feed in feeds:
            feed.state.busy = True
        yield from _run(feeds)
        for warning in dict.fromkeys(each for feed in feeds for each in feed.warnings):
            warn(label + warning)
    except BaseException:
        for feed in feeds:
            feed.interrupt()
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
