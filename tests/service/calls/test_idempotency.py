import base64
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.parts import eventually
from tests.support.tenants import journal, refusal

GATED = "echo x >> n; until [ -e go ]; do sleep 0.02; done; echo done"


def keyed(box, path, body=None, key="k", method="POST", **options):
    return box.request(method, path, json=body, headers={"Idempotency-Key": key}, **options)


def started(box):
    eventually(lambda: box.call("read", path="n").ok)


def test_a_repeat_during_or_after_a_call_whose_reply_was_cut_gets_the_first_result(box):
    body = {"command": GATED}
    with pytest.raises(httpx.ReadTimeout):
        keyed(box, "/tools/bash", body, timeout=1)
    started(box)
    with ThreadPoolExecutor() as pool:
        during = [pool.submit(keyed, box, "/tools/bash", body) for _ in range(3)]
        assert refusal(keyed(box, "/tools/bash", {"command": "other"})) == (422, "idempotency_key_reused")
        box.put("go", b"")
        answers = {call.result().text for call in during}
    after = keyed(box, "/tools/bash", body | {"background": False})
    assert (answers, after.json()["output"], box.get("n")) == ({after.text}, "done\n", b"x\n")
    assert refusal(keyed(box, "/tools/read", {"path": "n"})) == (422, "idempotency_key_reused")


def test_racing_creations_with_one_key_make_one_session(local_server):
    run = uuid.uuid4().hex

    def create(labels):
        return local_server.http.post(
            "/v1/sessions", json={"labels": labels}, headers={"Idempotency-Key": run}
        )

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(create, [{"run": run, "a": "1"}, {"a": "1", "run": run}] * 3))
    (session,) = local_server.http.get("/v1/sessions", params={"label": f"run={run}"}).json()["items"]
    assert {(answer.status_code, answer.json()["id"]) for answer in answers} == {(201, session["id"])}
    assert refusal(create({})) == (422, "idempotency_key_reused")
    local_server.http.delete(f"/v1/sessions/{session['id']}")


def test_raw_operations_and_batches_run_once(quick_box):
    append = {"tool": "bash", "arguments": {"command": "echo batch >> n"}}
    for key, (path, body) in enumerate(
        [
            (
                "/exec",
                {"command": "tee -a n; date +%N >&2", "stdin_base64": base64.b64encode(b"exec\n").decode()},
            ),
            ("/batch", {"calls": [append, append]}),
            ("/files/move", {"source": "n", "destination": "moved"}),
            ("/processes", {"argv": ["sleep", "300"]}),
        ]
    ):
        first, second = (keyed(quick_box, path, body, str(key)) for _ in range(2))
        assert (first.is_success, first.json()) == (True, second.json())
    assert quick_box.get("moved") == b"exec\nbatch\nbatch\n"
    assert refusal(keyed(quick_box, "/batch", {"calls": [append]}, "1")) == (422, "idempotency_key_reused")


def test_a_late_repeat_of_an_upload_does_not_undo_what_came_after(quick_box):
    def upload(content):
        return keyed(quick_box, "/files", method="PUT", params={"path": "f"}, content=content)

    first = upload(b"a" * 5_000_000)
    quick_box.put("f", b"later")
    assert (upload(b"a" * 5_000_000).json(), quick_box.get("f")) == (first.json(), b"later")
    assert refusal(upload(b"b" * 5_000_000)) == (422, "idempotency_key_reused")


def test_output_too_large_to_keep_is_given_once_and_never_made_again(quick_box):
    body = {"command": "echo x >> n; head -c 9M /dev/zero"}
    assert len(base64.b64decode(keyed(quick_box, "/exec", body).json()["stdout_base64"])) == 9 << 20
    assert refusal(keyed(quick_box, "/exec", body)) == (409, "result_not_kept")
    assert quick_box.get("n") == b"x\n"


@pytest.mark.parametrize("path", ["/tools/bash", "/exec"])
def test_a_command_runs_on_through_a_kill_and_a_repeat_collects_it(own_server, path):
    server = own_server("docker")
    box = server.session()
    with ThreadPoolExecutor() as pool:
        cut = pool.submit(keyed, box, path, {"command": f"echo early; {GATED}"})
        started(box)
        server.stop(signal.SIGKILL)
        assert isinstance(cut.exception(), httpx.TransportError)
    server.start()
    box.put("go", b"")
    answer = keyed(box, path, {"command": f"echo early; {GATED}"}).json()
    assert (answer.get("output") or base64.b64decode(answer["stdout_base64"]).decode()) == "early\ndone\n"
    assert box.get("n") == b"x\n"
    assert (
        len([event for event in journal(box, "call.finished") if event["tool"] in ("bash", "exec.run")]) == 1
    )


def test_a_call_whose_sandbox_died_says_that_its_outcome_is_unknown_and_is_not_run_again(own_server):
    server = own_server("local")
    box = server.session()
    with ThreadPoolExecutor() as pool:
        pool.submit(keyed, box, "/tools/bash", {"command": GATED})
        started(box)
        server.stop(signal.SIGKILL)
    server.start()
    first, second = (keyed(box, "/tools/bash", {"command": GATED}).json() for _ in range(2))
    assert (first["error"]["code"], "can't tell" in first["output"], second) == (
        "outcome_unknown",
        True,
        first,
    )
    assert box.get("n") == b"x\n"


def test_a_repeated_batch_does_not_run_what_the_first_skipped(quick_box):
    slow, failing = (
        {"tool": "bash", "arguments": {"command": "sleep 1"}},
        {"tool": "read", "arguments": {"path": "n"}},
    )
    append = {"tool": "bash", "arguments": {"command": "echo >> n"}}
    body = {"mode": "parallel", "stop_on_error": True, "calls": [slow] * 31 + [failing] + [append] * 4}
    first = keyed(quick_box, "/batch", body).json()
    assert keyed(quick_box, "/batch", body).json() == first
    ran = sum(result["ok"] for result in first["results"][32:])
    assert quick_box.sh("touch n; wc -l < n") == f"{ran}\n"
