"""Keys derived with HKDF, and the AES-CTR streams that they open."""

import hashlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_SHA256 = SHA256()
_FROM_ZERO = modes.CTR(bytes(16))


def digest(*parts: bytes | str) -> bytes:
    """SHA-256 of the parts, each with its length, so that no two lists collide."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part
        hashed.update(len(content).to_bytes(8))
        hashed.update(content)
    return hashed.digest()


def derive(secret: bytes, label: bytes) -> bytes:
    return HKDF(_SHA256, 32, salt=None, info=label).derive(secret)


class Keystream:
    """The stream of one key. A key must open one stream only, so derive one for each purpose."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), _FROM_ZERO).encryptor()

    def read(self, size: int) -> bytes:
        return self._cipher.update(bytes(size))
