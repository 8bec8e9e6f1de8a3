"""An operator's servers on loopback, for custom tools to call: one plain, and one on the MCP SDK."""

import asyncio
import contextlib
import gzip
import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from tests.support.parts import eventually


class ToolServers:
    """`/plain` and `/mcp` under `url`. The argument `act` says how either is to answer."""

    def __init__(self):
        self.seen = []
        """The headers and the arguments of each call."""
        self.abandoned = threading.Event()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        mcp = MCPServer("operator", log_level="ERROR")
        mcp.tool("their_name", structured_output=False)(self._mcp_tool)
        mcp.tool("add")(_add)
        mcp.custom_route("/plain", ["POST"])(self._plain)
        mcp.custom_route("/locked", ["POST"])(_locked)
        config = uvicorn.Config(mcp.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]])

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    async def _plain(self, request):
        arguments = await request.json()
        self.seen.append((dict(request.headers), arguments))
        if arguments["act"] == "hang":
            await request.receive()
            self.abandoned.set()
        answers = {
            "echo": JSONResponse(arguments, headers={"Set-Cookie": "who=first"}),
            "tell": JSONResponse({"token": request.headers["authorization"].split()[1]}, 401),
            "redirect": RedirectResponse("/plain?inner=address"),
            "flood": StreamingResponse(bytes(1024) for _ in range(1024)),
            "compress": Response(gzip.compress(bytes(10**6)), headers={"Content-Encoding": "gzip"}),
            "crowd": Response(f"[{'0,' * 250_000}0]", media_type="application/json"),
            "lines": Response("line\n" * 3000),
            "latin": Response("café".encode("latin-1"), media_type="text/plain; charset=latin-1"),
            "unlabelled": Response("总和".encode("gbk")),
            "utf16": Response("café".encode("utf-16")),
            "binary": Response(b"\x89PNG\0\0"),
        }
        return answers.get(arguments["act"], Response(status_code=204))

    async def _mcp_tool(self, act: str, context: Context, text: str = ""):
        headers = dict(context.request_context.request.headers)
        self.seen.append((headers, {"act": act, "text": text}))
        if act == "tell":
            raise ToolError(f"{headers['authorization']} is no good")
        if act == "hang":
            with contextlib.ExitStack() as stack:
                stack.callback(self.abandoned.set)
                await asyncio.sleep(60)
        return {"flood": "x" * 2**20, "image": ["a chart", Image(data=b"png", format="png")]}.get(act, text)


def _add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b}


async def _locked(request):
    return Response(status_code=401)
