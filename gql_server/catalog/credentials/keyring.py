"""Encrypts stored secrets with the keys in GQL_SECRET_KEY."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gql_server.base.config import SECRET_KEY_VARIABLE
from gql_server.base.errors import BadInput, StartupError

_SHORTEST_KEY = 32
_NONCE_BYTES = 12
_HOW_TO_MAKE = "Make one with: openssl rand -hex 32"


class Keyring:
    """The first key encrypts, and each of them decrypts."""

    def __init__(self, keys: str) -> None:
        """`keys` are separated by commas."""
        self._ciphers: dict[str, AESGCM] = {}
        for key in filter(None, map(str.strip, keys.split(","))):
            if len(key) < _SHORTEST_KEY:
                raise StartupError(
                    f"Each key in {SECRET_KEY_VARIABLE} needs {_SHORTEST_KEY} characters. {_HOW_TO_MAKE}"
                )
            self._ciphers[_derive(key, b"id").hex()[:16]] = AESGCM(_derive(key, b"encryption"))

    @property
    def current_key_id(self) -> str:
        if not self._ciphers:
            raise BadInput(f"This server stores no secrets until {SECRET_KEY_VARIABLE} is set. {_HOW_TO_MAKE}")
        return next(iter(self._ciphers))

    def encrypt(self, secret: str, context: bytes) -> tuple[str, bytes]:
        """The key's id and the ciphertext, which decrypts only with the same context."""
        key_id, nonce = self.current_key_id, os.urandom(_NONCE_BYTES)
        return key_id, nonce + self._ciphers[key_id].encrypt(nonce, secret.encode(), context)

    def decrypt(self, key_id: str, ciphertext: bytes, context: bytes) -> str | None:
        """Decrypts a secret. None if the key is not on the ring, or the context is another."""
        if cipher := self._ciphers.get(key_id):
            with suppress(InvalidTag):
                return cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], context).decode()
        return None


def _derive(key: str, purpose: bytes) -> bytes:
    return hmac.digest(os.fsencode(key), purpose, "sha256")


def embedded_key(data_dir: Path) -> str:
    """The key of an embedded database, which is made at the first use."""
    path = data_dir / "secret.key"
    if not path.exists():
        # Linked into place, so that of two commands that begin at once both read the same whole key.
        with NamedTemporaryFile("w", dir=data_dir) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(_SHORTEST_KEY))
            draft.flush()
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
    return path.read_text().strip()
