# ruff: noqa: F811
from playwright.sync_api import expect

from tests.support.browser import chromium, page  # noqa: F401
from tests.support.previews import Preview, start_app


def test_a_page_with_a_websocket_works_until_it_is_revoked(page, shared_app):
    preview = Preview(shared_app("docker"))
    page.goto(preview.url)
    expect(page.get_by_role("status")).to_have_text("open chat")
    page.get_by_label("Message").fill("héllo")
    page.get_by_role("button").click()
    expect(page.get_by_role("listitem")).to_have_text(["welcome", "héllo"])
    preview.revoke()
    expect(page.get_by_role("status")).to_have_text("closed 1008")
    page.reload()
    expect(page.get_by_role("heading")).to_have_text("The preview was revoked")


def test_a_page_works_in_a_frame_of_another_site(page, quick_preview, local_server):
    page.goto(f"{local_server.url}/healthz")
    page.set_content(f'<iframe src="{quick_preview.url}"></iframe>')
    expect(page.frame_locator("iframe").get_by_role("status")).to_have_text("open chat")


def test_previews_share_nothing_with_each_other_or_the_api(page, app, local_server):
    first, second = Preview(app), Preview(app)
    page.goto(f"{first.url}/reply?Set-Cookie=a=1;Domain=localhost")
    page.evaluate("document.cookie = 'b=2; domain=localhost'; localStorage.c = 3")
    assert page.evaluate("document.cookie") == "a=1"
    api = f"http://localhost:{local_server.port}/healthz"
    for url in (f"{second.url}/echo", api):
        assert page.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", url) == "refused"
    for url in (second.url, api):
        page.goto(url)
        assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]


def test_a_link_that_is_opened_early_waits_for_the_app(page, app):
    page.goto(Preview(app, 3002).url)
    expect(page.get_by_role("heading")).to_have_text("Nothing is listening")
    start_app(app, 3002)
    expect(page.get_by_role("status")).to_have_text("open chat")
