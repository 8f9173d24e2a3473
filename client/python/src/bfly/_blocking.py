"""The client that blocks."""

import functools
import os
import select
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Concatenate, cast

from numpy.typing import ArrayLike

from . import _pushes, _streams
from ._errors import Error
from ._link import Pause, Steps, T, Wait
from ._methods import Methods, P
from ._records import Chunk, Result
from ._session import DEFAULT_ATTEMPTS, DEFAULT_TIMEOUT, Session


def _sit_out(wait: Wait) -> None:
    link, call = wait.link, wait.call
    if not link.endpoint and not link.failure:
        link.attach(link.dial())
    link.begin_waiting()
    while link.endpoint and not call.done:
        poller = select.poll()
        poller.register(link.endpoint.socket, select.POLLIN | select.POLLOUT * link.blocked)
        patience = link.patience()
        poller.poll(None if patience is None else patience * 1000)
        link.check_silence()


def _run(session: Session, steps: Steps[T]) -> T:
    """Threads take turns on the session, and let go of it for each Pause."""
    while True:
        with session.lock:
            try:
                while not isinstance(step := next(steps), Pause):
                    _sit_out(step)
            except StopIteration as end:
                return cast(T, end.value)
            except BaseException:
                steps.close()
                raise
        try:
            time.sleep(step.seconds)
        except BaseException:
            with session.lock, closing(steps):
                raise


def _method(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(self._session, operation(self._session, *args, **kwargs))

    return method


def _opener(
    operation: Callable[Concatenate[Session, P], Steps[_streams.StreamState]],
) -> Callable[Concatenate["Client", P], "Stream"]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> "Stream":
        return Stream(self._session, _run(self._session, operation(self._session, *args, **kwargs)))

    return method


class Client(Methods, wrap=_method):
    """A daemon's client. Threads may share it, and take turns. It survives fork and pickling."""

    stream = _opener(_streams.open_stream)

    def push(
        self, chunks: Mapping["Stream", ArrayLike | bytes | Chunk]
    ) -> dict["Stream", Result | Error]:
        """Feeds many streams at once. Each gets its frames, or else its error as a value."""
        states = {stream._state: chunk for stream, chunk in chunks.items()}
        outcomes = _run(self._session, _pushes.push_many(self._session, states))
        return dict(zip(chunks, outcomes, strict=True))

    def close(self) -> None:
        """Ends its connection, its streams and any private daemon."""
        with self._session.lock:
            self._session.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Stream(_streams.BaseStream):
    """From Client.stream. One thread may use it at a time. Leaving its `with` block aborts it."""

    def __init__(self, session: Session, state: _streams.StreamState):
        self._session, self._state = session, state

    def push(self, audio: ArrayLike | bytes, *, gap: int = 0, reset: bool = False) -> Result:
        """The frames that this audio completes, which may be none.

        `gap` samples were lost before it, and count as silence. `reset` forgets the running
        statistics. After any error but BrokenStreamError, the stream is as it was.
        """
        chunk = Chunk(audio, gap, reset)
        return _run(self._session, _pushes.push_one(self._session, self._state, chunk))

    def close(self, audio: ArrayLike | bytes | None = None) -> Result:
        """Ends the audio. Returns the last frames, or a Welch or peaks stream's result."""
        chunk = Chunk(audio, close=True)
        return _run(self._session, _pushes.push_one(self._session, self._state, chunk))

    def move(self, client: Client | None = None) -> int:
        """Carries the stream on at `client`, or on its own client's present connection.

        Returns the sample from which the audio must be pushed again.
        """
        old_session, old_link = self._session, self._state.link
        session = client._session if client else old_session
        sample = _run(session, _streams.move(session, self._state))
        self._session = session
        with old_session.lock:
            old_link.pump(read=False)  # A draining daemon is waiting to hear of it.
        return sample

    def abort(self) -> None:
        """Forgets the stream, without its last frames."""
        with self._session.lock:
            _pushes.abort(self._state)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.abort()


def connect(
    address: str | None = None,
    *,
    key: str | os.PathLike[str] | None = None,
    private: bool | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    attempts: int = DEFAULT_ATTEMPTS,
) -> Client:
    """Connects to `address` (unix:PATH or tcp:HOST:PORT), $BFLY_CONNECT or the local daemon.

    Where there is none of those it starts a private daemon, unless `private` is False. True, or a
    `state_dir`, always starts one. `key` is the key file for TCP, by default $BFLY_KEY. A daemon
    that is silent for `timeout` seconds is given up. A request that is safe to repeat is tried up
    to `attempts` times, after overload, a stop or a lost connection.
    """
    client = Client(
        address, key=key, private=private, state_dir=state_dir, timeout=timeout, attempts=attempts
    )
    client.ping()
    return client
