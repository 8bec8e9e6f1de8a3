"""Finds the session that a request is about, before routing and authentication."""

import contextlib
import hashlib
import re
from urllib.parse import parse_qsl

from starlette.types import Scope

from toolbay.core.errors import Problem
from toolbay.core.mcp_info import CONNECTION_HEADER
from toolbay.core.rights import Caller
from toolbay.schemas.sessions import SessionState
from toolbay.server.mcp.binding import Binding
from toolbay.server.service import Service
from toolbay.sessions.mcp_labels import label_of

_SESSION_PATH = re.compile(r"/v1/sessions/([^/]+)")
_SNAPSHOTS = "/v1/snapshots/"
_MCP = ("/mcp", "/mcp/")
_SESSION_IN_QUERY_PATHS = ("/v1/tools", *_MCP)


def find_session(scope: Scope, service: Service) -> tuple[str | None, str | None]:
    """Get a request's session id, or else the binding's label for an MCP request with no session yet."""
    headers, path = dict(scope["headers"]), scope["path"].removeprefix(scope.get("root_path", ""))
    if (label := service.previews.hosts.label_in(headers.get(b"host", b""))) is not None:
        with contextlib.suppress(Problem):
            return service.previews.find(label).record.session_id, None
    elif found := _SESSION_PATH.match(path):
        return found[1], None
    elif scope.get("method") == "DELETE" and path.startswith(_SNAPSHOTS):
        # Its deletion goes in the journal of the session that it was taken of.
        with contextlib.suppress(Problem):
            if caller := _caller(headers, service):
                return service.snapshots.find(caller, path.removeprefix(_SNAPSHOTS)).session_id, None
    elif path in _SESSION_IN_QUERY_PATHS:
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        if "session_id" in query:
            return query["session_id"], None
        if caller := _caller(headers, service):
            if caller.session_id is not None or path not in _MCP:
                return caller.session_id, None
            connection = headers.get(CONNECTION_HEADER.lower().encode())
            label = Binding(
                service=service,
                caller=caller,
                session_id=None,
                name=query.get("name"),
                connection=connection.decode("latin-1") if connection else None,
                image=None,
                preset=None,
            ).label
            for record in service.sessions.records(caller.tenant):
                if label_of(record.spec) == label and record.state is not SessionState.LOST:
                    return record.id, None
            return None, label
    return None, None


def _caller(headers: dict[bytes, bytes], service: Service) -> Caller | None:
    return service.keys.identify(
        headers.get(b"authorization", b"").decode("latin-1").partition(" ")[2].strip()
    )


def pick_replica(name: str, replica_ids: list[str]) -> str:
    """Pick a replica by rendezvous hash. All pick the same, so racing first calls make one session."""
    return max(replica_ids, key=lambda id_: hashlib.sha256(f"{id_}{name}".encode()).digest())
