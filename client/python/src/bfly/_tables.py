"""A caller's own window, filter bank and statistics, as files' bytes for the engine to parse."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import InvalidError, TooLargeError
from ._inputs import as_array

NAMES = ("window", "bank", "statistics")
MAX_FILE = 32 << 20

Source = tuple[bytes | None, str | None]  # a file's bytes, and its name if it has one
Tables = tuple[Source, ...]  # one for each of NAMES


def is_table(name: str, value: Any) -> bool:
    """Those settings also take words, such as "hann", and none has a dot or a slash."""
    if name not in NAMES or value is None or isinstance(value, int | float):
        return False
    return not isinstance(value, str) or "." in value or "/" in value


def _source(name: str, value: Any) -> Source:
    if isinstance(value, bytes):
        return value, None
    if isinstance(value, str | os.PathLike):
        try:
            with Path(value).open("rb") as file:
                content = file.read(MAX_FILE + 1)
        except OSError as error:
            raise InvalidError(f"cannot read the {name} {value}: {error.strerror}") from None
        return content, os.fsencode(value).decode(errors="replace")
    try:
        values = as_array(value, gives_result=False)
    except InvalidError:
        raise InvalidError(f"the {name} must be a path, or an array of numbers") from None
    if values.dtype.kind not in "biuf":
        raise InvalidError(f"the {name} must be a path or real numbers, not {values.dtype}")
    if values.size * 8 > MAX_FILE:
        raise TooLargeError(f"the {name} has {values.size} values, which no settings can use")
    saved = io.BytesIO()
    np.save(saved, values.astype(np.float64))
    return saved.getvalue(), None


def split_tables(settings: Mapping[str, Any]) -> tuple[Tables | None, dict[str, Any]]:
    """The tables among the settings, if any, and the settings with "supplied" in their places."""
    given = [name for name in NAMES if name in settings and is_table(name, settings[name])]
    if not given:
        return None, dict(settings)
    tables = tuple(
        _source(name, settings[name]) if name in given else (None, None) for name in NAMES
    )
    return tables, {**settings, **dict.fromkeys(given, "supplied")}
