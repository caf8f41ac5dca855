"""The hub's address and TLS certificate, and the keys with which the other parties prove who they are."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from confide.errors import ConfideError

DEFAULT_PORT = 8443
# The roster names this very certificate, so it ends when the roster does, not on a date.
_VALID_FOR = timedelta(days=30 * 365)
_PEM = serialization.Encoding.PEM


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit("//" + text.strip().removeprefix("https://").rstrip("/"))
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            plain = all(letter.isalnum() or letter in ".-_:" for letter in host)
            if (
                not (0 < len(host) <= 253 and plain)
                or port == 0
                or parts.path
                or parts.query
                or parts.username
            ):
                raise ValueError
        except ValueError:
            raise ConfideError(
                f"{text!r}: not an address. Write HOST:PORT, as in hub.example.org:8443."
            ) from None
        return cls(host, port or DEFAULT_PORT)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def node_key() -> tuple[bytes, bytes]:
    """A site's or the lead's private and public key for Flower's node authentication."""
    key = ec.generate_private_key(ec.SECP256R1())
    return _private(key), key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def hub_certificate(hosts: Sequence[str]) -> tuple[bytes, bytes]:
    """The hub's private key followed by its self-signed certificate, and that certificate alone."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Confide hub")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.SubjectAlternativeName(map(_named, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    return _private(key) + certificate, certificate


def _named(host: str) -> x509.GeneralName:
    try:
        address = ip_address(host)
    except ValueError:
        return x509.DNSName(host)
    if address.is_unspecified:
        raise ConfideError(f"{host}: nobody can dial this. Give the name by which the sites reach the hub.")
    return x509.IPAddress(address)


def _private(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
