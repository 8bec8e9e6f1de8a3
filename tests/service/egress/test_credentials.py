"""Credentials, used by real programs that never get the secret."""

import json
import subprocess

import pytest
import trustme

from tests.support.box import Box
from tests.support.outside import LOGIN, TOKEN, Site
from tests.support.parts import eventually
from tests.support.previews import Preview
from tests.support.tenants import journal, refusal

pytestmark = pytest.mark.e2e

CURL = "curl -sS --max-time 60 --path-as-is"
GIT = "git -c user.name=A -c user.email=a@example.com"
SPELLINGS = (TOKEN, LOGIN.split()[1])


@pytest.fixture
def using(open_box, store):
    """A session with a new credential for a site, and that credential."""

    def open_(server, site, **body):
        credential = store(server.http, site, **body)
        return open_box(server, network={"credentials": [credential["name"]]}), credential

    return open_


def test_git_clones_and_pushes_with_a_token_that_is_nowhere_to_be_found(server, tls_site, using):
    for name in ("app.git", "other.git"):
        subprocess.run(["git", "init", "-q", "--bare", tls_site.repositories / name], check=True)
    box, credential = using(server, tls_site, username="bot", paths=["/git/app.git"])
    url = f"{tls_site.url}/git/app.git"

    box.sh(f"git clone -q {url} a && cd a && head -c 2000000 /dev/urandom > f")
    box.sh(f"git add f && {GIT} commit -qm one && git push -q origin HEAD && cd ..")
    box.sh(f"git clone -q ${credential['variable']}/git/app.git b && cmp a/f b/f")

    log = subprocess.check_output(
        ["git", "-C", tls_site.repositories / "app.git", "log", "--all", "--format=%s"]
    )
    assert (log, box.sh("git -C a config remote.origin.url").strip()) == (b"one\n", url)
    refused = box.call("bash", command=f"git clone -q {credential['url']}/git/other.git")
    assert (refused.ok, "does not grant /git/other.git/info/refs" in refused.output) == (False, True)

    files = "find /workspace /home /tmp /dev/shm /.toolbay/state -type f ! -name dump -exec cat {} +"
    box.call("bash", command=f"{{ env; cat /proc/[0-9]*/environ; {files}; }} > dump")
    places = {
        "sandbox": box.get("dump"),
        "journal": box.request("GET", "/events/export").content,
        "api": server.http.get("/v1/credentials").content + box.request("GET").content,
        "log": server.log().encode(),
        "database": b"".join(path.read_bytes() for path in server.data_dir.glob("*.db*")),
    }
    assert all(credential["name"].encode() in places[name] for name in ("journal", "api", "database"))
    assert credential["variable"].encode() in places["sandbox"]
    assert [name for name, data in places.items() if any(text.encode() in data for text in SPELLINGS)] == []


def test_a_grant_to_fetch_is_none_to_push(local_server, tls_site, using):
    subprocess.run(["git", "init", "-q", "--bare", tls_site.repositories / "app.git"], check=True)
    paths = ["/git/app.git/info/refs", "/git/app.git/git-upload-pack"]
    box, _ = using(local_server, tls_site, username="bot", paths=paths)
    box.sh(f"git clone -q {tls_site.url}/git/app.git && cd app && {GIT} commit -q --allow-empty -m one")
    result = box.call("bash", command="git push origin HEAD")
    assert (result.ok, "does not grant /git/app.git/git-receive-pack" in result.output) == (False, True)


def test_git_finds_the_credential_however_a_repository_is_named_and_beside_the_users_own_settings(
    local_server, open_box, site, store, allowing
):
    paths = ["/acme/app", "/owner", "/o'='b/app", "/read/only/info/refs", "/one.git/git-upload-pack"]
    credential = store(local_server.http, site, paths=paths)
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Own"}
    network = {"credentials": [credential["name"]]}
    box = open_box(local_server, env=env, network=network | allowing(site))

    def used_for(*repositories):
        urls = box.sh("; ".join(f'git ls-remote --get-url "{site.url}{each}"' for each in repositories))
        return [url.startswith(credential["url"]) for url in urls.split()]

    assert used_for("/acme/app", "/owner/any.git", "/o'='b/app", "/read/only", "/one.git") == [True] * 5
    assert used_for("/acme/other", "/owner-labs/any.git") == [False] * 2
    assert box.sh("git config user.name").strip() == "Own"
    box.request("PATCH", json={"network": network}).raise_for_status()
    assert "does not grant /acme/other" in box.call("bash", command=f"git clone {site.url}/acme/other").output


def test_commands_start_with_the_longest_grants(local_server, open_box, site, store):
    paths = [f"/acme/{number:0500}.git" for number in range(32)]
    names = [store(local_server.http, site, paths=[f"/{n}{it}" for it in paths])["name"] for n in range(5)]
    box = open_box(local_server, network={"credentials": names})
    assert box.sh(f"git ls-remote --get-url {site.url}/0{paths[0]}").startswith("http://127.0.0.1:")


def test_pip_installs_from_a_private_index(local_server, tls_site, using):
    box, credential = using(local_server, tls_site, username="bot", methods=["GET"])
    pip = "python3 -m pip install -q --no-cache-dir --disable-pip-version-check --target lib greeting"
    assert "installed" in box.sh(f"{pip} -i {credential['url']}/private && python3 lib/greeting.py")


def test_nothing_outside_the_grant_reaches_the_origin(local_server, site, using):
    box, credential = using(local_server, site, paths=["/api/*"], methods=["GET"])
    url = credential["url"]
    for request in (
        *(f"{url}/apis", f"{url}/api/../admin", f"{url}/api/%2e%2e/admin", f"{url}/api/..%2fadmin"),
        *(
            f"-X DELETE {url}/api/a",
            f"-X TRACE {url}/api/a",
            f"{url}/api/a?_method=delete",
            f"--head {url}/api",
        ),
    ):
        assert f"The credential {credential['name']} " in box.sh(f"{CURL} {request}"), request
    assert "is no proxy" in box.sh(f"{CURL} -x {url} {site.url}/api/a")
    assert site.seen == []

    headers = "-H 'Host: example.com' -H 'Authorization: mine' -H 'X-HTTP-Method-Override: DELETE'"
    box.sh(
        f"{CURL} {headers} -H 'X_Original_URL: /admin' -H 'Connection: authorization' '{url}/api/a%2Fb?q=..'"
    )
    (seen,) = site.seen
    assert (seen.target, seen.headers["host"]) == ("/api/a%2Fb?q=..", site.authority)
    assert seen.headers["authorization"] == f"Bearer {TOKEN}"
    assert not {"x-http-method-override", "x_original_url"} & seen.headers.keys()


def test_a_redirect_is_the_clients_to_follow_and_takes_no_secret_along(local_server, site, using, allowing):
    box, credential = using(local_server, site, paths=["/redirect", "/hello"])
    redirect = f"{CURL} -L {credential['url']}/redirect?to="
    with Site() as other:
        network = allowing(other) | {"credentials": [credential["name"]]}
        box.request("PATCH", json={"network": network}).raise_for_status()
        assert box.sh(f"{redirect}{other.url}/hello").strip() == "hello"
    assert ["authorization" in seen.headers for seen in other.seen] == [False]
    assert box.sh(f"{redirect}{site.url}/hello --noproxy ''").strip() == "hello"
    assert f"link: <{credential['url']}/hello>; rel=" in box.sh(f"{redirect}{site.url}/hello -i")
    assert "does not grant /admin" in box.sh(f"{redirect}/admin")
    assert "/admin" not in [seen.target for seen in site.seen]


@pytest.mark.parametrize("login", [{"username": "bot"}, {"header": "X-Api-Key"}])
def test_an_origin_that_echoes_the_secret_does_not_give_it_away(local_server, site, using, login):
    box, credential = using(local_server, site, **login)
    for coding in ("identity", "gzip"):
        output = box.sh(f"{CURL} -i --compressed {credential['url']}/echo?coding={coding}")
        assert json.loads(output.splitlines()[-1])[credential["header"]].endswith("*" * len(TOKEN))
        assert not any(text in output for text in (*SPELLINGS, "another-login"))
    assert "can't be checked for the secret" in box.sh(f"{CURL} {credential['url']}/echo?coding=br")
    assert {seen.headers[credential["header"].lower()] for seen in site.seen} <= {TOKEN, LOGIN}


def test_the_secret_goes_to_no_untrusted_or_private_origin(local_server, using):
    with Site(trustme.CA()) as impostor, Site(host="127.0.0.1") as private:
        for site, reason in ((impostor, "certificate is not trusted"), (private, "a loopback address")):
            box, credential = using(local_server, site)
            assert (reason in box.sh(f"{CURL} {credential['url']}"), site.seen) == (True, [])


def test_a_new_secret_and_a_deletion_hold_at_once(local_server, site, using):
    box, credential = using(local_server, site)
    path, url = f"/v1/credentials/{credential['name']}", credential["url"]
    local_server.http.patch(path, json={"secret": "\ufeffa-new-secret\r\n"}).raise_for_status()
    id_ = box.ok("bash", command=f"{CURL} -N {url}/stream", background=True).data["process_id"]
    assert box.ok("process", action="poll", id=id_, wait_for_pattern="first").data["wait_result"] == "pattern"
    assert site.seen[0].headers["authorization"] == "Bearer a-new-secret"

    local_server.http.delete(path).raise_for_status()

    assert (
        "no longer has the credential" in box.ok("process", action="poll", id=id_, wait_for_exit=True).output
    )
    eventually(lambda: site.hung_up)
    assert journal(box, "network.closed")[0]["data"]["credential"] == credential["name"]
    assert not box.call("bash", command=f"{CURL} -f {url} || printenv {credential['variable']}").ok


def test_a_session_uses_only_the_credentials_that_it_names(local_server, site, using, store):
    other = store(local_server.http, site)
    box, credential = using(local_server, site)
    network = {"mode": "public", "credentials": [credential["name"]]}
    box.request("PATCH", json={"network": network}).raise_for_status()
    assert not box.call("bash", command=f"{CURL} -f {other['url']}").ok
    assert (box.sh(f"{CURL} {site.url}").strip(), "authorization" in site.seen[0].headers) == ("hello", False)


def test_a_credential_is_its_tenants_alone_and_goes_with_it(accounts, docker_server, site, store):
    quota = {"egress_hosts": [site.authority]}
    (name, owner), (_, stranger) = accounts.tenant(quota=quota), accounts.tenant(quota=quota)
    store(owner, site, name="a-b")
    body = {"name": "a_b", "origin": site.url, "secret": TOKEN}
    assert refusal(owner.post("/v1/credentials", json=body)) == (409, "credential_exists")
    elsewhere = body | {"origin": "https://example.com"}
    assert refusal(stranger.post("/v1/credentials", json=elsewhere)) == (403, "not_allowed")
    response = stranger.post("/v1/sessions", json={"network": {"credentials": ["a-b"]}})
    assert refusal(response) == (404, "credential_not_found")

    docker_server.http.delete(f"/v1/tenants/{name}").raise_for_status()
    docker_server.http.post("/v1/tenants", json={"name": name}).raise_for_status()

    assert accounts.key(name, "owner").get("/v1/credentials").json()["items"] == []


@pytest.mark.parametrize(
    "fault",
    [
        {"origin": "example.com"},
        {"origin": "https://example.com/acme"},
        {"origin": f"https://bot:{TOKEN}@example.com"},
        {"secret": f"{TOKEN}\r\nX-More: 1"},
        {"secret": f"Bearer {TOKEN}"},
        {"header": "Host"},
        {"paths": ["/a/../b"]},
        {"paths": ["/a/*/b"]},
        {"methods": ["TRACE"]},
    ],
)
def test_a_bad_credential_is_refused_by_field_with_no_secret_repeated(local_server, fault):
    body = {"name": "bad", "origin": "https://example.com", "secret": TOKEN} | fault
    response = local_server.http.post("/v1/credentials", json=body)
    assert refusal(response) == (422, "invalid_request")
    assert (next(iter(fault)) in response.json()["detail"], TOKEN in response.text) == (True, False)


def test_a_preview_does_not_lead_to_a_credential(local_server, site, using):
    box, credential = using(local_server, site)
    visit = Preview(box, int(credential["url"].rpartition(":")[2])).get("/")
    assert (visit.status_code, site.seen) == (502, [])


def test_a_fork_has_the_credentials_that_still_exist_and_no_saved_url(local_server, open_box, site, store):
    credential, deleted = (store(local_server.http, site) for _ in range(2))
    box = open_box(local_server, network={"credentials": [credential["name"], deleted["name"]]})
    local_server.http.delete(f"/v1/credentials/{deleted['name']}").raise_for_status()
    box.request("PATCH", json={"network": box.session["network"]}).raise_for_status()
    box.sh(f"export COPY=${credential['variable']}/path")
    fork = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
    try:
        assert fork.sh(f'{CURL} ${credential["variable"]}; echo "[$COPY]"').split() == ["hello", "[]"]
    finally:
        fork.delete()
