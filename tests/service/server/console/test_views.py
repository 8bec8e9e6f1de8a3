"""The console as people use it. Every test also holds it to its content security policy and its origin."""

# ruff: noqa: F811

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.box import Box
from tests.support.browser import chromium, page  # noqa: F401
from tests.support.console import console  # noqa: F401
from tests.support.parts import eventually
from tests.support.proxy import Proxy
from tests.support.server import API_KEY
from tests.support.tenants import accounts_on, journal

MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
OVERFLOWS = """() => [...document.querySelectorAll("html, main, .scroller")]
  .some((box) => box.scrollWidth > box.clientWidth)"""
RULES = {
    "rules": [
        {"command": "touch *", "decision": "ask", "reason": "New files need a review."},
        {"command": "curl *", "decision": "deny", "reason": "Use the mirror."},
    ]
}


@pytest.fixture
def accounts(local_server):
    with accounts_on(local_server) as accounts:
        yield accounts


@pytest.fixture
def guarded(open_box, local_server, accounts):
    """A session with rules, as an agent with a key of its own uses it. Calls in the pool may be held."""
    box = open_box(local_server, policy=RULES | {"approval_timeout_s": 60})
    with ThreadPoolExecutor() as pool:
        yield Box(accounts.key("default", "agent", name="model"), box.session), pool


def test_signing_in_and_out(console, page, local_server, quick_box, accounts):
    console.visit(local_server.url, "/console")
    token = accounts.token(quick_box).http.key["key"]
    for key, reason in [
        ("wrong", "wrong, expired or revoked"),
        ("clé", "not a key"),
        (token, "session token"),
    ]:
        console.offer_key(key)
        expect(page.get_by_role("alert")).to_contain_text(reason)

    console.offer_key(f" {API_KEY} ")
    expect(page.get_by_role("row").filter(has_text=quick_box.id[-8:])).to_contain_text("running")
    page.reload()
    expect(console.link("Tenants")).to_be_visible()
    assert page.context.cookies() == []
    assert not [url for url in console.requests if API_KEY in url]

    console.button("Sign out").click()
    page.reload()
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_viewer_is_offered_only_what_it_may_do_until_it_is_revoked(
    console, page, local_server, quick_box, accounts
):
    viewer = accounts.key("default", "viewer").key
    console.sign_in(local_server.url, f"sessions/{quick_box.id}/files", viewer["key"])
    expect(page.get_by_text("takes the raw right")).to_be_visible()
    for absent in (console.link("Keys"), console.link("Tenants"), console.button("Delete")):
        expect(absent).to_have_count(0)

    local_server.http.delete(f"/v1/keys/{viewer['id']}").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("expired or was revoked")


def test_a_viewer_is_told_which_calls_are_withheld(console, page, local_server, guarded, accounts):
    agent, pool = guarded
    agent.sh("echo quokka")
    agent.call("bash", command="echo quokka; false")
    agent.call("bash", command="curl quokka")
    agent.ok("ls", path="/tmp")
    pool.submit(agent.call, "bash", command="touch quokka")
    console.sign_in(local_server.url, f"sessions/{agent.id}", accounts.key("default", "viewer").key["key"])
    expect(console.entry("Withheld from this key")).to_have_count(4)
    for text in ("command failed", "denied", "needs approval", "/tmp"):
        expect(console.entry(text)).to_have_count(1)
    for text in ("command failed", "needs approval"):
        console.entry(text).locator("summary").click()
        expect(console.entry(text)).to_contain_text("could have made itself")
    assert "quokka" not in page.content()
    agent.delete()


def test_calls_arrive_with_their_output_diffs_and_denials(console, page, local_server, guarded):
    agent, pool = guarded
    console.sign_in(local_server.url, f"sessions/{agent.id}")
    expect(page.get_by_text("No calls yet")).to_be_visible()

    slow = pool.submit(
        agent.call, "bash", command="until [ -e notes.txt ]; do sleep 0.05; done; expr 6 \\* 7; exit 3"
    )
    expect(console.entry("until").get_by_role("img", name="running")).to_be_visible()
    agent.ok("write", path="notes.txt", content="kept\n-- old\n")
    slow.result()
    expect(console.entry("until").locator("pre").last).to_contain_text("42")
    expect(console.entry("until").locator(".badge")).to_have_text("exit 3")

    agent.ok("edit", path="notes.txt", old_string="-- old", new_string="++ new")
    removed, added = (console.entry("Edited").locator(f".row.{kind}") for kind in ("removed", "added"))
    expect(removed).to_have_text("--- old")
    expect(added).to_have_text("+++ new")
    assert len({row.evaluate("row => getComputedStyle(row).color") for row in (removed, added)}) == 2

    agent.call("bash", command="curl example.com")
    expect(console.entry("curl").locator(".notice")).to_contain_text("Use the mirror.")

    page.get_by_role("searchbox").fill("Example.COM")
    expect(page.get_by_role("listitem")).to_have_count(1)
    expect(page.get_by_role("group", name="Resources")).to_contain_text(re.compile(r"Memory[\d.]+ MiB"))


def test_a_held_command_is_approved_and_another_refused(console, page, local_server, guarded):
    agent, pool = guarded
    console.sign_in(local_server.url, "approvals")
    held = pool.submit(agent.call, "bash", command="touch approved")
    card = page.get_by_role("article").filter(has_text="touch approved")
    expect(card).to_contain_text("New files need a review.")
    expect(page).to_have_title(re.compile(r"^\(\d+\) Approvals"))
    assert not held.done()
    card.get_by_role("button", name="Approve").click()
    expect(card.locator("footer")).to_contain_text("approved")
    assert held.result().ok

    card.get_by_role("link").click()
    held = pool.submit(agent.call, "bash", command="touch refused # \u202eharmless")
    entry = console.entry("touch refused")
    expect(entry.locator("pre")).to_have_text("touch refused # U+202Eharmless")
    entry.get_by_label("Note").fill("Not today.")
    entry.get_by_role("button", name="Refuse").click()
    assert held.result().code == "denied"
    assert "Not today." in held.result().output
    expect(entry.locator(".outcome")).to_contain_text("refused")
    assert agent.sh("ls").split() == ["approved"]


@pytest.mark.parametrize("role", ["owner", "admin"])
def test_a_checkpoint_is_taken_compared_and_restored(console, page, local_server, quick_box, accounts, role):
    quick_box.sh("echo good >app.py; echo .env >.gitignore")
    console.sign_in(
        local_server.url, f"sessions/{quick_box.id}/checkpoints", accounts.key("default", role).key["key"]
    )
    expect(page.get_by_text("No checkpoints yet")).to_be_visible()
    console.button("Take one").click()
    page.get_by_label("Label").fill("tests-pass")
    console.confirm("Take")
    saved = page.get_by_role("button", name="tests-pass")
    expect(saved).to_be_visible()

    quick_box.sh("echo bad > app.py; echo junk > stray; echo KEY=1 >.env")
    saved.click()
    expect(page.locator(".row.added")).to_have_text(["+bad", "+junk"])
    expect(page.get_by_text("are not shown: .env (added)")).to_be_visible()
    console.button("Show ignored files").click()
    expect(page.locator(".row.added")).to_have_text(["+KEY=1", "+bad", "+junk"])
    console.button("Restore").click()
    console.confirm("Restore")
    expect(page.get_by_text("To take that back")).to_be_visible()
    expect(page.get_by_text("Not restored: .env (added).")).to_be_visible()
    assert quick_box.sh("ls; cat app.py").split() == ["app.py", "good"]


def test_markup_stays_text(console, page, local_server, open_box):
    box = open_box(local_server, labels={"name": MARKUP})
    box.put(f"{MARKUP}/{MARKUP}.html", f"{MARKUP}<script>alert(2)</script>".encode())
    box.sh("cat */*")
    box.put("a\nb", b"")
    box.request("POST", "/checkpoints", json={"label": MARKUP}).raise_for_status()

    def shows_it(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main img, main script, #injected")).to_have_count(0)

    console.sign_in(local_server.url)
    row = page.get_by_role("row").filter(has_text=box.id[-8:])
    shows_it(row)
    row.get_by_role("link").click()
    shows_it(page.get_by_role("heading", level=1))
    shows_it(console.entry("cat */*").locator("pre"))
    console.link("Files").click()
    expect(page.locator("button.item")).to_contain_text("aU+000Ab")
    page.locator("a.item").click()
    shows_it(page.get_by_role("navigation", name="Path"))
    shows_it(page.locator("button.item"))
    page.locator("button.item").click()
    shows_it(page.locator(".rows"))
    console.link("Checkpoints").click()
    shows_it(page.locator(".item.tall"))
    console.link("Terminal").click()
    terminal = console.open_terminal()
    page.keyboard.type("cat */*\n")
    shows_it(terminal)


def test_the_browser_refuses_markup_and_inline_script(console, page, local_server):
    console.visit(local_server.url, "/console")
    for attempt in ("document.body.innerHTML = '<b>'", "document.createElement('script').text = '1'"):
        assert "Trusted" in page.evaluate(f"() => {{ try {{ {attempt} }} catch (e) {{ return e.message }} }}")
    eventually(lambda: page.evaluate("1") and len(console.violations) == 2)
    console.violations.clear()


def test_files_are_read_as_people_save_them_and_a_stopped_session_is_left_asleep(
    console, page, local_server, quick_box
):
    texts = {f"{name}.txt": "café\r\nend\r\n".encode(name) for name in ("utf-8-sig", "utf-16", "latin-1")}
    for name, content in (texts | {"data.bin": bytes(range(256))}).items():
        quick_box.put(name, content)
    quick_box.request("POST", "/stop").raise_for_status()
    console.sign_in(local_server.url, f"sessions/{quick_box.id}/files")
    expect(page.get_by_text("This session is stopped")).to_be_visible()
    assert quick_box.request("GET").json()["state"] == "stopped"

    console.button("Start").last.click()
    for name in texts:
        page.get_by_role("button", name=name).click()
        expect(page.locator(".line")).to_have_text(["café", "end"])
    page.get_by_role("button", name="data.bin").click()
    expect(page.get_by_text("Not shown")).to_be_visible()
    with page.expect_download() as download:
        console.button("Download").click()
    assert download.value.path().read_bytes() == bytes(range(256))


def test_the_timeline_catches_up_after_an_outage_and_outlives_its_session(
    console, page, local_server, quick_box
):
    with Proxy(local_server.port) as proxy:
        quick_box.sh("echo before")
        console.sign_in(f"http://127.0.0.1:{proxy.port}", f"sessions/{quick_box.id}")
        expect(console.entry("echo before")).to_be_visible()
        proxy.down()
        expect(page.get_by_text("The server can't be reached. Trying again")).to_be_visible()
        quick_box.sh("echo meanwhile")
        proxy.up()
        expect(page.locator(".call .subject")).to_have_text(["echo before", "echo meanwhile"])
        expect(page.get_by_text("Trying again")).to_be_hidden()

        quick_box.delete()
        expect(page.get_by_text("ended", exact=True)).to_be_visible()
        page.reload()
        expect(console.entry("Session deleted")).to_be_visible()


def test_a_long_journal_is_held_a_stretch_at_a_time(console, page, local_server, quick_box):
    def glob(numbers):
        calls = [{"tool": "glob", "arguments": {"pattern": f"n{number}"}} for number in numbers]
        quick_box.request("POST", "/batch", json={"calls": calls}).raise_for_status()

    console.sign_in(local_server.url, f"sessions/{quick_box.id}")
    expect(page.get_by_text("No calls yet")).to_be_visible()
    for start in range(0, 450, 90):
        glob(range(start, start + 90))
    subjects = page.locator(".call .subject")
    expect(subjects.last).to_have_text("n449")
    expect(subjects.last).to_be_in_viewport()
    assert subjects.all_inner_texts() == [f"n{number}" for number in range(50, 450)]

    page.get_by_role("link", name="Earlier").click()
    expect(subjects).to_have_text([f"n{number}" for number in range(50)])
    page.get_by_role("link", name="Back to live").click()
    expect(subjects.last).to_have_text("n449")
    expect(subjects).to_have_count(200)


def test_the_operator_manages_tenants_keys_and_quotas(console, page, docker_server):
    console.sign_in(docker_server.url, "tenants")
    console.button("New tenant").click()
    page.get_by_label("Name", exact=True).fill("default")
    console.confirm("Create")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("default")
    page.get_by_label("Name", exact=True).fill("from-console")
    console.confirm("Create")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("searchbox").fill("from-console")
    expect(page.get_by_role("row").last).to_contain_text("from-console")
    console.button("Edit quota").click()
    page.get_by_label("Sessions", exact=True).last.fill("7")
    console.confirm("Save")
    page.get_by_role("link", name="from-console").click()
    expect(page.locator(".stat").first).to_have_text("Sessions0of 7")

    console.link("Keys").click()
    console.button("New key").click()
    page.get_by_label("Name", exact=True).fill("made here")
    page.get_by_role("combobox", name="Tenant").select_option("from-console")
    page.get_by_label("Decide on held calls").check()
    console.confirm("Create")
    with docker_server.client(page.locator(".secret code").inner_text()) as made:
        me = made.get("/v1/me").json()
        assert (me["tenant"], set(me["rights"])) == ("from-console", {"read", "write", "shell", "approve"})
        console.confirm("Done")
        page.get_by_role("row").filter(has_text="made here").get_by_role("button", name="Revoke").click()
        console.confirm("Revoke")
        expect(page.get_by_text("The key is revoked")).to_be_visible()
        assert made.get("/v1/me").status_code == 401

    console.link("Tenants").click()
    page.get_by_role("searchbox").fill("from-console")
    console.button("Delete from-console").click()
    console.confirm("Delete")
    expect(page.get_by_text("No tenant matches")).to_be_visible()


def test_a_session_is_reached_by_keyboard_and_fits_a_phone(console, page, local_server, quick_box):
    quick_box.sh(f"echo {'wide' * 100}")
    page.set_viewport_size({"width": 360, "height": 700})
    console.sign_in(local_server.url, "usage")
    page.keyboard.type("gs")
    expect(page.get_by_role("table", name="Sessions")).to_be_visible()
    page.keyboard.type(f"/{quick_box.id}")
    page.keyboard.press("Tab")
    page.keyboard.type("j\n")
    expect(console.entry("widewide")).to_be_visible()
    assert not page.evaluate(OVERFLOWS)
    page.keyboard.type("5")
    expect(page.get_by_text(quick_box.id)).to_be_visible()
    assert not page.evaluate(OVERFLOWS)
    assert [event["tool"] for event in journal(quick_box, "call.started")] == ["bash"]


def test_the_theme_follows_the_system_until_one_is_chosen(console, page, local_server):
    def is_dark():
        return (
            int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 64
        )

    console.sign_in(local_server.url)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    console.button("Theme: system").click()
    page.reload()
    assert not is_dark()


def test_the_reference_renders_and_makes_a_request(console, page, local_server):
    console.visit(local_server.url, "/docs#/health/health")
    expect(page.get_by_text("OAS 3.1")).to_be_visible()
    expect(page.get_by_text("Create a session", exact=True)).to_be_visible()
    page.get_by_text("Try it out").click()
    page.get_by_text("Execute", exact=True).click()
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
