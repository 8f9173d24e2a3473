"""The client's end of the secure channel, on PyPI's noiseprotocol and none of bfly's code."""

import struct

import pytest

MAX_RECORD_TEXT = 65535 - 16


def record(message: bytes) -> bytes:
    return struct.pack(">H", len(message)) + message


class Channel:
    """Makes and opens records. It does no I/O."""

    def __init__(self, secret: bytes, prologue: bytes = b"bfly/1", ephemeral: bytes = b""):
        library = pytest.importorskip("noise.connection", reason="needs PyPI's noiseprotocol")
        self.noise = library.NoiseConnection.from_name(b"Noise_NNpsk0_25519_ChaChaPoly_SHA256")
        self.noise.set_as_initiator()
        self.noise.set_psks(secret)
        self.noise.set_prologue(prologue)
        if ephemeral:
            self.noise.set_keypair_from_private_bytes(library.Keypair.EPHEMERAL, ephemeral)
        self.noise.start_handshake()

    def opening(self) -> bytes:
        return record(bytes(self.noise.write_message()))

    def finish(self, answer: bytes) -> None:
        self.noise.read_message(answer)

    def seal(self, text: bytes, record_size: int = MAX_RECORD_TEXT) -> bytes:
        """As many records as `text` needs; an empty one if it is empty."""
        starts = range(0, max(len(text), 1), record_size)
        return b"".join(record(self.noise.encrypt(text[at : at + record_size])) for at in starts)

    def open(self, message: bytes) -> bytes:
        return bytes(self.noise.decrypt(message))
