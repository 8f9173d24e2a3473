"""Features of whole clips: pipelined, through shared memory if local, and streamed if too large."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import (
    BrokenStreamError,
    Error,
    InvalidError,
    OverloadedError,
    TooLargeError,
    UnsupportedError,
)
from ._inputs import (
    OUTPUTS,
    ModelLike,
    Setting,
    Wanted,
    audio_message,
    converted,
    format_of,
    interleaved,
    milliseconds,
)
from ._link import Link, Steps
from ._messages import DTYPES, Message, pb
from ._pushes import push_one
from ._records import Chunk, Result, description_from, result_from
from ._session import Session
from ._shared import Region
from ._streams import StreamState
from ._wire import Call, bytes_of

# How far a list's requests run ahead of its replies.
WINDOW_CLIPS = 64
WINDOW_SIZE = 8 << 20
ALIGNMENT = 64


@dataclass(eq=False)
class Clip:
    samples: NDArray[Any]  # [samples, channels], not yet converted
    audio: Message
    label: str  # to put before its errors and warnings
    result: Result | None = None

    @property
    def size(self) -> int:
        return int(self.samples.size * DTYPES[self.audio.format].itemsize)


@dataclass
class Flight:
    clip: Clip
    call: Call
    region: Region | None


class Batch:
    """The clips of one call. Each attempt does those that have no result yet."""

    def __init__(self, session: Session, wanted: Wanted, clips: list[Clip], deadline_ms: int):
        self._session, self._wanted, self._clips = session, wanted, clips
        self._deadline_ms = deadline_ms
        self._window = WINDOW_CLIPS
        self._done = 0

    def run(self) -> Steps[list[Result]]:
        yield from self._session.attempt(self._attempt, lambda: self._done)
        return [clip.result for clip in self._clips if clip.result is not None]

    def _attempt(self, link: Link) -> Steps[None]:
        self._regions = self._session.regions[link]
        features = yield from self._wanted.on(link)
        flights: deque[Flight] = deque()
        try:
            for clip in [clip for clip in self._clips if clip.result is None]:
                while flights and not self._fits_beside(flights, clip):
                    yield from self._land(link, flights)
                if clip.size > link.wire.welcome.max_payload:
                    yield from self._stream(link, clip)
                else:
                    flights.append((yield from self._launch(link, features, clip)))
            while flights:
                yield from self._land(link, flights)
        except OverloadedError:
            self._window = max(1, self._window // 4)
            self._regions.drop_idle(link)
            raise
        finally:
            for flight in flights:
                link.abandon(flight.call)
                if flight.region:
                    self._regions.drop(link, flight.region)

    def _fits_beside(self, flights: deque[Flight], clip: Clip) -> bool:
        size = clip.size + sum(flight.clip.size for flight in flights)
        return len(flights) < self._window and (size <= WINDOW_SIZE or len(flights) == 1)

    def _launch(self, link: Link, features: Message, clip: Clip) -> Steps[Flight]:
        request = pb.Request(deadline_ms=self._deadline_ms)
        compute = request.compute
        compute.features.CopyFrom(features)
        compute.audio.CopyFrom(clip.audio)
        size = clip.size
        region = yield from self._regions.take(link, size)
        if not region:
            payload = bytes_of(converted(clip.samples, clip.audio.format))
            return Flight(clip, link.send(request, [payload]), None)

        place = region.bytes[:size].view(DTYPES[clip.audio.format]).reshape(clip.samples.shape)
        with np.errstate(over="ignore"):
            place[...] = clip.samples
        start = -(-size // ALIGNMENT) * ALIGNMENT
        compute.input.region = compute.output.region = region.number
        compute.input.size = size
        compute.output.offset, compute.output.size = start, region.size - start
        return Flight(clip, link.send(request), region)

    def _land(self, link: Link, flights: deque[Flight]) -> Steps[None]:
        """Takes the oldest flight's result."""
        yield from link.wait(flights[0].call)
        flight = flights.popleft()
        clip, call, region = flight.clip, flight.call, flight.region
        try:
            result, data = link.check(call, clip.label).reply.result, call.payload
            if region and result.shared:
                data = region.bytes[call.request.compute.output.offset :]
            clip.result = result_from(result, data)
            self._done += 1
        except TooLargeError:  # The result, the work or the memory: a stream has no such limit.
            pass
        finally:
            if region:
                self._regions.give_back(region)
        if clip.result is None:
            yield from self._stream(link, clip)

    def _stream(self, link: Link, clip: Clip) -> Steps[None]:
        opening = pb.OpenStream(audio=clip.audio, clip_mode=pb.CLIP_MODE_DEFERRED, pin_model=True)
        state = StreamState(self._wanted, opening, 1, self._deadline_ms)
        try:
            yield from state.open(link)
        except UnsupportedError as error:
            raise TooLargeError(f"{clip.label}too large for one request, and {error}") from None
        try:
            chunk = Chunk(clip.samples, close=True)
            result = yield from push_one(self._session, state, chunk, clip.label)
        except Error as error:  # Nobody has seen this stream, so it can be tried again in whole.
            cause = error.__cause__ if isinstance(error, BrokenStreamError) else None
            raise type(cause or error)(f"{clip.label}{cause or error}") from None
        finally:
            state.release()
            link.pump(read=False)

        description = state.description
        values = state.finish(result) if state.deferred else result
        if float(description_from(description).settings.get("segment", 0)):
            values = values.reshape(-1, description.segment_frames, description.width)
        clip.result = Result._of(values, result.origin)
        self._done += 1


def _clip_operation(name: str, summary: str) -> Callable[..., Steps[Result | list[Result]]]:
    def operation(
        session: Session,
        /,
        audio: Any,
        *,
        rate: int,
        preset: str | None = None,
        model: ModelLike = None,
        device: str | None = None,
        channel_axis: int | None = None,
        channel: int | None = None,
        deadline: float | None = None,
        **settings: Setting,
    ) -> Steps[Result | list[Result]]:
        def clip_of(each: Any, label: str) -> Clip:
            try:
                samples = interleaved(each, channel_axis)
                message = audio_message(format_of(samples), rate, samples.shape[1], channel)
            except InvalidError as error:
                raise InvalidError(f"{label}{error}") from None
            return Clip(samples, message, label)

        many = isinstance(audio, list | tuple)
        labelled = ((each, f"clip {index}: ") for index, each in enumerate(audio if many else ()))
        clips = [clip_of(*pair) for pair in labelled] if many else [clip_of(audio, "")]
        wanted = Wanted.of(OUTPUTS[name], preset, model, device, settings)
        results = yield from Batch(session, wanted, clips, milliseconds(deadline)).run()
        return results if many else results[0]

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"""{summary} A list of clips gives a list of results.

    Floats are at a scale of -1 to 1, and int16 and int32 are PCM. Audio with two dimensions needs
    `channel_axis`; its channels are averaged unless `channel` picks one, counting from 0.
    `settings` override the preset's, as in n_fft=512. `deadline` is in seconds, for each request.
    """
    return operation


mel = _clip_operation("mel", "Log-mel features, as float32 [frames, mels].")
spectrum = _clip_operation("spectrum", "The spectrum of each frame, as [frames, n_fft/2 + 1].")
welch = _clip_operation("welch", "Welch's power spectral density, as float32 [n_fft/2 + 1].")
peaks = _clip_operation("peaks", "The strongest Welch bins, as float32 [k, 2] of (bin, power).")
