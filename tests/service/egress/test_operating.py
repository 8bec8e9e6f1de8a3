"""The operator's settings, and what outlasts a restart."""

import signal

from tests.support.outside import HOST, TOKEN, OperatorsProxy, Site
from tests.support.parts import eventually
from tests.support.tenants import journal, refusal

CURL = "curl -sS --max-time 60"


def test_the_network_outlasts_a_restart_of_the_service_and_of_the_sandbox(
    own_server, egress_settings, tls_site, allowing, store
):
    server = own_server("docker", **egress_settings)
    credential = store(server.http, tls_site)
    box = server.session(network={"mode": "allowlist"})
    network = allowing(tls_site) | {"credentials": [credential["name"]]}
    box.request("PATCH", json={"network": network}).raise_for_status()
    loop = f"for i in $(seq 600); do {CURL} {tls_site.url}/background; sleep 0.2; done"
    box.ok("bash", command=loop, background=True)

    def check():
        assert box.sh(f"{CURL} {tls_site.url} {credential['url']}/with").startswith("hello\nhello\n")
        assert [seen.headers["authorization"] for seen in tls_site.seen if seen.target == "/with"] == [
            f"Bearer {TOKEN}"
        ]
        tls_site.seen.clear()

    server.stop(signal.SIGKILL)
    tls_site.seen.clear()
    server.start()
    # With no call made.
    eventually(lambda: len(tls_site.seen) > 1)
    check()
    box.request("POST", "/stop").raise_for_status()
    check()
    assert "Traceback" not in server.log()


def test_an_upstream_proxy_is_given_the_checked_address(own_server, egress_settings, authority, site, store):
    with Site(authority, host="127.0.0.1") as named, OperatorsProxy("me:p@ss", {}) as proxy:
        proxy.routes[named.authority] = named
        server = own_server(
            "local",
            **egress_settings | {"egress_allow_private": ["127.0.0.0/30"]},
            egress_proxy=f"http://me:p%40ss@{proxy.authority}",
            egress_no_proxy=[site.authority],
            egress_hosts=["localhost:*", f"{HOST}:*"],
        )
        url = f"https://localhost:{named.server_port}"
        credential = store(server.http, named, origin=url)
        network = {
            "mode": "allowlist",
            "allow": ["localhost:*", f"{HOST}:*"],
            "credentials": [credential["name"]],
        }
        box = server.session(network=network)

        assert box.sh(f"{CURL} {url} {credential['url']} {site.url}").split() == ["hello"] * 3

        assert [(seen.method, seen.target) for seen in proxy.seen] == [("CONNECT", named.authority)] * 2
        assert not any("proxy-authorization" in seen.headers for seen in named.seen + site.seen)
        declined = box.call("bash", command=f"{CURL} https://{proxy.authority}").output
        assert "through the operator's proxy: it answered 403" in declined
        assert refusal(box.request("PATCH", json={"network": {"mode": "public"}})) == (403, "not_allowed")


def test_an_upstream_proxy_that_resolves_is_given_names_and_idle_connections_end(own_server, site):
    with OperatorsProxy("me:pass", {"site.invalid:80": site}) as proxy:
        server = own_server(
            "local",
            egress_proxy=f"me:pass@{proxy.authority}",
            egress_proxy_resolves=True,
            egress_idle_timeout_s=2,
        )
        box = server.session(network={"mode": "public"})

        assert box.sh(f"{CURL} http://site.invalid/a").strip() == "from the proxy"
        assert "a loopback address" in box.sh(f"{CURL} {site.url}")
        idle = box.call("bash", command=f"{CURL} -N --proxytunnel http://site.invalid/stream")

        assert (idle.ok, idle.output[:5], "ended for being idle" in idle.output) == (False, "first", True)
        assert [seen.target for seen in proxy.seen] == ["http://site.invalid/a", "site.invalid:80"]
        assert [event["data"]["address"] for event in journal(box, "network.closed")] == [None, None]
