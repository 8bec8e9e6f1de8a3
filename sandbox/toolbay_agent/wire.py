"""The frames that the service and the agent exchange. This module does no I/O.

A frame is a kind (1 byte), a call id (16), a payload length (4), the payload and a closing byte.

A connection may die in the middle of a frame, so the next one opens with `greeting`: enough zeros to
finish any frame, which then lacks its closing byte and is dropped, and a HELLO. The agent answers with a
WELCOME whose id is the HELLO's nonce, and the service skips everything before it.
"""

import codecs
import json
import struct
from collections.abc import Iterator
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

PROTOCOL_VERSION = 1

MAX_PAYLOAD_BYTES = 256 * 1024
MAX_REQUEST_BYTES = 64 * 1024 * 1024
MAX_RESULT_BYTES = 32 * 1024 * 1024
WINDOW_BYTES = 8 * MAX_PAYLOAD_BYTES
"""How much of one call's stream may be on its way before the receiver gives credit."""

MAX_KEPT_STREAM_BYTES = 8 * 1024 * 1024
"""How much of a KEPT stream the agent can send again. It does so without waiting for credit."""
MAX_KNOWN_CALLS = 1024

ID_BYTES = 16
HELLO_ID = b"toolbay.hello..."
NO_ID = bytes(ID_BYTES)

_HEADER = struct.Struct(f">B{ID_BYTES}sI")
_CLOSING = b"\xa5"
_ITEM_OVERHEAD_BYTES = 256
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=vars).encode
_from_json = json.JSONDecoder().decode


class Kind(IntEnum):
    HELLO = 1
    """`{protocol, nonce}`. Starts an epoch."""
    WELCOME = 2
    """`{protocol, boot_id, calls, grants?}`: an id for this run of the agent, its unacknowledged calls, and
    whether it applies a call's grant."""
    CALL = 3
    """`{operation, arguments, streams, has_input, grant?}`. A repeated id only gets the first result."""
    RESULT = 4
    """`{output, error, truncated, data, cwd}`. The last frame of a call."""
    PART = 5
    """A leading piece of a long CALL or RESULT. One long message is under way at a time."""
    ACK = 6
    """The agent may forget this call's result."""
    CANCEL = 7
    DATA = 8
    """Bytes of a call's stream, in either direction."""
    EVENT = 9
    """A JSON object in a call's stream, in order with its DATA."""
    END = 10
    """The service has no more to stream to this call."""
    CREDIT = 11
    """The receiver of a stream has used up this much of it."""
    PING = 12
    PONG = 13
    SHUTDOWN = 14


class Streams(StrEnum):
    """What becomes of a call's streams when its connection ends."""

    NONE = "none"
    KEPT = "kept"
    """It keeps running if it has all of its input, and its output is sent again with its result."""
    LIVE = "live"
    """It is cancelled and forgotten."""


_KINDS = {kind.value: kind for kind in Kind}
_MAY_BE_LONG = (Kind.CALL, Kind.RESULT)


class Frame(NamedTuple):
    kind: Kind
    id: bytes
    payload: bytes = b""


class ProtocolError(Exception):
    """The other side sent bytes that are not a valid conversation."""


def encode(kind: Kind, id_: bytes, payload: bytes = b"") -> bytes:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"a frame holds at most {MAX_PAYLOAD_BYTES} bytes")
    return b"".join((_HEADER.pack(kind, id_, len(payload)), payload, _CLOSING))


def encode_message(kind: Kind, id_: bytes, payload: bytes) -> Iterator[bytes]:
    """Yield the frames of a CALL or RESULT of any length. Other calls' frames may be sent between them."""
    last = max(len(payload) - 1, 0) // MAX_PAYLOAD_BYTES * MAX_PAYLOAD_BYTES
    for start in range(0, last, MAX_PAYLOAD_BYTES):
        yield encode(Kind.PART, id_, payload[start : start + MAX_PAYLOAD_BYTES])
    yield encode(kind, id_, payload[last:])


def greeting(nonce: bytes) -> bytes:
    """Return what the service sends first on every connection."""
    hello = dump({"protocol": PROTOCOL_VERSION, "nonce": nonce.hex()})
    return bytes(_HEADER.size + MAX_PAYLOAD_BYTES + 1) + encode(Kind.HELLO, HELLO_ID, hello)


def cost(payload: bytes) -> int:
    """Return what a stream item takes of the window. The overhead bounds a queue of tiny items too."""
    return len(payload) + _ITEM_OVERHEAD_BYTES


def encode_credit(id_: bytes, amount: int) -> bytes:
    return encode(Kind.CREDIT, id_, amount.to_bytes(4, "big"))


def credit_of(frame: Frame) -> int:
    return int.from_bytes(frame.payload[:4], "big")


def _replace_surrogates(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "\ufffd".encode() * (error.end - error.start), error.end


def dump(value: object) -> bytes:
    """Encode as JSON, with dataclasses as objects. The undecodable bytes of a file name become U+FFFD."""
    text = _to_json(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        codecs.register_error("toolbay.surrogates", _replace_surrogates)
        return text.encode(errors="toolbay.surrogates")


def load(payload: bytes) -> dict[str, Any]:
    try:
        value = _from_json(payload.decode(errors="surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message is not JSON") from error
    if not isinstance(value, dict):
        raise ProtocolError("a message is not a JSON object")
    return value


class Decoder:
    """Turns bytes into frames, and joins the parts of long messages, in bounded memory."""

    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self._buffer = bytearray()
        self._marker: bytes | None = None
        self._parts = bytearray()
        self._parts_id: bytes | None = None

    def skip_to(self, kind: Kind, id_: bytes) -> None:
        """Drop everything up to the next frame of this kind and id."""
        self._marker = bytes([kind]) + id_
        self._parts, self._parts_id = bytearray(), None

    def feed(self, data: bytes | memoryview) -> None:
        self._buffer += data

    def __iter__(self) -> Iterator[Frame]:
        """Yield the whole frames fed so far. After a ProtocolError, only `skip_to` makes progress."""
        while self._find_marker() and (frame := self._take()):
            if frame.kind is Kind.PART:
                self._add_part(frame)
            elif frame.id == self._parts_id and frame.kind in _MAY_BE_LONG:
                self._add_part(frame)
                payload, self._parts, self._parts_id = bytes(self._parts), bytearray(), None
                yield frame._replace(payload=payload)
            else:
                yield frame

    def _find_marker(self) -> bool:
        if self._marker is None:
            return True
        at = self._buffer.find(self._marker)
        if at < 0:
            del self._buffer[: -len(self._marker)]
            return False
        del self._buffer[:at]
        self._marker = None
        return True

    def _take(self) -> Frame | None:
        buffer = self._buffer
        if len(buffer) < _HEADER.size:
            return None
        number, id_, length = _HEADER.unpack_from(buffer)
        if number not in _KINDS:
            raise self._broken(f"unknown frame kind {number}")
        if length > MAX_PAYLOAD_BYTES:
            raise self._broken(f"a frame of {length} bytes is over the limit of {MAX_PAYLOAD_BYTES}")
        end = _HEADER.size + length
        if len(buffer) <= end:
            return None
        if buffer[end] != _CLOSING[0]:
            raise self._broken("a frame is not closed")
        with memoryview(buffer) as view:
            payload = bytes(view[_HEADER.size : end])
        del buffer[: end + 1]
        return Frame(_KINDS[number], id_, payload)

    def _broken(self, reason: str) -> ProtocolError:
        # The broken frame may start with the very marker that `skip_to` will look for.
        del self._buffer[:1]
        return ProtocolError(reason)

    def _add_part(self, frame: Frame) -> None:
        if self._parts_id not in (None, frame.id):
            raise ProtocolError("two long messages overlap")
        if len(self._parts) + len(frame.payload) > self._max_message_bytes:
            raise ProtocolError(f"a message is over the limit of {self._max_message_bytes} bytes")
        self._parts_id = frame.id
        self._parts += frame.payload
