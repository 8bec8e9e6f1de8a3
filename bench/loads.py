"""Large legal requests. Each load prepares its body first, and gives the function that sends it."""

import base64
import contextlib
import http.client
import json
import random
import re
import selectors
import socket
import struct
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench.measuring import MIB
from tests.support.server import Server

Work = Callable[[], object]

_CODE = '    total = add(total, items["next"], [1, 2])  # and on\n'
_WIDE = "    total = add(total, 汉字)  # 😀 and on\n"
_FAILED = re.compile(rb'"ok":false|"isError":true')
_UNREAD_S = 3


class Tenant:
    """A session of the tenant that makes the load. `share` is how near its limit each request is."""

    def __init__(self, server: Server, key: str, share: float) -> None:
        self.share = share
        self._port, self._key = server.port, key
        self.url = ""

    def open(self, **request: Any) -> None:
        self.close()
        session_id = self.post("/v1/sessions", request)().split(b'"')[3]  # The rest may have been cut.
        self.url = f"/v1/sessions/{session_id.decode()}"

    def close(self) -> None:
        if self.url:
            self.request("DELETE", self.url)()

    def scaled(self, limit: int) -> int:
        return int(limit * self.share)

    def text(self, limit_bytes: int, line: str = _CODE) -> str:
        """Lines that take about this much as JSON."""
        return line * (self.scaled(limit_bytes) // (len(_json(line)) - 2))

    def post(self, url: str, body: Any, **options: Any) -> Callable[[], bytes]:
        return self.request("POST", url, _json(body), **options)

    def tool(self, name: str, *, is_keyed: bool = False, **arguments: Any) -> Work:
        send = self.post(f"{self.url}/tools/{name}", arguments, is_keyed=is_keyed)
        return lambda: _expect(b'{"ok":true', send())

    def request(
        self, method: str, url: str, body: bytes = b"", *, is_keyed: bool = False, status: int | None = None
    ) -> Callable[[], bytes]:
        """The function returns the start of the answer."""

        def send() -> bytes:
            with contextlib.closing(self.begin(method, url, body, is_keyed=is_keyed)) as connection:
                response = connection.getresponse()
                start = response.read(MIB)
                while response.read(MIB):
                    pass
            assert response.status == status or (not status and response.status < 300), start[:500]
            assert not _FAILED.search(start), start[:500]
            return start

        return send

    def begin(
        self, method: str, url: str, body: bytes = b"", *, is_keyed: bool = False, accept: str = "*/*"
    ) -> http.client.HTTPConnection:
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        headers |= {"Accept": accept} | ({"Idempotency-Key": str(uuid.uuid4())} if is_keyed else {})
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        connection.request(method, url, body, headers)
        return connection

    def unread(self, count: int, method: str, url: str, body: bytes = b"") -> None:
        """Make requests, and read only the heads of their answers."""
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                connection = stack.enter_context(contextlib.closing(self.begin(method, url, body)))
                stack.enter_context(connection.getresponse())
            time.sleep(_UNREAD_S)


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def _expect(part: bytes, answer: bytes) -> None:
    assert part in answer, answer[:500]


def _write(tenant: Tenant, line: str = _CODE, *, is_keyed: bool = False) -> Work:
    return tenant.tool("write", is_keyed=is_keyed, path="a.txt", content=tenant.text(31 * MIB, line))


def _guarded(load: Callable[[Tenant], Work]) -> Callable[[Tenant], Work]:
    def prepare(tenant: Tenant) -> Work:
        secrets = {f"SECRET_{number}": random.Random(number).randbytes(20).hex() for number in range(40)}
        tenant.open(secrets=secrets, policy={"rules": [{"path": ".env", "decision": "deny"}]})
        return load(tenant)

    return prepare


def _policy(tenant: Tenant) -> Work:
    def rule() -> dict[str, Any]:
        glob = f"{uuid.uuid4().hex}{'{a,b}' * 5}{'*a?' * 66}"
        patterns = {f"a{n}": "".join(f"({uuid.uuid4().hex}|[b-z]+)" for _ in range(22)) for n in range(8)}
        return {"decision": "deny", "path": glob, "command": glob, "arguments": patterns}

    return partial(tenant.open, policy={"rules": [rule() for _ in range(tenant.scaled(250))]})


def _edit(tenant: Tenant) -> Work:
    tenant.tool("write", path="a.txt", content="old\n")()
    return tenant.tool("edit", path="a.txt", old_string="old", new_string=tenant.text(31 * MIB))


def _patch(tenant: Tenant) -> Work:
    lines = tenant.text(31 * MIB, f"+{_CODE}")
    return tenant.tool("patch", patch=f"*** Begin Patch\n*** Add File: a.txt\n{lines}*** End Patch\n")


def _bash(tenant: Tenant) -> Work:
    return tenant.tool("bash", command=f"wc -c <<'END'\n{tenant.text(16 * MIB)}END")


def _batch(tenant: Tenant) -> Work:
    content = tenant.text(31 * MIB // 100)
    calls = [{"tool": "write", "arguments": {"path": f"{n}.txt", "content": content}} for n in range(100)]
    return tenant.post(f"{tenant.url}/batch", {"calls": calls, "mode": "parallel"}, is_keyed=True)


def _model_call(tenant: Tenant) -> Work:
    arguments = json.dumps({"file_path": "a.txt", "content": tenant.text(28 * MIB)})
    send = tenant.post(
        f"{tenant.url}/calls", {"dialect": "claude-code", "name": "Write", "arguments": arguments}
    )
    return lambda: _expect(b'{"ok":true', send())


def _mcp(tenant: Tenant, name: str, arguments: dict[str, Any]) -> Work:
    url, head = f"/mcp?session_id={tenant.url.rpartition('/')[2]}", {"jsonrpc": "2.0", "id": 1}
    send = tenant.post(url, head | {"method": "tools/call", "params": {"name": name, "arguments": arguments}})
    return lambda: _expect(b'"result"', send())


def _unknown_fields(tenant: Tenant) -> Work:
    body = {f"field{number}": number for number in range(tenant.scaled(199_000))}
    return tenant.post(f"{tenant.url}/tools/ls", body, status=422)


def _stdin(tenant: Tenant) -> Work:
    stdin = base64.b64encode(random.Random(0).randbytes(tenant.scaled(64 * MIB))).decode()
    return tenant.post(f"{tenant.url}/exec", {"argv": ["wc", "-c"], "stdin_base64": stdin}, is_keyed=True)


def _argv(tenant: Tenant) -> Work:
    return tenant.post(f"{tenant.url}/exec", {"argv": ["true"] * tenant.scaled(100_000)}, is_keyed=True)


def _image(tenant: Tenant) -> Work:
    tenant.open(policy={"max_image_bytes": 20 * MIB, "max_image_px": 8000})
    rows = [b"\0" + random.randbytes(4096) for _ in range(tenant.scaled(5000))]
    header = struct.pack(">IIBBBBB", 4096, len(rows), 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows), 0), b"IEND"]
    png = b"".join(
        struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks
    )
    tenant.request("PUT", f"{tenant.url}/files?path=a.png", b"\x89PNG\r\n\x1a\n" + png)()
    return tenant.tool("read", is_keyed=True, path="a.png")


def _listing(tenant: Tenant) -> Work:
    policy = {"max_output_bytes": 2 * MIB, "max_output_lines": 100_000, "grep_limit": 100_000}
    tenant.open(policy=policy, secrets={"SECRET": uuid.uuid4().hex})
    tenant.tool("write", path="a.txt", content="a\n" * tenant.scaled(100_000))()
    return tenant.tool("grep", pattern="a")


def _output(tenant: Tenant) -> Work:
    command = f"head -c {tenant.scaled(64 * MIB)} /dev/zero | tee /dev/fd/2"
    return tenant.post(f"{tenant.url}/exec", {"command": command}, is_keyed=True)


def _unread_outputs(tenant: Tenant) -> Work:
    body = _json({"command": f"head -c {tenant.scaled(60 * MIB)} /dev/zero"})
    return partial(tenant.unread, 16, "POST", f"{tenant.url}/exec", body)


def _upload(tenant: Tenant) -> Work:
    return tenant.request("PUT", f"{tenant.url}/files?path=a", bytes(tenant.scaled(128 * MIB)), is_keyed=True)


def _archive(tenant: Tenant) -> Work:
    tenant.tool("bash", command=f"truncate -s {tenant.scaled(256 * MIB)} a")()
    return tenant.request("GET", f"{tenant.url}/archive")


def _long_file(tenant: Tenant) -> dict[str, Any]:
    """The arguments of a `read` whose output is as long as a policy can allow."""
    tenant.open(policy={"max_output_bytes": 2 * MIB, "max_output_lines": 100_000})
    tenant.tool("write", path="a.txt", content=tenant.text(2 * MIB))()
    return {"path": "a.txt"}


def _batch_of_reads(tenant: Tenant) -> Work:
    calls = [{"tool": "read", "arguments": _long_file(tenant)}] * 32
    return tenant.post(f"{tenant.url}/batch", {"calls": calls, "mode": "parallel"}, is_keyed=True)


def _with_journal(tenant: Tenant) -> str:
    read = tenant.tool("read", **_long_file(tenant))
    for _ in range(10):
        read()
    return f"{tenant.url}/events"


def _recall(tenant: Tenant) -> Work:
    _with_journal(tenant)
    return tenant.tool("recall", query="total")


def _followers(tenant: Tenant) -> Work:
    read = tenant.tool("read", **_long_file(tenant))
    url = f"{tenant.url}/events?tail=0"

    def follow() -> None:
        with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
            for _ in range(tenant.scaled(200)):
                connection = tenant.begin("GET", url, accept="text/event-stream")
                selector.register(stack.enter_context(connection.sock), selectors.EVENT_READ)
            for call in [tenant.tool("ls")] * 10 + [read]:
                call()
            while ready := [key.fileobj for key, _ in selector.select(1)]:
                for link in ready:
                    assert isinstance(link, socket.socket)
                    assert link.recv(MIB)

    return follow


def loads() -> Iterator[tuple[str, str, Callable[[Tenant], Work]]]:
    """The name of each, and what it is at its limit."""
    yield "write", "`write` of 31 MiB", _write
    yield "wide", "The same with emoji, keyed", partial(_write, line=_WIDE, is_keyed=True)
    yield "guarded", "The same in ASCII, with 40 secrets and a rule", _guarded(_write)
    yield "edit", "`edit` of 31 MiB", _edit
    yield "patch", "`patch` of 31 MiB", _patch
    yield "bash", "A `bash` command of 16 MiB", _bash
    yield "batch", "100 writes, 31 MiB, in a keyed batch", _batch
    yield "model", "A model's call, with 28 MiB of arguments as text", _model_call
    yield (
        "mcp",
        "`write` of 31 MiB over MCP",
        lambda tenant: _mcp(tenant, "write", {"path": "a.txt", "content": tenant.text(31 * MIB)}),
    )
    yield "fields", "199,000 unknown fields", _unknown_fields
    yield "policy", "A new session with 250 rules, 2 MiB of globs and patterns", _policy
    yield "stdin", "`exec` with 64 MiB of stdin, keyed", _stdin
    yield "stdin-rules", "The same with 40 secrets and a rule", _guarded(_stdin)
    yield "argv", "`exec` with 100,000 arguments, keyed", _argv
    yield "image", "`read` of a 20 MiB image, keyed", _image
    yield "grep", "`grep` with 100,000 matches, and a secret", _listing
    yield "output", "`exec` with 64 MiB on each stream, keyed", _output
    yield "unread", "16 `exec` answers of 60 MiB, unread", _unread_outputs
    yield "upload", "A keyed upload of 128 MiB", _upload
    yield "archive", "A download of 256 MiB as tar", _archive
    yield "read", "`read` of 2 MiB over MCP", lambda tenant: _mcp(tenant, "read", _long_file(tenant))
    yield "reads", "32 reads of 2 MiB in a keyed batch", _batch_of_reads
    yield (
        "exports",
        "100 exports of a 20 MiB journal, unread",
        lambda tenant: partial(tenant.unread, 100, "GET", f"{_with_journal(tenant)}/export"),
    )
    yield "verify", "Verifying it", lambda tenant: tenant.request("GET", f"{_with_journal(tenant)}/verify")
    yield "recall", "The first `recall` in it", _recall
    yield "followers", "200 followers, of 10 small calls and one of 2 MiB", _followers
