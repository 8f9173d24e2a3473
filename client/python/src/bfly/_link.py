"""A Wire on a socket that never blocks, and the steps that operations on it are written in.

An operation is a generator. It yields a Wait or a Pause wherever it would block, and the blocking
and asyncio clients differ only in how they sit those out.
"""

import array
import socket
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ._dial import Endpoint, Target, dial
from ._errors import Error, UnavailableError, error_for, warn
from ._messages import Message, pb
from ._wire import Call, Wire

T = TypeVar("T")


@dataclass
class Wait:
    """Until the call is done."""

    link: "Link"
    call: Call


@dataclass
class Pause:
    seconds: float


Steps = Generator[Wait | Pause, None, T]


class Link:
    """One connection, which stays failed once it fails. One thread may use it at a time."""

    def __init__(self, target: Target, timeout: float | None):
        self.endpoint: Endpoint | None = None
        self.target = target
        self.failure: Error | None = None
        self.timed_out = False
        self.blocked = False  # by a full socket
        self.drafting = False  # whether an operation is building this connection's job draft
        self.uploads: dict[bytes, str] = {}  # a checkpoint's digest, and the name it was given
        self.last_stream = 0
        self.streams: set[int] = set()  # the numbers of those that are open
        self.farewells: deque[Message] = deque()  # Any thread or finaliser may add a request.
        self.on_change: Callable[[], None] = lambda: None
        self.others: weakref.WeakSet[Link] | None = None  # its client's, after an upgrade
        self._timeout = timeout
        self._heard = self._pinged = time.monotonic()
        self._probed = False

        channel = None
        if target.key and target.is_tcp:
            from . import _noise  # only now, as it needs an optional package

            channel = _noise.Channel(_noise.read_key(target.key))
        self.wire = Wire(channel)

    def __del__(self) -> None:
        if self.endpoint:
            self.endpoint.close(patient=True)

    # ---- For operations ----

    def send(
        self,
        request: Message,
        payload: Sequence[memoryview] = (),
        descriptor: int | None = None,
        fields: bytes = b"",
    ) -> Call:
        """Returns at once. The payload's memory must stay as it is until the call is done."""
        if self.failure:
            return Call(request, [], 0, done=True)
        call = self.wire.submit(request, payload, descriptor, fields=fields)
        self.pump(read=False)
        if self.others is not None:
            for other in list(self.others):
                other.keep_alive()
        return call

    def ping(self) -> None:
        """Does not wait, but takes the answer to the one before."""
        if self.endpoint:
            self._pinged = time.monotonic()
            self.wire.submit(pb.Request(ping={}), urgent=True)
            self.pump()

    def meet(self, other: "Link") -> None:
        for one, another in (self, other), (other, self):
            one.others = one.others or weakref.WeakSet()
            one.others.add(another)

    def keep_alive(self) -> None:
        """Any call keeps all of a client's streams open, as it did when they had one link."""
        if self.endpoint and self.wire.greeting.reply:
            quiet = time.monotonic() - max(self._heard, self._pinged)
            if 0 < self.wire.welcome.idle_timeout_ms / 1000 / 3 <= quiet:
                self.ping()

    def wait(self, call: Call) -> Steps[None]:
        try:
            if not call.done:
                yield Wait(self, call)
        finally:
            self.abandon(call)

    def abandon(self, call: Call) -> None:
        if not call.done:
            self.wire.abandon(call)
            self.pump(read=False)

    def check(self, call: Call, label: str = "", warns: bool = True) -> Call:
        """Raises the error of a call that is done, or issues its warnings, after `label`."""
        if call.reply is None:
            raise type(self.failure or Error())(str(self.failure))
        if call.reply.status != pb.STATUS_OK:
            raise error_for(call.reply.status, label + call.reply.message)
        for warning in call.reply.warnings if warns else ():
            warn(label + warning)
        return call

    def ask(self, request: Message, payload: Sequence[memoryview] = ()) -> Steps[Call]:
        call = self.send(request, payload)
        yield from self.wait(call)
        return self.check(call)

    # ---- For the clients that run them ----

    def dial(self) -> Endpoint | Error:
        """Blocks, and may run on any thread. Its outcome is for `attach`."""
        try:
            return dial(self.target, self._timeout)
        except Error as error:
            return error

    def attach(self, outcome: Endpoint | Error) -> None:
        if isinstance(outcome, Error):
            self.fail(outcome)
        elif self.failure or self.endpoint:
            outcome.close(patient=True)
        else:
            outcome.socket.setblocking(False)
            self.endpoint, self.target = outcome, outcome.target
            self.begin_waiting()
            self.pump()

    def begin_waiting(self) -> None:
        """Silence counts from now."""
        self._heard, self._probed = time.monotonic(), False

    def patience(self) -> float | None:
        """Seconds after which a waiting client calls `check_silence`."""
        if self._timeout is None:
            return None
        allowed = self._timeout if self._probed else self._timeout / 2
        return max(0.0, self._heard + allowed - time.monotonic())

    def check_silence(self) -> None:
        """Halfway to the timeout, a ping tells a busy daemon from a dead one."""
        self.pump()
        if self.failure or self.patience() != 0:
            return
        if self._probed:
            self.timed_out = True
            self.fail(UnavailableError(f"{self.target} was silent for {self._timeout} s"))
        elif self._timeout is not None:
            # The ping gets its half in full, even if this process was held up before sending it.
            self._heard, self._probed = time.monotonic() - self._timeout / 2, True
            self.wire.submit(pb.Request(ping={}), urgent=True)
            self.pump()

    def pump(self, read: bool = True) -> None:
        """Moves all the bytes that can move without waiting."""
        if not self.endpoint:
            return
        try:
            while self.farewells:
                self.wire.submit(self.farewells.popleft())
            if read:
                self._read(self.endpoint.socket)
            self._write(self.endpoint.socket)
        except Error as error:
            self.fail(error)
        except BaseException:  # such as KeyboardInterrupt, after which bytes may be unaccounted for
            self.fail(UnavailableError(f"a transfer with {self.target} was interrupted"))
            raise
        self.on_change()

    def _read(self, connection: socket.socket) -> None:
        while True:
            space = self.wire.space()
            try:
                count = connection.recv_into(space)
            except BlockingIOError:
                return
            except OSError as error:
                raise self._lost(error) from None
            if not count:
                raise self.wire.error_at_end(f"{self.target} closed the connection")
            self.begin_waiting()
            self.wire.received(count)

    def _write(self, connection: socket.socket) -> None:
        while outgoing := self.wire.outgoing():
            data, descriptor = outgoing
            rights = []
            if descriptor is not None:
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))]
            try:
                count = connection.sendmsg([data], rights, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                self.blocked = True
                return
            except OSError as error:
                self._read(connection)  # The daemon may have said why.
                raise self._lost(error) from None
            if self.blocked:  # Only room in a socket that was full shows that the daemon reads.
                self.blocked = False
                self.begin_waiting()
            self.wire.sent(count)

    def _lost(self, error: OSError) -> Error:
        return self.wire.error_at_end(f"lost the connection to {self.target}: {error.strerror}")

    def fail(self, error: Error, patient: bool = False) -> None:
        """Closes the connection and ends its calls."""
        if self.failure:
            return
        self.failure = type(error)(str(error))  # Its traceback would keep the client alive.
        endpoint, self.endpoint = self.endpoint, None
        self.on_change()  # while the descriptor is still open, for an event loop to let go of it
        for call in self.wire.fail():
            call.finish()
        if endpoint:
            endpoint.close(patient)

    def disown(self) -> None:
        """In the child of a fork: drops the parent's connection without disturbing it."""
        self.failure = UnavailableError("the connection belongs to the process that forked this")
        self.on_change = lambda: None
        endpoint, self.endpoint = self.endpoint, None
        if endpoint:
            endpoint.socket.close()
            if endpoint.process:
                endpoint.process.poll()  # finds that it is not our child, and so forgets it
