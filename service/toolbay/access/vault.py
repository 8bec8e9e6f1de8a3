"""Encrypts what the store must give back but nobody should read there."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

API_KEY_FILE = "api_key"
ENCRYPTION_KEY_FILE = "encryption_key"

_FORMAT = b"\x01"
_NONCE_BYTES = 12


def read_key(path: Path) -> str | None:
    return path.read_text().strip() or None if path.exists() else None


def write_key(path: Path, key: str) -> None:
    """Write a key file atomically, readable by the service's user alone."""
    temporary = path.with_suffix(".new")
    with open(temporary, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{key}\n")
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


class WrongKey(Exception):
    pass


class Vault:
    """AES-256-GCM. A sealed value is a format byte, a nonce and the ciphertext."""

    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(hashlib.sha256(key.encode()).digest())

    def seal(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, data, _FORMAT)

    def open(self, sealed: bytes) -> bytes:
        start = len(_FORMAT) + _NONCE_BYTES
        try:
            return self._cipher.decrypt(sealed[len(_FORMAT) : start], sealed[start:], sealed[: len(_FORMAT)])
        except InvalidTag:
            raise WrongKey from None

    def seal_map(self, values: dict[str, Any]) -> bytes | None:
        return self.seal(json.dumps(values).encode()) if values else None

    def open_map(self, sealed: bytes | None) -> dict[str, Any]:
        return dict(json.loads(self.open(sealed))) if sealed else {}
