"""Decodes server-sent events, with no I/O."""

from typing import NamedTuple


class ServerEvent(NamedTuple):
    name: str
    data: bytes
    id: str | None
    retry_ms: int | None = None


class EventDecoder:
    """Decodes events, splitting at LF alone, since JSON text may contain other Unicode line ends."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._fields: dict[bytes, list[bytes]] = {}

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        self._partial += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [event for line in lines if (event := self._parse_line(bytes(line).removesuffix(b"\r")))]

    def _parse_line(self, line: bytes) -> ServerEvent | None:
        if line:
            name, _, value = line.partition(b":")
            self._fields.setdefault(name, []).append(value.removeprefix(b" "))
            return None
        fields, self._fields = self._fields, {}
        if b"data" not in fields:
            return None
        name = fields.get(b"event", [b"message"])[-1]
        id_ = fields[b"id"][-1].decode() if b"id" in fields else None
        retry = fields.get(b"retry", [b""])[-1]
        retry_ms = int(retry) if retry.isdigit() else None
        return ServerEvent(name.decode(), b"\n".join(fields[b"data"]), id_, retry_ms)
