"""A client on the stock protobuf runtime, which shares no code with libbfly.

Requests are keyword arguments of bfly.v1.Request, with dicts for inner messages:

    client.call(show_model={"model": "handset"}).ok().model_report

An Answer stands in for its Reply, so `answer.status` and `answer.result.origin` work.
"""

import fcntl
import importlib.util
import itertools
import mmap
import os
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .keys import Key
from .programs import ROOT, TIMEOUT
from .secure import Channel

Array = NDArray[Any]


def _compile_protocol() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = ["protoc", f"-I{ROOT / 'proto'}", f"--python_out={folder}", "bfly.proto"]
        subprocess.run(command, check=True)
        spec = importlib.util.spec_from_file_location("bfly_pb2", f"{folder}/bfly_pb2.py")
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


pb = _compile_protocol()

PREFIX = struct.Struct("<4sHHQ")
DTYPES = {pb.FORMAT_S16: "<i2", pb.FORMAT_S32: "<i4", pb.FORMAT_F32: "<f4", pb.FORMAT_C64: "<c8"}
FORMATS = {np.dtype(dtype): code for code, dtype in DTYPES.items()}


def noise_clip(count: int = 16000, seed: int = 0) -> Array:
    """Seeded float32 samples."""
    return np.random.default_rng(seed).uniform(-0.5, 0.5, count).astype(np.float32)


def sealed_memory(size: int, seals: int = fcntl.F_SEAL_SHRINK) -> BinaryIO:
    file = os.fdopen(os.memfd_create("test", os.MFD_ALLOW_SEALING), "rb")
    os.ftruncate(file.fileno(), size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def span(region: int, first: int, count: int) -> dict[str, int]:
    """A Span of `count` floats."""
    return {"region": region, "offset": 4 * first, "size": 4 * count}


def prefix(header_size: int, payload_size: int = 0) -> bytes:
    return PREFIX.pack(b"BFLY", 1, header_size, payload_size)


def frame(header: bytes, payload: bytes = b"") -> bytes:
    return prefix(len(header), len(payload)) + header + payload


def encode(payload: bytes = b"", **fields: Any) -> bytes:
    return frame(pb.Request(**fields).SerializeToString(), payload)


def features(
    preset: str = "", outputs: Iterable[int] = (pb.OUTPUT_MEL,), **fields: str
) -> dict[str, Any]:
    """A Features message; `fields` are settings, model and device."""
    return {"preset": preset, "outputs": list(outputs), **fields}


def compute_body(
    samples: Array, wanted: dict[str, Any], rate: int = 16000, **fields: Any
) -> dict[str, Any]:
    """A Compute message. The format is that of `samples`, unless `fields` give `audio`."""
    audio = fields.pop("audio", None) or {"format": FORMATS[samples.dtype], "rate": rate}
    return {"features": wanted, "audio": audio, **fields}


@dataclass
class Answer:
    reply: Any
    payload: bytes

    def __getattr__(self, name: str) -> Any:
        return getattr(self.reply, name)

    def ok(self) -> "Answer":
        return self.expect(pb.STATUS_OK)

    def expect(self, status: int, cause: str = "") -> "Answer":
        """Requires this status, and a message that holds `cause`."""
        got = f"{pb.Status.Name(self.reply.status)}: {self.reply.message}"
        assert self.reply.status == status, got
        assert cause in self.reply.message, got
        assert status == pb.STATUS_OK or self.reply.message, got
        return self

    def arrays(self) -> list[Array]:
        """Those of a Result."""
        return [
            np.frombuffer(
                self.payload[each.offset : each.offset + each.size], DTYPES[each.format]
            ).reshape(tuple(each.shape))
            for each in self.ok().result.arrays
        ]

    def array(self) -> Array:
        (only,) = self.arrays()
        return only


@dataclass
class Chunk:
    """One ChunkResult, with its part of the payload."""

    result: Any
    frames: Array  # [frame_count, width]
    closing: Array  # flat float32
    message: str
    origin: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result, name)

    def ok(self) -> "Chunk":
        assert self.result.status == pb.STATUS_OK, self.message
        return self


class Client(AbstractContextManager["Client"]):
    """One connection, to "unix:PATH" or "tcp:HOST:PORT". With a key it speaks Noise."""

    device = ""  # for clips and streams that name none

    def __init__(self, address: str, key: Key | None = None):
        kind, place = address.split(":", 1)
        if kind == "unix":
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(place)
        else:
            host, port = place.rsplit(":", 1)
            self.socket = socket.create_connection((host.strip("[]"), int(port)), TIMEOUT)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(TIMEOUT)
        self.channel: Channel | None = None
        self.streams: dict[int, Any] = {}  # the Description of each that open_stream() opened
        self._ids = itertools.count(1)
        self._set_aside: list[Answer] = []
        self._text = bytearray()
        if key:
            try:
                self.socket.sendall(self.handshake(key).seal(b""))
            except BaseException:
                self.close()
                raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    # Bytes. A connection that the daemon has closed raises EOFError on reading.

    def handshake(self, key: Key) -> Channel:
        """The two handshake records alone. The next record must be a small one."""
        self.channel = Channel(key.secret)
        self.socket.sendall(self.channel.opening())
        self.channel.finish(self.read_record())
        return self.channel

    def read_raw(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                piece = self.socket.recv(min(size - len(data), 1 << 20))
            except ConnectionResetError:
                piece = b""
            if not piece:
                raise EOFError(bytes(data))
            data += piece
        return bytes(data)

    def read_record(self) -> bytes:
        return self.read_raw(int.from_bytes(self.read_raw(2), "big"))

    def read(self, size: int) -> bytes:
        if not self.channel:
            return self.read_raw(size)
        while len(self._text) < size:
            self._text += self.channel.open(self.read_record())
        data = bytes(self._text[:size])
        del self._text[:size]
        return data

    def write(self, data: bytes) -> None:
        self.socket.sendall(self.channel.seal(data) if self.channel else data)

    # Messages

    def send(self, payload: bytes = b"", **fields: Any) -> int:
        """Sends a request without waiting, and returns its id."""
        fields.setdefault("id", next(self._ids))
        for body in {"compute", "open_stream"} & fields.keys() if self.device else ():
            wanted = {"device": self.device} | fields[body]["features"]
            fields[body] = fields[body] | {"features": wanted}
        self.write(encode(payload, **fields))
        return int(fields["id"])

    def receive(self, request_id: int | None = None) -> Answer:
        """The next reply, or the next with this id (0 for a notice). Others are kept for later."""
        for index in itertools.count():
            if index == len(self._set_aside):
                try:
                    self._set_aside.append(self._read_answer())
                except EOFError:
                    last_words = [each.message for each in self._set_aside if each.id == 0]
                    raise EOFError(f"the daemon closed the connection: {last_words}") from None
            if request_id in (None, self._set_aside[index].id):
                break
        return self._set_aside.pop(index)

    def has_notice(self) -> bool:
        """Whether one has been read, and not yet taken."""
        return any(each.HasField("going_away") for each in self._set_aside)

    def _read_answer(self) -> Answer:
        magic, version, header_size, payload_size = PREFIX.unpack(self.read(PREFIX.size))
        assert (magic, version) == (b"BFLY", 1)
        return Answer(pb.Reply.FromString(self.read(header_size)), self.read(payload_size))

    def call(self, payload: bytes = b"", **fields: Any) -> Answer:
        return self.receive(self.send(payload, **fields))

    def until_closed(self) -> list[Answer]:
        """Waits for the daemon to close the connection, and returns the replies not yet taken."""
        answers = []
        try:
            while True:
                answers.append(self.receive())
        except EOFError:
            return answers

    def report(self) -> Any:
        return self.call(status={}).ok().report

    # Clips

    def compute(self, samples: Array, wanted: dict[str, Any], **fields: Any) -> Answer:
        """`fields` are rate, audio, frame_length and clip_count."""
        return self.call(samples.tobytes(), compute=compute_body(samples, wanted, **fields))

    def mel(self, samples: Array, preset: str = "kaldi", rate: int = 16000, **fields: str) -> Array:
        """`fields` are settings, model and device."""
        return self.compute(samples, features(preset, [pb.OUTPUT_MEL], **fields), rate=rate).array()

    # Streams

    def open_stream(self, stream: int, wanted: dict[str, Any], **fields: Any) -> Answer:
        """`fields` are those of OpenStream. The audio is float32 at 16 kHz unless they say."""
        fields.setdefault("audio", {"format": pb.FORMAT_F32, "rate": 16000})
        answer = self.call(open_stream={"stream": stream, "features": wanted, **fields})
        if answer.status == pb.STATUS_OK:
            self.streams[stream] = answer.description
        return answer

    def send_push(self, chunks: Iterable[tuple[int, Array, dict[str, Any]]], **fields: Any) -> int:
        """Each chunk is (stream, samples, other fields of Chunk); `fields` are the Request's."""
        listed = list(chunks)
        headers = [{"stream": name, "size": data.nbytes, **more} for name, data, more in listed]
        payload = b"".join(data.tobytes() for _, data, _ in listed)
        return self.send(payload, push={"chunks": headers}, **fields)

    def receive_push(self, request_id: int) -> list[Chunk]:
        answer = self.receive(request_id).ok()
        pushed, payload, chunks = answer.pushed, memoryview(answer.payload), []
        for result in pushed.results:
            described = self.streams.get(result.stream) or pb.Description(format=pb.FORMAT_F32)
            sent = 0 if result.shared else result.frames_size
            end = sent + result.closing_size
            frames = np.frombuffer(payload[:sent], DTYPES[described.format])
            closing = np.frombuffer(payload[sent:end], "<f4")
            payload = payload[end:]
            message = pushed.messages[result.message - 1] if result.message else ""
            origin = pushed.origins[result.origin] if result.origin < len(pushed.origins) else None
            frames = frames.reshape(result.frame_count if sent else 0, described.width)
            chunks.append(Chunk(result, frames, closing, message, origin))
        assert not payload
        return chunks

    def push(self, stream: int, samples: Array, **fields: Any) -> Chunk:
        """`fields` are those of Chunk, such as close=True."""
        (chunk,) = self.receive_push(self.send_push([(stream, samples, fields)]))
        return chunk

    # Shared memory

    def send_share(self, region: int, descriptors: list[int]) -> Answer:
        request_id = next(self._ids)
        socket.send_fds(self.socket, [encode(id=request_id, share={"region": region})], descriptors)
        return self.receive(request_id)

    def share(self, region: int, size: int) -> Array:
        """A new region, as float32."""
        with sealed_memory(size) as file:
            self.send_share(region, [file.fileno()]).ok()
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.float32)

    # Models

    def import_model(self, name: str, checkpoint: bytes, **fields: bool) -> Answer:
        return self.call(checkpoint, import_model={"name": name, **fields})

    def list_models(self, name: str = "") -> list[Any]:
        """Every page."""
        versions: list[Any] = []
        query: dict[str, Any] = {"name": name}
        while True:
            page = self.call(list_models=query).ok().model_list
            versions += page.versions
            if not page.more:
                return versions
            query |= {"after_name": versions[-1].name, "after_version": versions[-1].version}
