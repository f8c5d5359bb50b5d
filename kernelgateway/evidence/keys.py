"""The signing key, and the public keys that a data folder has signed with."""

import base64
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from kernelgateway.errors import Invalid
from kernelgateway.evidence.chain import Head, Seal, digest
from kernelgateway.files.disk import write_whole

log = logging.getLogger(__name__)

_NONCE_BYTES = 12
_PUBLIC_KEYS = "public-keys"


class PublicKeys:
    """Tells seals that trusted keys made from forged ones in the database."""

    _folder: Path | None = None

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / _PUBLIC_KEYS
        self.fingerprints = {path.stem for path in self._folder.glob("*.pem")}

    def made(self, seal: Seal) -> bool:
        if not seal.holds():
            return False
        key = digest(seal.key)
        # Another gateway of the data folder may have added its key, to record a download.
        if key not in self.fingerprints and self._folder and (self._folder / f"{key}.pem").exists():
            self.fingerprints.add(key)
        return key in self.fingerprints


class Keys(PublicKeys):
    """Also signs. Without `signing_key` it uses the folder's own, and makes one if need be."""

    def __init__(self, data_dir: Path, signing_key: Path | None) -> None:
        super().__init__(data_dir)
        path = signing_key or data_dir / "signing-key.pem"
        missing = signing_key is None and not path.exists()
        if missing:
            write_whole(path, _new_private_pem())
        self._load(path)
        if self.fingerprint in self.fingerprints:
            return
        copy = data_dir / _PUBLIC_KEYS / f"{self.fingerprint}.pem"
        if self.fingerprints:
            log.warning(
                "The signing key %s %s. Notebooks that it signs do not verify with an earlier "
                "public key: give reviewers the new one, %s, or put the old signing key back.",
                path,
                "was missing, so a new one was made" if missing else "is new to this data folder",
                copy,
            )
        copy.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(copy, self.public_pem)
        self.fingerprints.add(self.fingerprint)

    @classmethod
    def shared(cls, signing_key: Path, public_keys: Iterable[Path]) -> Self:
        """For several gateways. Their settings name the trusted keys, and no folder does."""
        keys = cls.__new__(cls)
        keys._load(signing_key)
        keys.fingerprints = {keys.fingerprint, *map(_fingerprint_of_file, public_keys)}
        return keys

    def _load(self, path: Path) -> None:
        self._private = _read_private(path)
        public = self._private.public_key()
        self._public = public.public_bytes_raw()
        self.public_pem = public.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self.fingerprint = digest(self._public)

    def seal(self, head: Head) -> Seal:
        return Seal(head, self._public, self._private.sign(head.statement()))

    def encrypt(self, data: bytes, tenant: str) -> str:
        """For what a conversation needs after a restart, and no reader of its record may see."""
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + self._cipher(tenant).encrypt(nonce, data, None)).decode()

    def decrypt(self, encrypted: str, tenant: str) -> bytes | None:
        """None unless this signing key encrypted it, for this tenant."""
        try:
            raw = base64.b64decode(encrypted)
            return self._cipher(tenant).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], None)
        except (ValueError, InvalidTag):
            return None

    def _cipher(self, tenant: str) -> AESGCM:
        derivation = HKDF(hashes.SHA256(), 32, None, f"kernelgateway secrets {tenant}".encode())
        return AESGCM(derivation.derive(self._private.private_bytes_raw()))


def raw_public_key(pem: bytes) -> bytes:
    """Raises ValueError unless `pem` is an Ed25519 public key."""
    try:
        key = serialization.load_pem_public_key(pem)
    except UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("not an Ed25519 key")
    return key.public_bytes_raw()


def _fingerprint_of_file(path: Path) -> str:
    try:
        return digest(raw_public_key(path.read_bytes()))
    except (OSError, ValueError):
        raise Invalid("bad_settings", f"{path} is not an Ed25519 public key in PEM form.") from None


def _new_private_pem() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _read_private(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise Invalid("bad_signing_key", f"Cannot read the signing key: {error}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise Invalid(
            "bad_signing_key", f"{path} is not an unencrypted Ed25519 private key in PEM form."
        )
    return key
