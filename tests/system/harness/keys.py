"""Key files, written without bfly's help."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Key:
    path: Path
    secret: bytes


def write_key(path: Path, role: str = "serve", name: str = "") -> Key:
    key = Key(path, os.urandom(32))
    path.touch(mode=0o600)
    path.write_text(f"{role}:{key.secret.hex()}" + (f" name={name}\n" if name else "\n"))
    return key
