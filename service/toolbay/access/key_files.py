"""Keys that the first start makes and saves in the data directory."""

import os
from pathlib import Path

API_KEY_FILE = "api_key"
ENCRYPTION_KEY_FILE = "encryption_key"


def read_key(path: Path) -> str | None:
    return path.read_text().strip() or None if path.exists() else None


def write_key(path: Path, key: str) -> None:
    """All or nothing, and for the service's user alone."""
    draft = path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{key}\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
