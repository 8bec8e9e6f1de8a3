import contextlib
import json

import pytest

from tests.support.parts import eventually
from toolbay_agent.raw.watch import MAX_FEEDS


def events_of(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            event = json.loads(line.removeprefix("data: "))
            assert event["type"] == name
            yield name, event["path"]


@contextlib.contextmanager
def watching(box, **params):
    with box.http.stream("GET", f"{box.url}/files/watch", params=params, timeout=30) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = events_of(response)
        assert next(events)[0] == "ready"
        yield events


def test_a_feed_reports_changes_in_new_subdirectories(box):
    with watching(box, recursive=True, exclude=[".git"]) as events:
        box.sh("mkdir .git; mkdir -p a/b; touch a/b/f")
        assert [next(events) for _ in range(2)] == [
            ("created", "/workspace/a"),
            ("created", "/workspace/a/b"),
        ]
        assert ("created", "/workspace/a/b/f") in events
        box.sh("rm a/b/f")
        assert ("deleted", "/workspace/a/b/f") in events


def test_a_feed_ends_with_its_directory(quick_box):
    quick_box.sh("mkdir d")
    with watching(quick_box, path="d") as events:
        quick_box.sh("rmdir d")
        assert list(events) == [("deleted", "/workspace/d")]


def test_a_feed_ends_with_a_directory_that_is_still_in_use(quick_box):
    quick_box.sh("mkdir d; (cd d; touch ../in; exec sleep 60) & until [ -e in ]; do sleep 0.01; done")
    with watching(quick_box, path="d") as events:
        quick_box.sh("rmdir d; mkdir d")
        assert list(events) == [("deleted", "/workspace/d")]


def test_an_upload_shows_as_one_event_once_it_is_whole(quick_box):
    with watching(quick_box) as events:
        quick_box.put("f", b"x")
        quick_box.put("g", b"x")
        assert [next(events), next(events)] == [("created", "/workspace/f"), ("created", "/workspace/g")]


@pytest.mark.parametrize(
    ("path", "code"), [("missing", "not_found"), ("f", "not_a_directory"), ("closed", "permission_denied")]
)
def test_a_directory_that_cannot_be_watched_is_a_problem(quick_box, path, code):
    quick_box.sh("touch f; mkdir -m 000 closed")
    assert quick_box.request("GET", "/files/watch", params={"path": path}).json()["code"] == code


def test_feeds_are_limited_and_a_hang_up_frees_one(quick_box):
    def status():
        with quick_box.http.stream("GET", f"{quick_box.url}/files/watch") as response:
            return response.status_code

    with contextlib.ExitStack() as stack:
        for _ in range(MAX_FEEDS):
            stack.enter_context(watching(quick_box))
        assert status() == 429
    eventually(lambda: status() == 200)
