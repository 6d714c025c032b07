"""One call's certificate authority. Its key exists only in the memory of that call's proxy."""

import datetime
import functools
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from jailbind.kernel.calls import memfd_create
from jailbind.proxy.rules import Address

_PEM = serialization.Encoding.PEM
_SKEW = datetime.timedelta(minutes=5)
# A service keeps its proxy for as long as its binder. Nothing trusts the authority once that has ended.
_LIFE = datetime.timedelta(days=30)
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, False, False, False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


class Authority:
    def __init__(self, verifier: ssl.SSLContext) -> None:
        """`verifier` checks the real servers, in whose place this authority vouches for the proxy."""
        self.verifier = verifier
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"jailbind call {os.urandom(8).hex()}")
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), _SIGNS_CERTIFICATES)
        self.context_for = functools.lru_cache(64)(self._context_for)

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - _SKEW, now + _LIFE
        )
        # Strict clients, such as Python 3.13, insist on both identifiers.
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(public), issuer):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def _context_for(self, host: str | Address) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        # In a tunnel to an address, npm checks for the name localhost.
        given = [x509.DNSName(host)] if isinstance(host, str) else [x509.IPAddress(host), x509.DNSName("localhost")]
        names = x509.SubjectAlternativeName(given)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        chain = self._sign(_name(str(host)[:64]), key, names, purpose)
        chain += key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` reads keys only from a path.
        with open(memfd_create(b"chain"), "wb", buffering=0) as file:
            file.write(chain)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


# The library imports parts of itself on first use, which a confined proxy could not.
Authority(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).context_for("localhost")
