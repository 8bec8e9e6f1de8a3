"""The first release, from git history, as a second server on the same engine."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.releases import released_source
from tests.support.server import Server


@contextlib.contextmanager
def released_server(**settings: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        env = released_source(Path(directory) / "source")
        with Server(directory, "docker", env=env, **settings) as server:
            yield server
