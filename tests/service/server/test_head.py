from tests.support.parts import eventually


def test_head_answers_as_get_does_with_no_body(quick_box):
    quick_box.put("file", b"x" * 5_000_000)
    for url in (
        "/healthz",
        "/readyz",
        "/console",
        quick_box.url,
        f"{quick_box.url}/files?path=file",
        "/v1/none",
    ):
        head, get = quick_box.http.head(url), quick_box.http.get(url)
        assert (head.status_code, head.content) == (get.status_code, b"")
        assert head.headers["content-type"] == get.headers["content-type"]
    assert quick_box.request("HEAD", "/files?path=file").headers["content-length"] == "5000000"
    assert quick_box.request("HEAD", "/tools/read").status_code == 405


def test_head_of_an_endless_stream_leaves_nothing_open(quick_box):
    for _ in range(10):
        eventually(lambda: quick_box.request("HEAD", "/files/watch?path=.").status_code == 200)
