"""The service behind nginx, configured as docs/deploy.md says."""

import contextlib
import json
import os
import re
import subprocess
import tarfile

import httpx
import pytest
import websockets.sync.client
from playwright.sync_api import expect

from tests.deploy.programs import ROOT, find_program
from tests.support.browser import PATIENCE_MS, chromium  # noqa: F401
from tests.support.console import watched
from tests.support.parts import eventually, need_backend
from tests.support.server import API_KEY, Server, free_port

pytestmark = pytest.mark.e2e

PREFIX = "/toolbay"


def documented_site(replacements):
    [site] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs" / "deploy.md").read_text(), re.DOTALL)
    for documented, actual in replacements.items():
        assert site.count(documented) == 1
        site = site.replace(documented, str(actual))
    return site


@contextlib.contextmanager
def nginx(directory, site):
    temporary = " ".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {temporary}\n{site}}}"
    )
    with subprocess.Popen([find_program("nginx"), "-p", f"{directory}/", "-c", "nginx.conf"]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def behind(tmp_path_factory):
    need_backend("local")
    with Server(tmp_path_factory.mktemp("behind"), "local", root_path=PREFIX) as server:
        yield server


@pytest.fixture(scope="module")
def front(tmp_path_factory, behind, certificate):
    """A client of the proxy."""
    port = free_port()
    site = documented_site(
        {
            "127.0.0.1:8750": f"127.0.0.1:{behind.port}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/example.com/fullchain.pem": certificate.chain,
            "/etc/ssl/example.com/privkey.pem": certificate.key,
        }
    )
    client = httpx.Client(
        base_url=f"https://127.0.0.1:{port}{PREFIX}",
        headers={"Authorization": f"Bearer {API_KEY}"},
        transport=httpx.HTTPTransport(verify=certificate.trust, local_address="127.0.0.7"),
        timeout=120,
        trust_env=False,
    )
    with nginx(tmp_path_factory.mktemp("nginx"), site) as process, client:

        def answers():
            assert process.poll() is None, "nginx ended"
            with contextlib.suppress(httpx.TransportError):
                return client.get("/readyz").raise_for_status()

        eventually(answers)
        yield client


@pytest.fixture
def box(open_box, behind, front):
    return open_box(behind, http=front)


def test_tools_work(box):
    box.ok("write", path="a.txt", content="through the proxy\n")
    assert box.sh("cat a.txt").strip() == "through the proxy"


def test_a_key_is_still_needed(front):
    response = front.get("/v1/sessions", headers={"Authorization": ""})
    assert (response.status_code, response.json()["code"]) == (401, "unauthorized")


def test_a_large_file_goes_in_and_comes_out_whole(box):
    pieces = [os.urandom(1024 * 1024) for _ in range(40)]
    box.put("a dir/100% +1.bin", iter(pieces))
    assert box.get("a dir/100% +1.bin") == b"".join(pieces)


def test_an_upload_arrives_while_it_is_being_sent(box):
    def member(name, size):
        header = tarfile.TarInfo(name)
        header.size = size
        return header.tobuf() + bytes(size)

    def archive():
        yield member("first", 512) + member("filler", 4 * 1024 * 1024)
        eventually(lambda: box.call("bash", command="test -f first").ok)
        yield member("last", 512) + bytes(1024)

    box.request("PUT", "/archive", content=archive()).raise_for_status()
    assert box.get("last") == bytes(512)


def test_events_arrive_as_they_happen(box):
    with box.http.stream("GET", f"{box.url}/files/watch", timeout=30) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: ready"
        box.sh("touch seen")
        assert any("seen" in line for line in lines)


def test_a_terminal_works(box, certificate):
    url = box.http.build_request("GET", f"{box.url}/terminal").url.copy_with(scheme="wss")
    headers = {"Authorization": f"Bearer {API_KEY}"}
    with websockets.sync.client.connect(
        str(url), ssl=certificate.trust, additional_headers=headers, proxy=None
    ) as terminal:
        terminal.send(b"echo $((6000 * 7))x; exit\n")
        assert b"42000x" in b"".join(frame for frame in terminal if isinstance(frame, bytes))


def test_the_console_works_under_the_prefix(chromium, front, box):  # noqa: F811
    with chromium.new_context(ignore_https_errors=True) as context, watched(context.new_page()) as console:
        context.set_default_timeout(PATIENCE_MS)
        console.sign_in(str(front.base_url), f"sessions/{box.id}")
        box.sh("expr 6 + 36")
        expect(console.entry("expr").locator("pre")).to_have_text("42")
        console.link("Terminal").click()
        terminal = console.open_terminal()
        console.page.keyboard.type("echo $((6000 * 7))\n")
        expect(terminal).to_contain_text("42000")
        console.visit(console.url, "/docs")
        expect(console.page.get_by_text("OAS 3.1")).to_be_visible()


def test_docs_and_the_openapi_document_point_at_the_prefix(front):
    anonymous = {"Authorization": ""}
    assert f"'{PREFIX}/openapi.json'" in front.get("/docs", headers=anonymous).text
    document = front.get("/openapi.json", headers=anonymous).json()
    assert [server["url"] for server in document["servers"]] == [PREFIX]
    assert "/v1/sessions" in document["paths"]


def test_the_log_has_the_callers_address_whatever_the_caller_claims(front, behind):
    front.get("/v1/sessions", headers={"X-Request-Id": "find-me", "X-Forwarded-For": "127.0.0.9"})
    [line] = eventually(lambda: [line for line in behind.log().splitlines() if "find-me" in line])
    assert json.loads(line)["client"] == "127.0.0.7"
