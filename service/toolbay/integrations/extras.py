"""The error that an adapter gives when its framework is missing."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the imports of a framework, which may be absent or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This adapter needs `pip install 'toolbay[{extra}]'`: {error}") from None
