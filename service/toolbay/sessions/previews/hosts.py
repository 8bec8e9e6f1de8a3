"""A preview's host name, whose first label is its signed token: `PORT-TOKEN.DOMAIN`.

The token is there, and not in a path, query or cookie, because a host name is the one part of a URL that
comes along with every absolute path, redirect, iframe and WebSocket, in every client.
"""

import base64
import hashlib
import hmac
import re
from datetime import UTC, datetime

from toolbay.core.hosts import DEFAULT_PORTS
from toolbay.schemas.previews import PreviewRecord
from toolbay.schemas.settings.network import PreviewSettings

_FORMAT = b"\x01"
_EXPIRY_BYTES, _NAME_BYTES, _SIGNATURE_BYTES = 6, 7, 16
_LABEL = re.compile(r"([0-9]{1,5})-([a-z2-7]{48})")
_PORT = re.compile(r":([0-9]{1,5})$")


class Hosts:
    def __init__(self, settings: PreviewSettings, signing_key: bytes) -> None:
        self._settings = settings
        self._signing_key = signing_key
        self._suffix = f".{settings.domain}".encode()

    def label_of(self, record: PreviewRecord) -> str:
        """Build the label. Its token is a format byte, the expiry in ms, the id's hash, and a signature."""
        expiry = int(record.expires_at.timestamp() * 1000).to_bytes(_EXPIRY_BYTES)
        payload = _FORMAT + expiry + hashlib.sha256(record.id.encode()).digest()[:_NAME_BYTES]
        token = payload + self._signature(str(record.port), payload)
        return f"{record.port}-{base64.b32encode(token).decode().lower()}"

    def expiry_of(self, label: str) -> datetime | None:
        """Read a label's expiry, or return None if this server did not sign it."""
        if not (parts := _LABEL.fullmatch(label)):
            return None
        token = base64.b32decode(parts[2].upper())
        payload, signature = token[:-_SIGNATURE_BYTES], token[-_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(parts[1], payload)):
            return None
        return datetime.fromtimestamp(int.from_bytes(payload[len(_FORMAT) :][:_EXPIRY_BYTES]) / 1000, UTC)

    def label_in(self, host: bytes) -> str | None:
        """Extract what precedes the preview domain in a Host header. None if the host is not under it."""
        name = host.partition(b":")[0].rstrip(b".").lower()
        return name.removesuffix(self._suffix).decode("latin-1") if name.endswith(self._suffix) else None

    def origin(self, label: str, scheme: str, host: str) -> str:
        """Build a preview's URL, for someone who reached this server with that scheme and Host header."""
        scheme = self._settings.scheme or ("https" if scheme in ("https", "wss") else "http")
        given = _PORT.search(host)
        port = self._settings.port or (given and int(given[1]))
        ending = f":{port}" if port and port != DEFAULT_PORTS[scheme] else ""
        return f"{scheme}://{label}.{self._settings.domain}{ending}"

    def _signature(self, port: str, payload: bytes) -> bytes:
        return hmac.digest(self._signing_key, payload + port.encode(), "sha256")[:_SIGNATURE_BYTES]
