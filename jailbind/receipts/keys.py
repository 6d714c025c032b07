"""Ed25519 keys in PEM files. The only module that needs the cryptography package."""

import os
import re
from hashlib import sha256

from jailbind.errors import JailbindError
from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir

DEFAULT_NAME = "seal"
_MAX_FILE = 1 << 16


def _require_cryptography() -> None:
    try:
        import cryptography.hazmat.primitives.serialization  # noqa: F401
    except ImportError:
        raise JailbindError("seals need the `seal` extra: pip install cryptography") from None


def read_small(path: str | os.PathLike[str]) -> bytes:
    """The start of a key or seal file. A pipe will do, and one without a writer reads as empty."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        return file.read(_MAX_FILE)


def _read_key(path: str | os.PathLike[str], remedy: str) -> bytes:
    _require_cryptography()
    try:
        return read_small(path)
    except OSError as error:
        raise JailbindError(f"cannot read the key {os.fspath(path)!r}: {error.strerror}; {remedy}") from None


def _fingerprint(raw: bytes) -> str:
    return sha256(raw).hexdigest()[:16]


class PublicKey:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        remedy = "name the .pub file that `jailbind receipts keygen` wrote"
        pem = _read_key(path, remedy)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        try:
            key = load_pem_public_key(pem)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise JailbindError(f"{os.fspath(path)} is not an Ed25519 public key in PEM; {remedy}")
        self._key = key
        self.fingerprint = _fingerprint(key.public_bytes_raw())

    def signed(self, message: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature

        try:
            self._key.verify(signature, message)
        except InvalidSignature:
            return False
        return True


class PrivateKey:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        remedy = "`jailbind receipts keygen` makes one"
        pem = _read_key(path, remedy)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            key = load_pem_private_key(pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise JailbindError(f"{os.fspath(path)} is not an unencrypted Ed25519 private key in PEM; {remedy}")
        self._key = key
        self.fingerprint = _fingerprint(key.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def key_paths(name: str = DEFAULT_NAME) -> tuple[str, str]:
    """The private and the public file of a pair, in the one folder that no tool can read."""
    if not re.fullmatch("[A-Za-z0-9_-]{1,64}", name):
        raise JailbindError(f"a key's name is 1 to 64 letters, digits, - and _, not {name!r}")
    stem = os.path.join(state_dir(), "keys", name)
    return f"{stem}.key", f"{stem}.pub"


def generate(name: str = DEFAULT_NAME) -> tuple[str, str]:
    """Make a key pair and return its paths. An existing key is never replaced."""
    _require_cryptography()
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private, public = key_paths(name)
    private_dir(state_dir(), "keys")
    key = Ed25519PrivateKey.generate()
    try:
        fd = os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise JailbindError(f"{private} exists, and its public key is {public}; --name makes another") from None
    try:
        with open(fd, "wb") as file:
            file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        replace_file(public, key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
        os.chmod(public, 0o644)
    except BaseException:
        # Half a pair would block the next attempt.
        os.unlink(private)
        raise
    return private, public
