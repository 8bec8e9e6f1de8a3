import pytest

from tests.support.parts import need_backend
from tests.support.server import Server, free_port
from tests.support.tool_servers import ToolServers


def custom_tools(url):
    text, number = {"type": "string"}, {"type": "integer"}
    acting = {"properties": {"act": text, "text": text}, "required": ["act"]}
    remote = {
        "tenants": ["default"],
        "headers": {"Authorization": "Bearer operators-own-token"},
        "max_response_bytes": 65536,
        "input_schema": acting,
    }
    plain = remote | {"executor": "http", "url": f"{url}/plain"}
    mcp = remote | {"executor": "mcp", "url": f"{url}/mcp", "remote_name": "their_name"}
    nowhere = f"http://127.0.0.1:{free_port()}"
    tools = {
        "show": {
            "command": 'printf "%s|" "${ARG_TEXT-unset}" "$ARG_COUNT" "${ARG_THE_LIST-unset}"; cat',
            "risk": "read",
            "input_schema": {
                "properties": {
                    "text": text,
                    "count": number | {"default": 1, "minimum": 1},
                    "the-list": {"type": "array", "items": {"$ref": "#/$defs/word"}},
                },
                "$defs": {"word": text | {"pattern": "^(a+)+$"}},
            },
        },
        "run": {"command": 'eval "$ARG_SCRIPT"', "input_schema": {"properties": {"script": text}}},
        "dawdle": {"command": "echo begun; sleep 60", "timeout_ms": 500},
        "count": {"command": "wc -c", "variables": False, "input_schema": {"properties": {"text": text}}},
        "anything": {"command": "true", "risk": "write", "input_schema": {"additionalProperties": True}},
        "plain": plain,
        "plain_brief": plain | {"timeout_ms": 1000},
        "plain_roomy": plain | {"max_response_bytes": 2**20},
        "plain_away": plain | {"url": nowhere},
        "plain_for_all": plain | {"tenants": ["*"]},
        "mcp": mcp,
        "mcp_brief": mcp | {"timeout_ms": 2000},
        "mcp_away": mcp | {"url": nowhere},
        "mcp_locked": mcp | {"url": f"{url}/locked"},
        "mcp_missing": mcp | {"remote_name": "missing"},
        "add": remote
        | {
            "executor": "mcp",
            "url": f"{url}/mcp",
            "input_schema": {"properties": {"a": number, "b": number}},
        },
    }
    return {
        name: {"description": f"It is {name}.", "executor": "shell"} | tool for name, tool in tools.items()
    }


@pytest.fixture(scope="session")
def tool_servers():
    with ToolServers() as servers:
        yield servers


@pytest.fixture(scope="session")
def custom_server(tmp_path_factory, tool_servers):
    need_backend("docker")
    tools = custom_tools(tool_servers.url)
    with Server(tmp_path_factory.mktemp("custom"), "docker", custom_tools=tools) as server:
        yield server


@pytest.fixture(scope="session")
def custom_box(custom_server):
    """One session for the tests that leave nothing behind in it."""
    return custom_server.session(secrets={"PASSWORD": "sessions-own-secret"}, env={"ARG_TEXT": "stale"})
