"""Finds the server's URL and the key for it."""

import contextlib
import ipaddress
import os
from pathlib import Path

import httpx

from toolbay.client.errors import ConfigurationError

DEFAULT_URL = "http://127.0.0.1:8750"


def data_dir() -> Path:
    """Find where a server on this machine keeps its state, as far as the environment tells."""
    if given := os.environ.get("TOOLBAY_DATA_DIR"):
        return Path(os.path.expanduser(given))
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")) / "toolbay"


def find_url(given: str | None) -> httpx.URL:
    text = (given or os.environ.get("TOOLBAY_URL") or _saved("url") or DEFAULT_URL).strip()
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.rstrip("/"))
        plain = not (url.userinfo or url.query or url.fragment)
        if url.scheme in ("http", "https") and url.host and plain and 0 < (url.port or 1) < 65536:
            return url
    name = "The URL" if given else "TOOLBAY_URL"
    raise ConfigurationError(f"{name} must be like {DEFAULT_URL}, not {text!r}.")


def find_key(given: str | None, url: httpx.URL) -> str | None:
    """Find the API key. The saved one is the operator's, so it is sent to no other machine."""
    key = given or os.environ.get("TOOLBAY_API_KEY")
    if not key and (is_loopback(url) or str(url) == _saved("url")):
        key = _saved("api_key")
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ConfigurationError("The API key holds a space or a character that no key has. Copy it again.")
    return key or None


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def _saved(name: str) -> str | None:
    try:
        return (data_dir() / name).read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError):
        return None
