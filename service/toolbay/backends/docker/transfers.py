"""Pulls and builds, as requests for `Engine.transfer`.

The SDK's own methods fail if a credential helper does, and on an answer that is not chunked.
"""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

import docker
import docker.auth
from docker.utils.build import mkbuildcontext
from docker.utils.json_stream import json_stream

from toolbay.backends.docker.engine import Json


def pull(api: docker.APIClient, repository: str, version: str, login: Json | None) -> Iterator[Json]:
    headers = {"X-Registry-Auth": docker.auth.encode_header(login or {})}
    return _events(api, "/images/create", params={"fromImage": repository, "tag": version}, headers=headers)


def build(api: Any, dockerfile: bytes, name: str, arguments: Mapping[str, str]) -> Iterator[Json]:
    """Build on a base that the engine has. No login is sent; the proxies of Docker's config.json apply."""
    arguments = api._proxy_configs.get_environment() | dict(arguments)
    params = {"t": name, "buildargs": json.dumps(arguments), "rm": "true", "forcerm": "true"}
    with mkbuildcontext(io.BytesIO(dockerfile)) as context:
        yield from _events(
            api, "/build", params=params, data=context.read(), headers={"Content-Type": "application/x-tar"}
        )


def _events(api: Any, path: str, **request: Any) -> Iterator[Json]:
    with api.post(api._url(path), stream=True, timeout=None, **request) as response:
        api._raise_for_status(response)
        yield from cast(Iterator[Json], json_stream(response.iter_content(None)))
