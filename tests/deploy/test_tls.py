import os
import socket
import subprocess
import sys

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.deploy.programs import ROOT, run
from tests.support.parts import need_backend
from tests.support.server import Server

pytestmark = pytest.mark.e2e


class TlsServer(Server):
    def __init__(self, directory, trust, **settings):
        self.trust = trust
        super().__init__(directory, "local", **settings)

    def client(self, key):
        return httpx.Client(
            base_url=f"https://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {key}"},
            verify=self.trust,
            timeout=120,
            trust_env=False,
        )


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory, certificate):
    need_backend("local")
    files = {"tls_certificate": str(certificate.chain), "tls_key": str(certificate.key)}
    with TlsServer(tmp_path_factory.mktemp("tls"), certificate.trust, head_timeout_s=3, **files) as server:
        yield server


def test_a_session_works_over_https(tls_server, open_box):
    box = open_box(tls_server)
    content = os.urandom(3 * 1024 * 1024)
    box.put("blob", content)
    assert box.sh("wc -c < blob").strip() == str(len(content))
    assert box.get("blob") == content
    assert f"ready at https://127.0.0.1:{tls_server.port}" in tls_server.log()


def test_plain_http_gets_no_answer(tls_server):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{tls_server.port}/healthz", trust_env=False)
    assert tls_server.http.get("/healthz").status_code == 200


def test_handshake_that_never_ends_is_cut(tls_server):
    with socket.create_connection(("127.0.0.1", tls_server.port), timeout=45) as link:
        link.sendall(b"\x16\x03\x01\x02\x00")
        assert link.recv(1) == b""


def test_headers_over_the_limit_are_refused_over_https(tls_server):
    assert tls_server.http.get("/healthz", headers={"X": "a" * 1_000_000}).status_code == 431


def test_the_containers_health_check_passes_over_https(tls_server):
    run(sys.executable, ROOT / "scripts" / "healthcheck.py", env={"TOOLBAY_PORT": str(tls_server.port)})


def test_the_key_may_be_in_the_certificates_file(tmp_path, certificate):
    need_backend("local")
    both = tmp_path / "both.pem"
    both.write_bytes(certificate.key.read_bytes() + certificate.chain.read_bytes())
    with TlsServer(tmp_path, certificate.trust, tls_certificate=str(both)) as server:
        assert server.http.get("/v1/sessions").status_code == 200


@pytest.mark.parametrize("fault", ["absent", "not_pem", "no_key", "another_key", "key_with_passphrase"])
def test_a_bad_certificate_is_refused_in_one_line(fault, tmp_path, certificate):
    need_backend("local")
    chain, key = certificate.chain, tmp_path / "key.pem"
    if fault in ("absent", "not_pem"):
        chain, key = tmp_path / "chain.pem", certificate.key
        if fault == "not_pem":
            chain.write_text("not a certificate\n")
    elif fault == "another_key":
        trustme.CA().private_key_pem.write_to_path(key)
    elif fault == "key_with_passphrase":
        key.write_bytes(
            serialization.load_pem_private_key(certificate.key.read_bytes(), None).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.BestAvailableEncryption(b"passphrase"),
            )
        )
    flags = ["--tls-certificate", chain, *([] if fault == "no_key" else ["--tls-key", key])]

    done = subprocess.run(
        [sys.executable, "-m", "toolbay", "serve", "--port=0", "--backend=local", "--data-dir=data", *flags],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=120,
    )

    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.startswith("toolbay: ")
    assert "tls" in line.lower()
