"""Runs the service under uvicorn. Lines for the operator go to standard output, the log to standard error."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp

from toolbay.core import logs
from toolbay.core.errors import StartupError
from toolbay.schemas.settings.root import Settings, load_settings, unknown_variables
from toolbay.server.app import create_app
from toolbay.server.connections import HttpConnection, WebSocketConnection, enforce_timeouts
from toolbay.server.middleware import EventStreams, RequestMiddleware
from toolbay.server.previews.gateway import PreviewGateway
from toolbay.server.service import Service, open_service

_MAX_WEBSOCKET_MESSAGE_BYTES = 1024 * 1024
_MAX_UNSENT_BYTES = 256 * 1024
_TICKS_PER_S = 10
_SWITCH_INTERVAL_S = 0.0005


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._event_streams = EventStreams()
        super().__init__(_uvicorn_config(service, self._event_streams))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Listen in place of uvicorn, which has no setting for the TLS handshake's timeout."""
        await super().startup([])
        config = self.config
        for listener in sockets or ():
            server = await asyncio.get_running_loop().create_server(
                lambda: HttpConnection(config, self.server_state, {}),
                sock=listener,
                backlog=config.backlog,
                ssl=config.ssl,
                ssl_handshake_timeout=self._service.settings.head_timeout_s if config.ssl else None,
            )
            self.servers.append(server)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_S == 0:
            enforce_timeouts(self.server_state.connections, self._service.settings)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _print("Stopping. Running calls may finish first.")
        self._service.sessions.begin_closing()
        self._event_streams.end_all()
        if replica := self._service.replica:
            self._service.tasks.spawn(replica.wind_down())
        deadline = time.monotonic() + self._service.settings.drain_s
        await super().shutdown(sockets)
        # Uvicorn waits for requests only, and work under an idempotency key may have none.
        if not self.force_exit:
            await self._service.idempotency.drain(deadline - time.monotonic())

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn's own raises the signal again when it has drained, before the service could close.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


def run(config: Path | None, flags: dict[str, Any]) -> None:
    settings = load_settings(config, flags)
    for warning in unknown_variables():
        _print(f"Warning: {warning}")
    logs.configure(settings.log_level)
    _raise_open_file_limit()
    # While a thread computes, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    with _listen(settings) as listener:
        uvloop.run(_serve(settings, listener))


async def _serve(settings: Settings, listener: socket.socket) -> None:
    async with open_service(settings, _print) as service:
        server = _Server(service)
        _save_url(settings, listener)
        serving = asyncio.create_task(server.serve([listener]))
        preparing = asyncio.create_task(service.prepare(_print, listener.getsockname()[1]))
        try:
            await asyncio.wait([serving, preparing], return_when=asyncio.FIRST_COMPLETED)
            if preparing.done():
                preparing.result()
                # Objects made at start-up are never freed, and would lengthen every full collection.
                gc.freeze()
                _print(f"Toolbay is ready at {_url(settings, listener)}")
                await serving
        finally:
            preparing.cancel()
            server.should_exit = True
            await serving


def _uvicorn_config(service: Service, event_streams: EventStreams) -> uvicorn.Config:
    settings = service.settings
    api = create_app(settings.root_path)
    app: ASGIApp = PreviewGateway(RequestMiddleware(api, service, event_streams), service)
    if service.replica:
        from toolbay.server.forwarding.forwarder import Forwarder

        app = Forwarder(app, service, service.replica, event_streams)
    config = uvicorn.Config(
        app,
        http=HttpConnection,
        ws=WebSocketConnection,
        # One read could inflate to hundreds of megabytes, on the event loop.
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        root_path=settings.root_path,
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_graceful_shutdown=settings.drain_s,
        ws_max_size=_MAX_WEBSOCKET_MESSAGE_BYTES,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        # Any text will do. With none, OpenSSL would wait for a passphrase to be typed.
        ssl_keyfile_password="none",
    )
    try:
        config.load()
    except OSError as error:
        raise StartupError(
            f"Can't use {settings.tls_certificate} and its key for TLS. Both must be PEM, "
            f"and the key must match and have no passphrase ({error})."
        ) from None
    return config


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise StartupError(f"Can't listen on {settings.host} port {settings.port}: {reason}.") from None
    # Or the kernel would keep megabytes for each slow reader, and hide its progress.
    with contextlib.suppress(OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
    return listener


def _url(settings: Settings, listener: socket.socket) -> str:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    return f"{'https' if settings.tls_certificate else 'http'}://{host}:{listener.getsockname()[1]}"


def _save_url(settings: Settings, listener: socket.socket) -> None:
    """Save the URL, so that the client and the command line on this machine find the server."""
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    with contextlib.suppress(OSError):
        (settings.data_dir / "url").write_text(_url(settings.model_copy(update={"host": host}), listener))


def _raise_open_file_limit() -> None:
    """Raise the open-file limit. Each session and request needs a socket, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _print(line: str) -> None:
    print(line, flush=True)
