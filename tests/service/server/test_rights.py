"""Every route of the route table, called by every kind of caller.

What each route should need is written here, apart from the product, so a wrong declaration fails too.
"""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Annotated

import httpx
import pytest
from fastapi import Depends
from websockets.exceptions import InvalidStatus

from tests.support.parts import need_backend
from tests.support.props import CUSTOM_TOOLS, REQUESTS, Props
from tests.support.server import API_KEY, Server
from toolbay.core.rights import Right
from toolbay.server.app import ROUTERS, create_app
from toolbay.server.dependencies import Guard, InSession, Reader, SessionWriter
from toolbay.server.middleware import PUBLIC_PATHS, PUBLIC_PREFIXES
from toolbay.server.routing import session_router

QUOTA = {
    "requests_per_s": None,
    "sessions": None,
    "images": ["toolbay-test"],
    "egress_hosts": ["example.com"],
}
RIGHTS_OF_ROLE = {
    "viewer": {"read"},
    "admin": {"read", "write"},
    "agent": {"read", "write", "shell"},
    "owner": {"read", "write", "shell", "raw", "approve", "manage"},
}


@dataclass(frozen=True)
class Need:
    right: str
    tokens: bool = False
    operator: bool = False


ROUTES_BY_NEED = {
    None: "health ready",
    Need("read", tokens=True): """
        whoami
        call_custom_tool recall cancel_call
        get_session get_resources batch read output glob grep ls tree diff list_tools call_tool mcp end_mcp
    """,
    Need("write", tokens=True): "write edit patch delete worktree undo",
    Need("shell", tokens=True): "bash process history",
    Need("raw", tokens=True): """
        upload_file download_file remove_file stat_file resolve_path list_files make_directory move_file
        watch_files upload_archive download_archive exec_command start_process list_processes get_process
        remove_process write_to_process signal_process follow_process use_terminal list_terminals end_terminal
        download_patch
    """,
    Need("read"): """
        list_snapshots get_snapshot list_checkpoints get_checkpoint
        list_sessions create_token list_events export_events verify_events list_approvals
        list_session_approvals get_approval get_usage list_credentials get_credential
        list_tokens revoke_token list_journals
    """,
    Need("write"): """
        create_session update_session delete_session stop_session start_session
        fork_session create_snapshot delete_snapshot create_checkpoint delete_checkpoint restore_checkpoint
    """,
    Need("shell"): "create_preview list_previews revoke_preview",
    Need("approve"): "approve_call refuse_call",
    Need("manage"): """
        create_key list_keys get_key revoke_key create_credential update_credential delete_credential
        delete_events
    """,
    Need("manage", operator=True): """
        create_tenant list_tenants get_tenant update_tenant delete_tenant get_metrics
        list_orphans adopt_orphan delete_orphan
    """,
}
NEEDS = {name: need for need, names in ROUTES_BY_NEED.items() for name in names.split()}


@dataclass(frozen=True)
class Route:
    name: str
    method: str
    path: str
    guards: frozenset

    @property
    def parameters(self):
        return re.findall(r"{(\w+)}", self.path)


def guards_in(dependant):
    found = {dependant.call} if isinstance(dependant.call, Guard) else set()
    return found.union(*map(guards_in, dependant.dependencies))


def routes_of(routers):
    return [
        Route(
            getattr(route, "operation_id", None) or route.name,
            method,
            route.path,
            frozenset(guards_in(route.dependant)),
        )
        for router in routers
        for route in router.routes
        for method in getattr(route, "methods", ["WEBSOCKET"])
    ]


ROUTES = routes_of(ROUTERS)


def fault_in_declaration(route):
    if route.name not in NEEDS:
        return "ROUTES_BY_NEED does not say what it needs"
    declared = [Need(guard.right.value, guard.tokens, guard.operator) for guard in route.guards]
    if declared != list(filter(None, [NEEDS[route.name]])):
        return f"it declares {declared or 'no right'}, and should need {NEEDS[route.name]}"
    return None


@dataclass(frozen=True)
class Holder:
    """Someone who calls, and what is true of their key."""

    key: str | None
    tenant: str | None = None
    rights: frozenset = frozenset()
    session_id: str | None = None
    is_operator: bool = False


def expected(holder, route, session_id):
    """The outcome of a call that names things of the tenant `home`."""
    need = NEEDS[route.name]
    if need is None:
        return "allowed"
    if holder.tenant is None:
        return "401 unauthorized"
    sees_session = holder.tenant == "home" and holder.session_id in (None, session_id)
    if "session_id" in route.parameters and not sees_session:
        return "404 session_not_found"
    if (
        need.right not in holder.rights
        or (holder.session_id and not need.tokens)
        or (need.operator and not holder.is_operator)
        # The token is another key's.
        or (route.name == "revoke_token" and "write" not in holder.rights)
    ):
        return "403 forbidden"
    if "key_id" in route.parameters and holder.tenant != "home" and not holder.is_operator:
        return "404 key_not_found"
    if "credential_name" in route.parameters and holder.tenant != "home":
        return "404 credential_not_found"
    if "snapshot_id" in route.parameters and holder.tenant != "home":
        return "404 snapshot_not_found"
    return "allowed"


class World:
    """Two tenants, `home` and `away`, and a real thing of `home` for every parameter of a path."""

    def __init__(self, server, stack):
        self.server = server
        self.anyone = stack.enter_context(httpx.Client(base_url=server.url, timeout=60, trust_env=False))
        for name in ("home", "away"):
            self.post(server.http, "/v1/tenants", name=name, quota=QUOTA)
        self.manager = stack.enter_context(server.client(self.key("home", "owner")["key"]))
        self.stranger = stack.enter_context(server.client(self.key("away", "owner")["key"]))
        self.props = stack.enter_context(Props(server, self.manager))
        self.box = self.props.box
        self.neighbour = server.session(self.manager)
        self.strangers_box = server.session(self.stranger)
        owner, agent = RIGHTS_OF_ROLE["owner"], RIGHTS_OF_ROLE["agent"]
        self.holders = {
            "no key": Holder(None),
            "a wrong key": Holder("tbk_wrong"),
            "a revoked key": Holder(self.revoked_key()),
            "another tenant's owner": Holder(self.key("away", "owner")["key"], "away", owner),
            "the operator": Holder(API_KEY, "default", owner, is_operator=True),
            "a token": Holder(self.token(self.box)["key"], "home", agent, self.box.id),
            "a raw token": Holder(
                self.token(self.box, raw=True)["key"], "home", agent | {"raw"}, self.box.id
            ),
            "another session's token": Holder(
                self.token(self.neighbour, raw=True)["key"], "home", agent | {"raw"}, self.neighbour.id
            ),
        }
        for role, rights in RIGHTS_OF_ROLE.items():
            self.holders[role] = Holder(self.key("home", role)["key"], "home", rights)
        for right in ("shell", "raw", "approve", "manage"):
            key = self.key("home", "viewer", extra_rights=[right])["key"]
            self.holders[f"a viewer with {right}"] = Holder(key, "home", {"read", right})

    def post(self, http, url, /, **body):
        return http.post(url, json=body).raise_for_status().json()

    def key(self, tenant, role, **more):
        return self.post(self.server.http, "/v1/keys", tenant=tenant, role=role, **more)

    def token(self, box, **more):
        return self.post(box.http, f"{box.url}/tokens", **more)

    def revoked_key(self):
        key = self.key("home", "owner")
        self.manager.delete(f"/v1/keys/{key['id']}").raise_for_status()
        return key["key"]

    def things(self, route):
        return self.props.make(route.parameters)

    def call(self, key, route, things):
        """The status and, of a refusal, the body. A stream is left as soon as it has begun."""
        path, headers = route.path.format(**things), {"Authorization": f"Bearer {key}"} if key else {}
        if route.method == "WEBSOCKET":
            try:
                with self.props.websocket(path, headers):
                    return 200, None
            except InvalidStatus as refusal:
                return refusal.response.status_code, json.loads(refusal.response.body)
        request = REQUESTS.get(route.name, dict)()
        with self.anyone.stream(route.method, path, headers=headers, **request) as response:
            if route.name == "create_session" and response.is_success:
                self.anyone.delete(f"{path}/{json.loads(response.read())['id']}", headers=headers)
            return response.status_code, None if response.is_success else json.loads(response.read())

    def outcomes(self, route):
        """What each holder got, and what each should have got."""
        got, wanted, things = {}, {}, None
        for name, holder in self.holders.items():
            wanted[name] = expected(holder, route, self.box.id)
            things = things or self.things(route)
            is_spare_needed = route.name == "delete_session" and wanted[name] == "allowed"
            spare = {"session_id": self.server.session(self.manager).id} if is_spare_needed else {}
            if route.name == "delete_events" and wanted[name] == "allowed":
                (deleted := self.server.session(self.manager)).delete()
                spare = {"session_id": deleted.id}
            if route.name in ("fork_session", "create_snapshot") and wanted[name] == "allowed":
                spare = {"session_id": self.props.small_box.id}
            status, problem = self.call(holder.key, route, things | spare)
            got[name] = f"{status} {problem['code']}" if problem else "allowed"
            if problem is None and route.method != "GET":
                things = None
        return got, wanted


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    need_backend("docker")
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path_factory.mktemp("rights"), "docker", custom_tools=CUSTOM_TOOLS)
        yield World(stack.enter_context(server), stack)


def named(name):
    return next(route for route in ROUTES if route.name == name)


def test_the_route_table_is_all_that_the_application_serves():
    documented = {
        (method.upper(), path) for path, item in create_app().openapi()["paths"].items() for method in item
    }
    served = {(route.method, route.path) for route in ROUTES if route.method != "WEBSOCKET"}
    assert served == documented | {("POST", "/mcp"), ("DELETE", "/mcp")}
    assert sorted(route.name for route in ROUTES) == sorted(NEEDS)


def test_only_the_probes_and_the_documentation_need_no_key():
    assert sorted(PUBLIC_PATHS) == ["/console", "/docs", "/healthz", "/openapi.json", "/readyz"]
    assert not [route.path for route in ROUTES if route.path.startswith(PUBLIC_PREFIXES)]


def test_every_route_declares_the_right_that_it_should_need():
    assert {route.name: fault for route in ROUTES if (fault := fault_in_declaration(route))} == {}


def test_a_route_with_no_right_or_the_wrong_one_is_found_out():
    router = session_router("faulty")

    @router.get("/new", operation_id="new")
    async def unlisted(_: Reader): ...

    @router.get("/usage", operation_id="get_usage")
    async def unguarded(): ...

    @router.post("/exec", operation_id="exec_command")
    async def too_weak(_: SessionWriter): ...

    @router.post("/stop", operation_id="stop_session")
    async def open_to_tokens(_: Annotated[object, Depends(InSession(Right.WRITE, tokens=True))]): ...

    @router.websocket("/terminal")
    async def use_terminal(): ...

    @router.post("/start", operation_id="start_session")
    async def sound(_: SessionWriter): ...

    *faults, of_the_sound_one = map(fault_in_declaration, routes_of([router]))
    assert len(faults) == 5
    assert all(faults)
    assert of_the_sound_one is None


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.name)
@pytest.mark.e2e
def test_a_route_serves_exactly_those_who_have_its_right(world, route):
    got, wanted = world.outcomes(route)
    assert got == wanted


@pytest.mark.e2e
def test_a_server_that_asks_too_little_for_a_route_is_found_out(world, monkeypatch):
    monkeypatch.setitem(NEEDS, "write", Need("shell", tokens=True))
    got, wanted = world.outcomes(named("write"))
    assert (got["admin"], wanted["admin"]) == ("allowed", "403 forbidden")


def as_if_missing(world, key, route, things, hidden):
    """The answers for a thing that exists and for one that doesn't, with their ids made alike."""
    answers = []
    for value in (things[hidden], things[hidden][:-8] + "0" * 8):
        status, problem = world.call(key, route, things | {hidden: value})
        assert status == 404, problem
        answers.append(json.dumps(problem | {"request_id": None}).replace(value, "ID"))
    return answers


@pytest.mark.parametrize("holder", ["another tenant's owner", "another session's token"])
@pytest.mark.e2e
def test_a_session_that_is_not_yours_looks_like_a_missing_one_on_every_route(world, holder):
    for route in (route for route in ROUTES if "session_id" in route.parameters):
        things = world.things(route)
        hidden, missing = as_if_missing(world, world.holders[holder].key, route, things, "session_id")
        assert hidden == missing, route.name


@pytest.mark.parametrize(
    "route",
    [route for route in ROUTES if set(route.parameters) - {"session_id", "name", "orphan_id"}],
    ids=lambda route: route.name,
)
@pytest.mark.e2e
def test_another_tenants_thing_looks_like_a_missing_one_from_your_own_session(world, route):
    things = world.things(route) | {"session_id": world.strangers_box.id}
    key = world.holders["another tenant's owner"].key
    hidden, missing = as_if_missing(world, key, route, things, route.parameters[-1])
    assert hidden == missing


@pytest.mark.e2e
def test_the_journal_of_a_deleted_session_stays_its_tenants_own(world):
    box = world.server.session(world.manager)
    box.delete()
    key = world.holders["another tenant's owner"].key
    for route in map(named, ["list_events", "export_events", "verify_events", "list_session_approvals"]):
        assert world.call(world.holders["viewer"].key, route, {"session_id": box.id}) == (200, None)
        hidden, missing = as_if_missing(world, key, route, {"session_id": box.id}, "session_id")
        assert hidden == missing


@pytest.mark.parametrize("path", ["/v1/sessions", "/v1/keys", "/v1/approvals", "/v1/usage"])
@pytest.mark.e2e
def test_a_list_holds_nothing_of_another_tenant(world, path):
    world.props.pending_approval()
    assert world.box.id in world.manager.get(path).text
    seen = world.stranger.get(path).raise_for_status().text
    assert world.box.id not in seen
    assert '"home"' not in seen


@pytest.mark.e2e
def test_naming_another_tenant_is_like_naming_none_that_exists(world):
    def answers(tenant):
        responses = [
            world.stranger.get("/v1/keys", params={"tenant": tenant}),
            world.stranger.get("/v1/usage", params={"tenant": tenant}),
            world.stranger.post("/v1/keys", json={"tenant": tenant, "role": "viewer"}),
        ]
        return [(it.status_code, it.json()["detail"].replace(tenant, "NAME")) for it in responses]

    assert answers("home") == answers("nobody") == [(404, "There is no tenant NAME.")] * 3


@pytest.mark.e2e
def test_a_batch_gives_no_right_that_its_caller_lacks(world):
    calls = [
        {"tool": "ls"},
        {"tool": "write", "arguments": {"path": "batched", "content": ""}},
        {"tool": "bash", "arguments": {"command": "touch batched"}},
    ]
    for key in (world.holders["viewer"].key, world.token(world.box, tools=["ls"])["key"]):
        with world.server.client(key) as http:
            results = world.post(http, f"{world.box.url}/batch", calls=calls, stop_on_error=False)["results"]
        assert [result["ok"] for result in results] == [True, False, False]
    assert world.box.request("GET", "/files/stat", params={"path": "batched"}).status_code == 404
