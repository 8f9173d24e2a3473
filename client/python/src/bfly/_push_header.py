"""Encodes a Push. Having protobuf build a message for each chunk is slow.

Encoded fields may simply be joined, so only the one that differs every time is written here.
"""

import functools

from ._messages import pb

_VARINT, _MESSAGE = 0, 2  # wire types


def _tag(message: str, field: str, wire_type: int) -> int:
    number: int = pb.DESCRIPTOR.message_types_by_name[message].fields_by_name[field].number
    return number << 3 | wire_type


_PUSH = _tag("Request", "push", _MESSAGE)
_CHUNKS = _tag("Push", "chunks", _MESSAGE)
_FIRST_SAMPLE = _tag("Chunk", "first_sample", _VARINT)


def _append_varint(encoded: bytearray, value: int) -> None:
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)


@functools.lru_cache(maxsize=4096)
def _chunk_start(stream: int, size: int, gap: int, reset: bool, close: bool) -> bytes:
    """With room for its length, which one byte always holds, and up to first_sample's value."""
    fields = pb.Chunk(stream=stream, size=size, gap=gap, reset=reset, close=close)
    return bytes([_CHUNKS, 0, *fields.SerializeToString(), _FIRST_SAMPLE])


def add_chunk(
    chunks: bytearray, stream: int, size: int, gap: int, reset: bool, close: bool, first_sample: int
) -> None:
    start = len(chunks)
    chunks += _chunk_start(stream, size, gap, reset, close)
    _append_varint(chunks, first_sample)
    chunks[start + 1] = len(chunks) - start - 2


def push_field(chunks: bytearray) -> bytes:
    """The `push` of a Request."""
    start = bytearray([_PUSH])
    _append_varint(start, len(chunks))
    return bytes(start + chunks)
