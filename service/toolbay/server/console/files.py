"""Static files, by the names under which they are served. A request's path never reaches the file system."""

import functools
import hashlib
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import NamedTuple

# The host's own table can't be trusted with these, and a browser runs no module of the wrong type.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SWAGGER_UI = ("swagger-ui-bundle.js", "swagger-ui.css")


class File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


@functools.cache
def page(name: str) -> str:
    return (files("toolbay.server.console") / "pages" / name).read_text("utf-8")


@functools.cache
def console_files() -> dict[str, File]:
    found = {}
    pending = [("", files("toolbay.server.console") / "static")]
    while pending:
        prefix, directory = pending.pop()
        for entry in directory.iterdir():
            if entry.is_dir():
                pending.append((f"{prefix}{entry.name}/", entry))
            elif PurePosixPath(entry.name).suffix in _MEDIA_TYPES:
                found[prefix + entry.name] = _load(entry)
    return found


@functools.cache
def swagger_files() -> dict[str, File]:
    return {name: _load(files("fastapi_offline") / "static" / name) for name in _SWAGGER_UI}


def _load(entry: Traversable) -> File:
    content = entry.read_bytes()
    etag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
    return File(content, _MEDIA_TYPES[PurePosixPath(entry.name).suffix], etag)
