"""Joins the chunks that asyncio tasks push in one turn of their loop into shared messages."""

import asyncio
import functools
from collections.abc import Iterable

from ._feed import Feed
from ._pushes import Push, pushes_of


class Gatherer:
    """For one link and one loop. It has no task of its own, so cancelling one harms no other."""

    def __init__(self, loop: asyncio.AbstractEventLoop):
        self._loop = loop
        self._queued: dict[Feed, asyncio.Future[None]] = {}
        self._sent: dict[Push, dict[Feed, asyncio.Future[None]]] = {}

    def add(self, feed: Feed) -> "asyncio.Future[None]":
        """Done once the feed's next piece is answered. To stop waiting sooner, `withdraw` it."""
        answered = self._loop.create_future()
        if feed.alone:  # A large chunk is still in its caller's buffer, which others may soon fill.
            self._send({feed: answered})
        else:
            self._queue(feed, answered)
        return answered

    def withdraw(self, feed: Feed) -> None:
        """Afterwards the feed is `in_flight` only if the daemon may see its piece."""
        self._queued.pop(feed, None)
        push = next((push for push, waiters in self._sent.items() if feed in waiters), None)
        if not push:
            return
        waiters = self._sent[push]
        del waiters[feed]
        if not waiters or not push.call.sent:
            del self._sent[push]
            push.call.watchers.clear()
        if not push.call.sent:  # It was waiting for room, so the others can go without this one.
            push.take_back()
            for other, answered in waiters.items():
                self._queue(other, answered)

    def _queue(self, feed: Feed, answered: "asyncio.Future[None]") -> None:
        if not self._queued and not self._loop.is_closed():
            self._loop.call_soon(self._send_queued)
        self._queued[feed] = answered

    def _send_queued(self) -> None:
        queued, self._queued = self._queued, {}
        self._send(queued)

    def _send(self, queued: dict[Feed, "asyncio.Future[None]"]) -> None:
        try:
            feeds = [feed for feed in queued if not queued[feed].cancelled()]
            for push in pushes_of(feeds, gathered=True):
                push.send()
                self._sent[push] = {feed: queued.pop(feed) for feed in push.feeds}
                if push.call.done:
                    self._deliver(push)
                else:
                    push.call.watchers.append(functools.partial(self._deliver, push))
        except BaseException as error:
            _pass_on(error, queued.values())

    def _deliver(self, push: Push) -> None:
        waiters = self._sent.pop(push).values()
        push.call.watchers.clear()
        try:
            push.deliver()
        except BaseException as error:
            _pass_on(error, waiters)
        for answered in waiters:
            if not answered.done():
                answered.set_result(None)


def _pass_on(error: BaseException, waiters: Iterable["asyncio.Future[None]"]) -> None:
    """What is raised in a callback would otherwise leave its tasks waiting for ever."""
    for answered in waiters:
        if not isinstance(error, Exception):
            answered.cancel()
        elif not answered.done():
            answered.set_exception(error)
    if not isinstance(error, Exception):  # such as KeyboardInterrupt, which is for the loop
        raise error
