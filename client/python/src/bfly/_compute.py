"""Computing clips in-process into results that are ready for them, on one thread or several."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._compiled import Compiled, native
from ._errors import DeadlineError, Error, error_for, warn
from ._inputs import Clip, converted, milliseconds
from ._records import Gains, Result

# Bytes of a list's clips in one call of the engine. This bounds the copies that conversion makes,
# and how long the threads go on after Ctrl-C.
MOST_AT_ONCE = 16 << 20
LEAST_FOR_A_THREAD = 1 << 18  # less takes no longer than handing it over
TURNS_PER_THREAD = 4  # so that threads with short clips take on more
LATE = "the deadline passed before the work was done"


class Task(NamedTuple):
    compiled: Compiled
    clip: Clip
    result: NDArray[Any]
    gains: Gains = None


Outcome = tuple[list[str], Error | None]  # warnings, and what stopped the rest


def _run(tasks: list[Task], padded_frames: int, end: float | None) -> Outcome:
    """The tasks share their `compiled`, and their clips' `length`."""
    arrays: list[NDArray[Any]] = []
    for _, clip, result, _ in tasks:
        arrays += converted(clip.samples, clip.audio.format), result
    deadline_ms = 0 if end is None else math.ceil((end - time.monotonic()) * 1000)
    if end is not None and deadline_ms <= 0:
        return [], DeadlineError(tasks[0].clip.label + LATE)
    noted: list[tuple[int, str]] = []
    engine, length = tasks[0].compiled.engine, tasks[0].clip.length
    call = engine, tuple(arrays), padded_frames, deadline_ms, noted, length
    if rooms := [task.gains for task in tasks if task.gains is not None]:
        ends = np.cumsum([room.size for room in rooms])
        gains = np.empty(ends[-1], np.float32)
        failure = native.compute(*call, gains)
        for room, part in zip(rooms, np.split(gains, ends[:-1]), strict=True):
            room[...] = part.reshape(room.shape)
    else:
        failure = native.compute(*call)
    warnings = [tasks[index].clip.label + text for index, text in noted] if noted else []
    if not failure:
        return warnings, None
    index, status, message = failure
    return warnings, error_for(status, tasks[index].clip.label + message)


def _report(outcome: Outcome) -> None:
    warnings, error = outcome
    for warning in warnings:
        warn(warning)
    if error:
        raise error


def compute_ready(compiled: Compiled, samples: NDArray[Any]) -> Result:
    """One clip whose samples need no conversion, with as little else as can be."""
    result = compiled.for_clip(samples.nbytes)
    noted: list[tuple[int, str]] = []
    failure = native.compute(compiled.engine, (samples, result), 0, 0, noted)
    if noted or failure:
        _report(([text for _, text in noted], error_for(*failure[1:]) if failure else None))
    return result


def _groups(tasks: list[Task], most: float) -> Iterator[list[Task]]:
    group: list[Task] = []
    size = 0
    for task in tasks:
        if group and (size >= most or task.compiled is not group[0].compiled):
            yield group
            group, size = [], 0
        group.append(task)
        size += max(task.clip.size, task.result.nbytes)
    if group:
        yield group


def end_after(deadline: float | None) -> float | None:
    """When a call that starts now runs out of time."""
    deadline_ms = milliseconds(deadline)
    return time.monotonic() + deadline_ms / 1000 if deadline_ms else None


def compute(tasks: list[Task], threads: int, end: float | None, padded_frames: int = 0) -> None:
    """Warnings and the first error come in the clips' order, on the calling thread."""
    if len(tasks) == 1:
        return _report(_run(tasks, padded_frames, end))
    most: float = MOST_AT_ONCE
    if threads > 1:
        total = sum(max(task.clip.size, task.result.nbytes) for task in tasks)
        most = min(most, max(total / (threads * TURNS_PER_THREAD), LEAST_FOR_A_THREAD))
    groups = list(_groups(tasks, most))
    if threads == 1 or len(groups) <= 1:
        for group in groups:
            _report(_run(group, padded_frames, end))
        return
    # The threads end with the call, so there is nothing for a fork to lose.
    pool = ThreadPoolExecutor(threads, "bfly")
    try:
        for outcome in pool.map(lambda group: _run(group, padded_frames, end), groups):
            _report(outcome)
    finally:
        pool.shutdown(cancel_futures=True)
