"""Toolbay over the standard library's HTTP client. It is the least that a caller adds to a call."""

import http.client
import json
import shutil
from pathlib import Path
from typing import Any

from bench.measuring import MIB
from tests.support.server import API_KEY, Server


class PlainClient:
    """One kept connection."""

    def __init__(self, server: Server) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, blocksize=MIB)
        self.headers = {"Authorization": f"Bearer {API_KEY}"}

    def request(self, method: str, url: str, body: Any = None) -> Any:
        answer = self._send(method, url, None if body is None else json.dumps(body).encode(), {}).read()
        return json.loads(answer) if answer else None

    def create(self, **request: Any) -> str:
        """The path of a new session."""
        return f"/v1/sessions/{self.request('POST', '/v1/sessions', request)['id']}"

    def tool(self, session: str, name: str, /, **arguments: Any) -> Any:
        result = self.request("POST", f"{session}/tools/{name}", arguments)
        assert result["ok"], result
        return result

    def upload(self, url: str, source: Path) -> None:
        with source.open("rb") as file:
            self._send("PUT", url, file, {"Content-Length": str(source.stat().st_size)}).read()

    def download(self, url: str, target: Path) -> None:
        with target.open("wb") as file:
            shutil.copyfileobj(self._send("GET", url, None, {}), file, MIB)

    def _send(self, method: str, url: str, body: Any, headers: dict[str, str]) -> http.client.HTTPResponse:
        self.connection.request(method, url, body, self.headers | headers)
        response = self.connection.getresponse()
        assert response.status < 300, response.read()
        return response
