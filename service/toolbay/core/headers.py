"""Which headers cross the service, and which belong to one connection."""

from collections.abc import Collection, Iterable

Headers = list[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 64 * 1024

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)


def values(headers: Iterable[tuple[bytes, bytes]], name: bytes) -> list[bytes]:
    """Split a list-valued header into its items, in lower case."""
    items = (item for key, value in headers if key.lower() == name for item in value.lower().split(b","))
    return [item.strip() for item in items if item.strip()]


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    """Drop the named headers. `_` counts as `-`, as it does for many servers."""
    return [(name, value) for name, value in headers if name.lower().replace(b"_", b"-") not in names]


def end_to_end(headers: Headers) -> Headers:
    """Keep the headers to forward. Only one frames the body, so no two readers can disagree on its end."""
    is_chunked = bool(values(headers, b"transfer-encoding"))
    named = set(values(headers, b"connection")) - {b"content-length"}
    if is_chunked:
        return [
            *without(headers, {*HOP_BY_HOP, *named, b"content-length"}),
            (b"Transfer-Encoding", b"chunked"),
        ]
    return without(headers, HOP_BY_HOP | named)
