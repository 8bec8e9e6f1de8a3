"""An agent that breaks the protocol ends its own session's calls, and disturbs nothing else."""

import functools
import itertools
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support import stand_in
from tests.support.parts import eventually, need_backend
from tests.support.server import API_KEY, Server

pytestmark = pytest.mark.e2e

AGENT_PATIENCE_S = 1.5
HANG_S = 40
SERIAL = itertools.count()
CLEAR_CODES = {"outcome_unknown", "sandbox_failed", "timeout"}


def of_response(response):
    """The status, the error's code and its text."""
    body = response.json()
    if error := body.get("error"):
        return response.status_code, error["code"], body["output"]
    return response.status_code, body.get("code"), body.get("detail")


def request(method, path, **options):
    return lambda box: of_response(box.request(method, path, timeout=HANG_S, **options))


def open_terminal(box):
    url = f"ws://{box.http.base_url.netloc.decode()}{box.url}/terminal"
    with pytest.raises(InvalidStatus) as refusal:
        connect(
            url, additional_headers={"Authorization": f"Bearer {API_KEY}"}, open_timeout=HANG_S, proxy=None
        )
    problem = json.loads(refusal.value.response.body)
    return refusal.value.response.status_code, problem["code"], problem["detail"]


CALLS = {
    "tool": request("POST", "/tools/bash", json={"command": "true", "timeout_ms": 100}),
    "raw": request("POST", "/exec", json={"argv": ["true"], "timeout_ms": 100}),
    "download": request("GET", "/files", params={"path": "kept"}),
    "terminal": open_terminal,
}


class Stage:
    """A server with one real session, whose other sessions' agents can be swapped."""

    def __init__(self, server):
        self.server = server
        self.neighbour = server.session()
        self.neighbour.sh("sleep 3600 > /dev/null 2>&1 & echo $! > sleeper")

    def swap_agent(self, workspace, fault):
        """Holds from the sandbox's next start. None is the real agent."""
        chosen = self.server.directory / f"{workspace.strip('/')}.fault"
        if fault:
            chosen.write_text(fault)
        else:
            chosen.unlink()

    def session_with(self, fault):
        """An agent that fails its greeting comes in only once the session exists."""
        workspace = f"/unsound{next(SERIAL)}"
        self.swap_agent(workspace, fault if fault in stand_in.CALL_FAULTS else "only_pongs")
        box = self.server.session(workspace=workspace)
        if fault in stand_in.GREETING_FAULTS:
            self.swap_agent(workspace, fault)
            box.request("POST", "/stop").raise_for_status()
        return box

    def beside_the_neighbour(self, works):
        """Runs them all at once. The neighbour must work throughout, with its processes alive."""
        logged = len(self.server.log())
        with ThreadPoolExecutor(len(works)) as pool:
            futures = [pool.submit(work) for work in works]
            is_last_round = False
            while not is_last_round:
                is_last_round = not wait(futures, 0.1).not_done
                result = self.neighbour.ok("bash", command="kill -0 $(cat sleeper) && echo alive")
                assert (result.output.strip(), result.warnings) == ("alive", [])
        assert "Traceback" not in self.server.log()[logged:]
        return [future.exception() or future.result() for future in futures]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    need_backend("local")
    directory = tmp_path_factory.mktemp("unsound")
    with Server(directory, "local", command=stand_in.COMMAND, agent_patience_s=AGENT_PATIENCE_S) as server:
        yield Stage(server)


def is_clear(answer, codes=CLEAR_CODES):
    if isinstance(answer, Exception):
        return False
    status, code, text = answer
    return status != 500 and code in codes and len(text.split()) > 3


@pytest.mark.parametrize("fault", [*stand_in.GREETING_FAULTS, *stand_in.CALL_FAULTS])
def test_an_unsound_agent_ends_its_own_calls_with_a_clear_error(stage, fault):
    # A session for each kind of call, or the first call's end would be the others' too.
    boxes = {kind: stage.session_with(fault) for kind in CALLS}
    works = [functools.partial(CALLS[kind], box) for kind, box in boxes.items()]

    answers = dict(zip(CALLS, stage.beside_the_neighbour(works), strict=True))

    assert {box.request("DELETE").status_code for box in boxes.values()} == {204}
    codes = CLEAR_CODES | {"internal_error"} if fault == "internal_error" else CLEAR_CODES | {"too_large"}
    assert {kind: answer for kind, answer in answers.items() if not is_clear(answer, codes)} == {}


def test_a_session_whose_agent_never_works_is_refused_and_leaves_nothing(stage):
    def create(fault):
        stage.swap_agent(f"/{fault}", fault)
        return of_response(stage.server.http.post("/v1/sessions", json={"workspace": f"/{fault}"}))

    answers = stage.beside_the_neighbour([functools.partial(create, it) for it in stand_in.GREETING_FAULTS])

    assert {answer[:2] for answer in answers} == {(503, "sandbox_failed")}
    listed = stage.server.http.get("/v1/sessions").json()["items"]
    assert [it for it in listed if it["workspace"].strip("/") in stand_in.GREETING_FAULTS] == []


def test_a_session_works_again_with_its_files_once_its_agent_is_sound(stage, open_box):
    box = open_box(stage.server, workspace="/recovering")
    box.put("kept", b"text")
    stage.swap_agent("/recovering", "garbage")
    box.request("POST", "/stop").raise_for_status()
    box.request("POST", "/start").raise_for_status()
    stage.swap_agent("/recovering", None)

    assert box.call("bash", command="true").code == "outcome_unknown"

    result = box.ok("bash", command="cat kept")
    assert result.output.startswith("text")
    assert box.request("GET", "/events/verify").json()["valid"]


def test_deleting_a_session_ends_the_calls_that_its_agent_sits_on(stage):
    box = stage.session_with("only_pongs")

    def delete():
        eventually(lambda: box.request("GET").json()["used"]["calls"] == len(CALLS))
        return box.request("DELETE").status_code

    *answers, status = stage.beside_the_neighbour(
        [*(functools.partial(it, box) for it in CALLS.values()), delete]
    )

    assert status == 204
    assert [answer for answer in answers if not is_clear(answer, CLEAR_CODES | {"session_not_found"})] == []
