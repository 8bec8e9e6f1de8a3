"""The agent's end of the channel."""

import os
import threading
from dataclasses import dataclass
from typing import Any, NoReturn

from toolbay_agent import dispatch, thread_gate, wire
from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.memory import refusal_to_parse
from toolbay_agent.grant import DEFAULT_GRANT, Grant
from toolbay_agent.processes.children import Children
from toolbay_agent.session import Session
from toolbay_agent.wire import Frame, Kind, Streams
from toolbay_agent.workers import Workers

_READ_BYTES = 256 * 1024
_MAX_KEPT_BYTES = 64 * 1024 * 1024
_NOT_KEPT = ToolError(ErrorCode.RESULT_NOT_KEPT, "This call ran, but its result was too large to keep.")


@dataclass
class _Entry:
    call: Call
    epoch: int
    """The epoch that is waiting for the result."""
    streams: Streams
    has_input: bool
    is_repeated: bool = False
    result: bytes | None = None


class Server:
    """Serves one connection after another on the same two descriptors.

    A call outlives the connection that made it, and its result is kept until it is acknowledged, so a
    repeat of its id runs nothing. Only a call whose stream was cut is cancelled.
    """

    def __init__(self, session: Session, read_fd: int, write_fd: int) -> None:
        self._session = session
        self._read_fd = read_fd
        self._write_fd = write_fd
        self._boot_id = os.urandom(8).hex()
        self._decoder = wire.Decoder(wire.MAX_REQUEST_BYTES)
        self._decoder.skip_to(Kind.HELLO, wire.HELLO_ID)
        self._workers = Workers(read_fd, self._read)
        self._epoch = 0
        self._entries: dict[bytes, _Entry] = {}
        self._entries_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._long_message_lock = threading.Lock()

    def run(self) -> NoReturn:
        """Serve frames. A SHUTDOWN ends the process, and so does a channel that is closed for good."""
        self._workers.run()

    def _read(self) -> None:
        if not (data := os.read(self._read_fd, _READ_BYTES)):
            os._exit(0)
        self._decoder.feed(data)
        while True:
            try:
                for frame in self._decoder:
                    self._handle(frame)
                return
            except wire.ProtocolError:
                self._decoder.skip_to(Kind.HELLO, wire.HELLO_ID)

    def _handle(self, frame: Frame) -> None:
        kind, id_, payload = frame
        if kind is Kind.CALL:
            refusal = refusal_to_parse(self._session, payload)
            self._begin_call(id_, {} if refusal else wire.load(payload), refusal)
        elif kind is Kind.ACK:
            with self._entries_lock:
                self._entries.pop(id_, None)
        elif kind is Kind.HELLO:
            self._begin_epoch(bytes.fromhex(wire.load(payload)["nonce"]))
        elif kind is Kind.PING:
            self._write(wire.encode(Kind.PONG, id_), self._epoch)
        elif kind is Kind.SHUTDOWN:
            os._exit(0)
        elif entry := self._entries.get(id_):
            entry.call.deliver(frame)

    def _begin_epoch(self, nonce: bytes) -> None:
        with self._write_lock:
            self._epoch += 1
        with self._entries_lock:
            for id_, entry in list(self._entries.items()):
                entry.call.detach()
                if entry.streams is Streams.LIVE or (entry.has_input and not entry.call.input_ended):
                    entry.call.deliver(Frame(Kind.CANCEL, id_))
                if entry.streams is Streams.LIVE:
                    del self._entries[id_]
            self._bound_kept_results()
            calls = [id_.hex() for id_ in self._entries]
        welcome = wire.dump(
            {"protocol": wire.PROTOCOL_VERSION, "boot_id": self._boot_id, "calls": calls, "grants": True}
        )
        self._write(wire.encode(Kind.WELCOME, nonce, welcome), self._epoch)

    def _begin_call(self, id_: bytes, request: dict[str, Any], refusal: ToolError | None) -> None:
        # A process that an earlier call left running may have changed the agent's limits.
        self._session.part(Children).health.restore()
        epoch = self._epoch
        with self._entries_lock:
            if known := self._entries.get(id_):
                known.epoch, known.is_repeated = epoch, True
                if known.result is not None:
                    self._workers.submit(lambda: self._answer(known, epoch))
                return
            streams = Streams(request.get("streams", Streams.NONE))
            call = Call(
                id_,
                self._session,
                lambda data: self._write(data, epoch),
                keeps_stream=streams is not Streams.LIVE,
                grant=Grant.from_wire(request["grant"]) if "grant" in request else DEFAULT_GRANT,
            )
            entry = self._entries[id_] = _Entry(call, epoch, streams, bool(request.get("has_input")))
        self._workers.submit(lambda: self._run(entry, request, refusal))

    def _run(self, entry: _Entry, request: dict[str, Any], refusal: ToolError | None) -> None:
        call = entry.call
        with thread_gate.working():
            result = dispatch.failure(refusal, call) if refusal else dispatch.answer(request, call)
            with self._entries_lock:
                entry.result = result
                epoch = entry.epoch
            self._answer(entry, epoch)
            call.finish()

    def _bound_kept_results(self) -> None:
        """Drop the oldest results over the limits. Once per connection: they pile up only when one dies."""
        finished = [(id_, entry) for id_, entry in self._entries.items() if entry.result is not None]
        size = 0
        for _, entry in reversed(finished):
            size += len(entry.result or b"") + sum(map(len, entry.call.kept or ()))
            if size > _MAX_KEPT_BYTES:
                entry.result, entry.call.kept = b"", None
        for id_, _ in finished[: max(len(self._entries) - wire.MAX_KNOWN_CALLS, 0)]:
            del self._entries[id_]

    def _answer(self, entry: _Entry, epoch: int) -> None:
        call, result = entry.call, entry.result or b""
        if entry.is_repeated:
            if (kept := call.kept) is None:
                result = dispatch.failure(_NOT_KEPT, call)
            for frame in kept or ():
                self._write(frame, epoch)
        if len(result) <= wire.MAX_PAYLOAD_BYTES:
            self._write(wire.encode(Kind.RESULT, call.id, result), epoch)
            return
        with self._long_message_lock:
            for frame in wire.encode_message(Kind.RESULT, call.id, result):
                self._write(frame, epoch)

    def _write(self, data: bytes, epoch: int) -> None:
        """Write one whole frame, unless the connection that it was meant for is gone."""
        with self._write_lock:
            view = memoryview(data if epoch == self._epoch else b"")
            while view:
                view = view[os.write(self._write_fd, view) :]
