"""Whose connections a request goes over, and who closes them."""

import httpx
import pytest

from tests.support.server import API_KEY
from toolbay.client import AsyncToolbay, Toolbay


def test_the_callers_own_client_keeps_its_settings_and_stays_open(local_server, session):
    sent = []
    options = {"headers": {"X-Team": "red"}, "cookies": {"route": "a"}}
    with httpx.Client(**options, event_hooks={"request": [sent.append]}, trust_env=False) as http:
        with Toolbay(local_server.url, API_KEY, http=http) as bay:
            assert bay.list_sessions(label=["no=such"]) == []
        assert not http.is_closed

    [request] = sent
    assert (request.headers["X-Team"], request.headers["Cookie"]) == ("red", "route=a")
    assert request.url.params["label"] == "no=such"


def test_closing_a_copy_closes_nothing_and_a_closed_client_sends_nothing(bay, session):
    with Toolbay(bay.url, API_KEY) as other:
        other.with_options(retries=1).close()
        same = other.get_session(session.id)
    with pytest.raises(RuntimeError, match="closed"):
        same.write("f", "")
    assert not session.read("f").ok


@pytest.mark.anyio
async def test_a_closed_async_client_sends_nothing(local_server, session):
    async with AsyncToolbay(local_server.url, API_KEY) as bay:
        same = await bay.get_session(session.id)
    with pytest.raises(RuntimeError, match="closed"):
        await same.ls()
