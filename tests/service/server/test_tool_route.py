"""A tool call has one answer, however its body is sent."""

import pytest


def answer(box, path, body, headers, *, chunked):
    response = box.http.post(path, content=iter([body]) if chunked else body, headers=headers)
    varying = ("call_id", "duration_ms", "request_id")
    fields = {name: value for name, value in response.json().items() if name not in varying}
    return response.status_code, response.headers["content-type"], fields


@pytest.mark.parametrize(
    ("status", "session", "tool", "body", "headers"),
    [
        (200, None, "read", b'{"path": "f", "limit": "1"}', {}),
        (200, None, "read", '{"path": "f"}'.encode("utf-16"), {"Idempotency-Key": "k"}),
        (200, None, "read", b'{"path": "missing"}', {}),
        (422, None, "read", b'{"path": "f", "other": 1}', {}),
        (422, None, "read", b"null", {}),
        (422, None, "read", b"{", {}),
        (422, None, "read", b'{"path": "f"}', {"Idempotency-Key": "k" * 201}),
        (404, None, "reed", b"{}", {}),
        (404, "ses_0", "read", b'{"path": "f"}', {}),
        (404, "ses_0", "read", b"{}", {}),
        (401, None, "read", b'{"path": "f"}', {"Authorization": "Bearer wrong"}),
    ],
)
def test_both_ways_answer_alike(quick_box, status, session, tool, body, headers):
    quick_box.put("f", b"one\ntwo\n")
    request = quick_box, f"/v1/sessions/{session or quick_box.id}/tools/{tool}", body, headers
    short = answer(*request, chunked=False)
    assert short == answer(*request, chunked=True)
    assert short[0] == status
