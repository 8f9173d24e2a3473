"""The client for asyncio."""

import asyncio
import functools
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Concatenate, cast

from numpy.typing import ArrayLike

from . import _pushes, _streams
from ._dial import Endpoint
from ._errors import ConflictError, Error, warn
from ._feed import Feed
from ._gather import Gatherer
from ._link import Link, Pause, Steps, T, Wait
from ._methods import Later, Methods, P
from ._records import Chunk, Result
from ._session import Session, pause_after


class _Watcher:
    """Drives a link from the event loop, for as long as any task waits on it."""

    def __init__(self, link: Link):
        self.loop = asyncio.get_running_loop()
        self.gatherer = Gatherer(self.loop)
        self._thread = threading.get_ident()
        self._waiting = 0
        self._link = link
        self._descriptor: int | None = None
        self._writing = False
        self._timer: asyncio.TimerHandle | None = None
        link.begin_waiting()
        if not link.endpoint and not link.failure:
            self.loop.run_in_executor(None, link.dial).add_done_callback(self._dialled)

    @staticmethod
    def join(link: Link) -> "_Watcher":
        """The link's watcher, which the task must `leave` when it has done waiting."""
        watcher = link.on_change if isinstance(link.on_change, _Watcher) else _Watcher(link)
        # A thread runs one loop at a time, and get_running_loop may cost a system call.
        is_ours = watcher._thread == threading.get_ident() and watcher.loop.is_running()
        if not is_ours and watcher.loop is not asyncio.get_running_loop():
            raise ConflictError("another event loop is using this client: give each loop its own")
        watcher._waiting += 1
        link.on_change = watcher
        return watcher

    def leave(self) -> None:
        self._waiting -= 1
        if not self._waiting:
            self()
            self._link.on_change = lambda: None

    def _dialled(self, outcome: "asyncio.Future[Endpoint | Error]") -> None:
        self._link.attach(outcome.result())

    def _time_is_up(self) -> None:
        self._timer = None
        self._link.check_silence()
        self()

    def __call__(self) -> None:
        """Brings the loop's watch into line with the link."""
        link = self._link
        if not link.endpoint or not self._waiting:
            self._let_go()
            return
        if self._descriptor is None:
            self._descriptor = link.endpoint.socket.fileno()
            self.loop.add_reader(self._descriptor, link.pump)
        if link.blocked and not self._writing:
            self.loop.add_writer(self._descriptor, link.pump)
        elif self._writing and not link.blocked:
            self.loop.remove_writer(self._descriptor)
        self._writing = link.blocked
        if not self._timer and (patience := link.patience()) is not None:
            self._timer = self.loop.call_later(patience, self._time_is_up)

    def _let_go(self) -> None:
        if self._descriptor is not None:
            self.loop.remove_reader(self._descriptor)
            self.loop.remove_writer(self._descriptor)
        if self._timer:
            self._timer.cancel()
        self._descriptor, self._writing, self._timer = None, False, None


async def _sit_out(wait: Wait) -> None:
    done = asyncio.Event()
    watcher = _Watcher.join(wait.link)
    wait.call.watchers.append(done.set)
    try:
        watcher()
        await done.wait()
    finally:
        wait.call.watchers.remove(done.set)
        watcher.leave()


async def _push(feed: Feed) -> Result:
    """As _pushes.push_one, but in messages that other tasks' feeds share."""
    state = feed.state
    feed.alone = feed.is_large()  # Its companions would wait for its frames.
    try:
        state.busy = True
        while feed.outcome is None:
            if feed.refusals:
                await asyncio.sleep(pause_after(feed.refusals - 1).seconds)
            watcher = _Watcher.join(state.link)
            try:
                await watcher.gatherer.add(feed)  # Sending it starts the watch.
            except BaseException:
                watcher.gatherer.withdraw(feed)
                raise
            finally:
                watcher.leave()
        if feed.warnings:
            for warning in dict.fromkeys(feed.warnings):
                warn(warning)
    except BaseException:
        feed.interrupt()
        raise
    finally:
        state.busy = False
    if isinstance(feed.outcome, Error):
        raise feed.outcome
    return feed.outcome


async def _run(steps: Steps[T]) -> T:
    with closing(steps):
        while True:
            try:
                step = next(steps)
            except StopIteration as end:
                return cast(T, end.value)
            await (asyncio.sleep(step.seconds) if isinstance(step, Pause) else _sit_out(step))


def _method(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Later[T]]:
    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(operation(self._session, *args, **kwargs))

    return method


def _opener(
    operation: Callable[Concatenate[Session, P], Steps[_streams.StreamState]],
) -> Callable[Concatenate["AsyncClient", P], Later["AsyncStream"]]:
    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> "AsyncStream":
        return AsyncStream(self._session, await _run(operation(self._session, *args, **kwargs)))

    return method


class AsyncClient(Methods, wrap=_method):
    """Client's methods as coroutines. Tasks share its connection; threads must not share it."""

    stream = _opener(_streams.open_stream)

    async def push(
        self, chunks: Mapping["AsyncStream", ArrayLike | bytes | Chunk]
    ) -> dict["AsyncStream", Result | Error]:
        """As Client.push."""
        states = {stream._state: chunk for stream, chunk in chunks.items()}
        streams = list(chunks)  # Other tasks may change the mapping meanwhile.
        outcomes = await _run(_pushes.push_many(self._session, states))
        return dict(zip(streams, outcomes, strict=True))

    async def close(self) -> None:
        """Ends its connection, its streams and any private daemon."""
        self._session.close()

    async def __aenter__(self) -> "AsyncClient":
        await self.ping()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncStream(_streams.BaseStream):
    """From AsyncClient.stream. One task may use it at a time.

    The pushes of one turn of the event loop share messages. Cancelling one that has been sent
    breaks its stream, and no other.
    """

    def __init__(self, session: Session, state: _streams.StreamState):
        self._session, self._state = session, state

    async def push(self, audio: ArrayLike | bytes, *, gap: int = 0, reset: bool = False) -> Result:
        """As Stream.push."""
        return await _push(Feed(self._state, self._session.attempts, audio, gap, reset, False))

    async def close(self, audio: ArrayLike | bytes | None = None) -> Result:
        """As Stream.close."""
        return await _push(Feed(self._state, self._session.attempts, audio, 0, False, True))

    async def move(self, client: AsyncClient | None = None) -> int:
        """As Stream.move."""
        old_link = self._state.link
        session = client._session if client else self._session
        sample = await _run(_streams.move(session, self._state))
        self._session = session
        old_link.pump(read=False)  # A draining daemon is waiting to hear of it.
        return sample

    async def abort(self) -> None:
        """As Stream.abort."""
        _pushes.abort(self._state)

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.abort()
