"""A self-signed certificate, for the browser's relay and for test sites."""

from __future__ import annotations

import hashlib
import ssl
import tempfile
from base64 import b64encode
from datetime import datetime, timedelta, timezone
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

#: Seconds for a proxy on loopback to wait before it answers a TLS handshake. The driver of
#: Playwright 1.66 drops some connections if the answer comes within a millisecond.
HANDSHAKE_DELAY = 0.03


def self_signed(name: str) -> tuple[bytes, str]:
    """Return a new key with its certificate as PEM, and the key's hash as Chromium writes it."""
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    valid = today - timedelta(days=1), today + timedelta(days=300)
    serial = x509.random_serial_number()  # Firefox rejects two certificates with the same one
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), serial, *valid)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    certificate = builder.sign(key, hashes.SHA256())
    return secret + certificate.public_bytes(pem), key_hash(certificate)


def key_hash(certificate: x509.Certificate) -> str:
    public = certificate.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return b64encode(hashlib.sha256(public).digest()).decode()


@cache
def throwaway_certificate(name: str) -> tuple[ssl.SSLContext, str]:
    """Return a server context whose key dies with this process, and the key's hash."""
    pem, digest = self_signed(name)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "key.pem")
        path.write_bytes(pem)
        context.load_cert_chain(path)
    return context, digest
