"""Reads the operator's extra certificate authorities."""

import json
import re
import ssl
from pathlib import Path

import httpx

from toolbay.problems import StartupError

_MAX_BYTES = 1024 * 1024
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII)


def read_certificates(path: Path) -> str:
    """As PEM, from PEM or DER. It goes into sandboxes, so all else in the file, a key above all, is left."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise StartupError(f"Can't read egress_ca_bundle, {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise StartupError(f"egress_ca_bundle, {path}, is over the limit of {_MAX_BYTES} bytes.")
    blocks = _CERTIFICATE.findall(data.decode(json.detect_encoding(data), errors="replace"))
    try:
        pem = "".join(map(ssl.DER_cert_to_PEM_cert, [*map(ssl.PEM_cert_to_DER_cert, blocks)] or [data]))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise StartupError(f"egress_ca_bundle, {path}, must hold certificates, as PEM or DER.") from None
    return pem


def tls_context(certificates: str) -> ssl.SSLContext:
    """Trusts the usual authorities, the system's and these."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    if certificates:
        context.load_verify_locations(cadata=certificates)
    context.set_alpn_protocols(["http/1.1"])
    return context
