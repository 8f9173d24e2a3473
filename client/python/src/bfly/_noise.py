"""The initiator's side of Noise_NNpsk0_25519_ChaChaPoly_SHA256, and key files. It does no I/O."""

import hashlib
import hmac
import re
import struct
from pathlib import Path

from ._errors import InvalidError, ProtocolError, UnsupportedError

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.asymmetric import x25519
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
except ImportError as missing:
    raise UnsupportedError(
        "a key needs the package `cryptography`: pip install cryptography"
    ) from missing

PATTERN = b"Noise_NNpsk0_25519_ChaChaPoly_SHA256"
PROLOGUE = b"bfly/1"
KEY_SIZE = 32
MAX_PLAIN_TEXT = 65519
MAX_KEY_FILE = 65536
KEY_LINE = re.compile(r"(?:serve|admin):([0-9a-fA-F]{64})(?:[ \t]+name=[-.\w]{1,40})?", re.ASCII)
LENGTH = struct.Struct(">H")


def read_key(path: Path) -> bytes:
    """The first key in the file."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_KEY_FILE).decode("utf-8-sig", "replace")
    except OSError as error:
        raise InvalidError(f"cannot read the key file {path}: {error.strerror}") from None
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    found = KEY_LINE.fullmatch(next(filter(None, lines), ""))
    if not found:
        raise InvalidError(f"{path} does not begin with a key; `bfly keygen` makes one")
    return bytes.fromhex(found[1])


class _Cipher:
    def __init__(self, key: bytes):
        self._aead = ChaCha20Poly1305(key)
        self._count = 0

    def _next_nonce(self) -> bytes:
        self._count += 1
        return struct.pack("<4xQ", self._count - 1)

    def encrypt(self, text: bytes, associated: bytes = b"") -> bytes:
        return self._aead.encrypt(self._next_nonce(), text, associated)

    def decrypt(self, message: bytes, associated: bytes = b"") -> bytes:
        try:
            return self._aead.decrypt(self._next_nonce(), message, associated)
        except InvalidTag:
            raise ProtocolError("an encrypted record from the daemon failed its check") from None


def _record(message: bytes) -> bytes:
    return LENGTH.pack(len(message)) + message


class Channel:
    """Send `opening`, and pass all that arrives to `unseal`. Once `established`, use `seal`."""

    def __init__(self, key: bytes):
        self.established = False
        self._arrived = bytearray()
        self._hash = self._chain = hashlib.sha256(PATTERN).digest()
        self._mix_hash(PROLOGUE)
        self._chain, hashed, _ = self._derive(key)
        self._mix_hash(hashed)

        self._secret = x25519.X25519PrivateKey.generate()
        public = self._secret.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        self._mix_hash(public)
        tag = self._mix_key(public).encrypt(b"", self._hash)
        self._mix_hash(tag)
        self.opening = _record(public + tag)

    def _derive(self, material: bytes) -> list[bytes]:
        """The specification's HKDF, with three outputs."""
        key, outputs = hmac.digest(self._chain, material, "sha256"), [b""]
        for number in (b"\1", b"\2", b"\3"):
            outputs.append(hmac.digest(key, outputs[-1] + number, "sha256"))
        return outputs[1:]

    def _mix_hash(self, data: bytes) -> None:
        self._hash = hashlib.sha256(self._hash + data).digest()

    def _mix_key(self, material: bytes) -> _Cipher:
        self._chain, key, _ = self._derive(material)
        return _Cipher(key)

    def _finish_handshake(self, message: bytes) -> None:
        public, tag = message[:KEY_SIZE], message[KEY_SIZE:]
        self._mix_hash(public)
        self._mix_key(public)
        try:
            shared = self._secret.exchange(x25519.X25519PublicKey.from_public_bytes(public))
        except ValueError:
            raise ProtocolError("the daemon's handshake is malformed") from None
        self._mix_key(shared).decrypt(tag, self._hash)
        self._sender, self._receiver, _ = map(_Cipher, self._derive(b""))
        del self._secret, self._chain
        self.established = True

    def seal(self, text: bytes) -> bytes:
        """One record, for up to MAX_PLAIN_TEXT bytes."""
        return _record(self._sender.encrypt(text))

    def unseal(self, data: memoryview) -> bytes:
        """The plain text of the records that `data` completes."""
        self._arrived += data
        texts = []
        while len(self._arrived) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._arrived)[0]
            if len(self._arrived) < end:
                break
            message = bytes(self._arrived[LENGTH.size : end])
            del self._arrived[:end]
            if self.established:
                texts.append(self._receiver.decrypt(message))
            else:
                self._finish_handshake(message)
        return b"".join(texts)
