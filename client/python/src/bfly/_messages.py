"""The messages of bfly.proto, from the descriptor set that setup.py compiles."""

from importlib import resources
from types import SimpleNamespace
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any


def _load() -> SimpleNamespace:
    compiled = resources.files(__package__).joinpath("messages.binpb").read_bytes()
    (source,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    # A pool of our own cannot clash with a bfly_pb2 that the program also imports.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(source)
    file = pool.FindFileByName(source.name)
    class_of = getattr(message_factory, "GetMessageClass", None)  # new in protobuf 4.22
    class_of = class_of or message_factory.MessageFactory(pool).GetPrototype
    classes = {name: class_of(each) for name, each in file.message_types_by_name.items()}
    values = {value.name: value.number for enum in source.enum_type for value in enum.value}
    return SimpleNamespace(DESCRIPTOR=file, **classes, **values)


pb = _load()

DTYPES: dict[int, np.dtype[Any]] = {
    pb.FORMAT_S16: np.dtype("<i2"),
    pb.FORMAT_S32: np.dtype("<i4"),
    pb.FORMAT_F32: np.dtype("<f4"),
    pb.FORMAT_C64: np.dtype("<c8"),
    pb.FORMAT_F16: np.dtype("<f2"),
    pb.FORMAT_C32: np.dtype(("<f2", (2,))),  # An array of these gains a last axis of (re, im).
    pb.FORMAT_MULAW: np.dtype("u1"),
    pb.FORMAT_ALAW: np.dtype("u1"),
}


def word_for(enum: str, number: int) -> str:
    """Such as "too_large" for ("Status", 2). A value from a newer daemon gives its number."""
    values = pb.DESCRIPTOR.enum_types_by_name[enum].values_by_number
    if number not in values:
        return str(number)
    words_in_prefix = sum(letter.isupper() for letter in enum)
    return str(values[number].name.split("_", words_in_prefix)[-1].lower())


def as_dict(message: Message) -> dict[str, Any]:
    """Every field, defaults included. Unlike json_format, it keeps 64-bit numbers as numbers."""

    def plain(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return as_dict(value) if hasattr(value, "DESCRIPTOR") else [plain(each) for each in value]

    return {field.name: plain(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}
