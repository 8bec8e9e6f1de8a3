"""A call that its caller gives up is stopped, unless the caller has a key to resume it by."""

import asyncio
import os
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.parts import eventually
from tests.support.server import API_KEY
from toolbay.client import AsyncToolbay, ConnectionFailed, Toolbay

LONG = "echo $$ > pid.new; mv pid.new pid; until [ -e go ]; do sleep 0.05; done; touch f"
PROGRAMS = {
    "sync": "Toolbay().get_session(sys.argv[1]).bash(sys.argv[2])",
    "async": "async def main(): await (await AsyncToolbay().get_session(sys.argv[1])).bash(sys.argv[2])\n"
    "asyncio.run(main())",
    "cli": "from toolbay.cli.main import app; app(['call', sys.argv[1], 'bash', 'command=' + sys.argv[2]])",
}
# The tests may have been started with SIGINT ignored.
PRELUDE = """
import asyncio, signal, sys
from toolbay import AsyncToolbay, Toolbay
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def outcomes(session):
    """The error codes of the `bash` calls that have ended."""
    ended = (it for it in session.list_events() if it.tool == "bash" and it.type != "call.started")
    return [event.data["error"] and event.data["error"]["code"] for event in ended]


def assert_cancelled(session):
    assert outcomes(session) == ["cancelled"]
    assert not session.bash("touch go; kill -0 $(cat pid)").ok
    assert not session.read("f").ok


@pytest.mark.parametrize("program", PROGRAMS)
def test_ctrl_c_cancels_the_call(local_server, session, program):
    env = os.environ | {"TOOLBAY_URL": local_server.url, "TOOLBAY_API_KEY": API_KEY}
    command = [sys.executable, "-c", PRELUDE + PROGRAMS[program], session.id, LONG]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: session.read("pid").ok)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert_cancelled(session)


@pytest.mark.anyio
async def test_cancelling_a_task_cancels_the_call(local_server, session):
    async with AsyncToolbay(local_server.url, API_KEY) as bay:
        task = asyncio.create_task((await bay.get_session(session.id)).bash(LONG))
        await asyncio.to_thread(eventually, lambda: session.read("pid").ok)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert_cancelled(session)


@pytest.mark.anyio
async def test_a_read_that_is_given_up_ends_with_its_connection(local_server):
    policy = {"rules": [{"tools": ["read"], "decision": "ask"}]}
    with Toolbay(local_server.url, API_KEY) as bay, bay.session(policy=policy) as session:

        def decisions():
            return [it.data["state"] for it in session.list_events() if it.type == "approval.decided"]

        async with AsyncToolbay(local_server.url, API_KEY) as other:
            task = asyncio.create_task((await other.get_session(session.id)).read("f"))
            await asyncio.to_thread(eventually, session.list_approvals)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(eventually, decisions) == ["withdrawn"]


def test_a_timeout_cancels_the_call(session):
    with pytest.raises(ConnectionFailed, match="did not answer"):
        session.with_options(timeout_s=2).bash(LONG)
    assert_cancelled(session)


def test_a_call_under_the_callers_own_key_runs_on_until_it_is_resumed_or_cancelled(session):
    for key in ("resumed", "cancelled"):
        with pytest.raises(ConnectionFailed, match="did not answer"):
            session.with_options(timeout_s=0.5).bash(LONG, idempotency_key=key)
    session.cancel_call("cancelled")
    session.write("go", "")
    assert session.bash(LONG, idempotency_key="resumed").ok
    assert session.bash(LONG, idempotency_key="cancelled").error.code == "cancelled"


def test_ctrl_c_during_a_creation_leaves_no_session(local_server, bay):
    statuses = []

    def interrupt_once(response):
        statuses.append(response.status_code)
        if len(statuses) == 1:
            raise KeyboardInterrupt

    http = httpx.Client(event_hooks={"response": [interrupt_once]}, trust_env=False)
    with http, pytest.raises(KeyboardInterrupt):
        Toolbay(local_server.url, API_KEY, http=http).session(labels={"test": "interrupted"})

    assert (statuses[0], bay.list_sessions(label=["test=interrupted"])) == (201, [])
