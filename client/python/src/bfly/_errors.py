"""One exception for each status of the protocol, and the daemon's warnings."""

import inspect
import warnings

from ._messages import pb


class Error(Exception):
    """The base of bfly's exceptions. Its text names the cause."""


class InvalidError(Error, ValueError):
    """The request, its settings or its data are wrong."""


class TooLargeError(Error):
    """Past a stated limit."""


class NotFoundError(Error):
    """No such model, version, job or device."""


class ConflictError(Error):
    """Valid, but at odds with the present state."""


class DeniedError(Error):
    """Needs a key, or the admin role."""


class OverloadedError(Error):
    """The daemon had no room, and did nothing."""


class UnavailableError(Error):
    """The daemon or device is stopping, gone or silent."""


class DeadlineError(Error):
    """The time that the caller allowed has passed."""


class CancelledError(Error):
    """The work was cancelled."""


class ProtocolError(Error):
    """A message was malformed."""


class UnsupportedError(Error):
    """Unknown to this daemon or device."""


class CorruptError(Error):
    """Stored data failed its check."""


class SystemFailureError(Error):
    """The operating system refused: memory, disk."""


class BrokenStreamError(Error):
    """The stream takes no more audio where it is. A daemon's can be carried on with `move`."""


class DaemonWarning(UserWarning):
    """The result was computed, by a daemon or in-process, but may not be what was meant."""


_CLASSES: dict[int, type[Error]] = {
    pb.STATUS_INVALID: InvalidError,
    pb.STATUS_TOO_LARGE: TooLargeError,
    pb.STATUS_NOT_FOUND: NotFoundError,
    pb.STATUS_CONFLICT: ConflictError,
    pb.STATUS_DENIED: DeniedError,
    pb.STATUS_OVERLOADED: OverloadedError,
    pb.STATUS_UNAVAILABLE: UnavailableError,
    pb.STATUS_DEADLINE: DeadlineError,
    pb.STATUS_CANCELLED: CancelledError,
    pb.STATUS_PROTOCOL: ProtocolError,
    pb.STATUS_UNSUPPORTED: UnsupportedError,
    pb.STATUS_CORRUPT: CorruptError,
    pb.STATUS_SYSTEM: SystemFailureError,
}


def error_for(status: int, message: str) -> Error:
    return _CLASSES.get(status, Error)(message)


def warn(message: str) -> None:
    """Attributes the warning to the nearest caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DaemonWarning, stacklevel=level)
