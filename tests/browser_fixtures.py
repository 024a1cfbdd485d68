"""Fixtures for the tests that render."""

import ssl
import subprocess
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.async_api import Browser, Error

from scrapy_rfc9309._testing import site as site_module

from .browsing import launch_options
from .support import free_port


@pytest.fixture
def remote_chromium(tmp_path):
    port, options = free_port(), launch_options()
    args = [
        "--disable-popup-blocking",
        "--headless",
        "--no-sandbox",
        f"--remote-debugging-port={port}",
        f"--user-data-dir={tmp_path}/remote",
    ]
    command = [options["executable_path"], *options["args"], *args]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        assert any("DevTools listening" in line for line in browser.stderr)
        yield f"http://127.0.0.1:{port}"
        browser.terminate()


@pytest.fixture
def no_devtools(monkeypatch, remote_chromium):
    """Settings for a remote Chromium that gives no DevTools session, as some services do."""

    async def withhold(self):
        raise Error("no DevTools here")

    monkeypatch.setattr(Browser, "new_browser_cdp_session", withhold)
    return {"PLAYWRIGHT_CDP_URL": remote_chromium, "PLAYWRIGHT_LAUNCH_OPTIONS": {}}


@pytest.fixture
def trusted_sites(tmp_path, monkeypatch):
    """Give TLS sites a certificate that is in Python's CA store, and good for 127.0.0.1 only."""
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "trusted")])
    valid = today - timedelta(days=1), today + timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "trusted.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setattr(site_module, "throwaway_certificate", lambda name: (context, ""))
