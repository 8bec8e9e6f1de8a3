import json
import re

import pytest

from tests.support.postgres import postgres, query
from tests.support.server import free_port
from toolbay.cli.doctor.postgres import check as check_postgres
from toolbay.cli.doctor.trial import isolation


@pytest.fixture
def doctor(spawn):
    def run(*arguments):
        process = spawn("doctor", "--json", *arguments)
        findings = json.loads(process.communicate()[0])
        assert all(finding["fix"] for finding in findings if finding["status"] != "ok")
        assert process.returncode == any(finding["status"] == "fail" for finding in findings)
        # Of several findings of one check, the first.
        return {finding["check"]: (finding["status"], finding["detail"]) for finding in reversed(findings)}

    return run


def failures(found):
    return {check for check, (status, _) in found.items() if status == "fail"}


def test_a_sound_docker_server_passes(doctor, docker_server, monkeypatch):
    monkeypatch.setenv("TOOLBAY_URL", docker_server.url)
    before = docker_server.http.get("/v1/sessions").json()
    found = doctor("--data-dir", docker_server.data_dir)
    assert {
        check: found[check][0] for check in ("engine", "image", "kit", "store", "session", "journal")
    } == dict.fromkeys(("engine", "image", "kit", "store", "session", "journal"), "ok")
    for promise in (
        "its own processes",
        "no network",
        "not root",
        "no capabilities",
        "2048 MiB",
        "512 processes",
    ):
        assert promise in found["isolation"][1]
    assert " ms" in found["speed"][1]
    assert docker_server.http.get("/v1/sessions").json() == before


def test_with_no_server_and_no_engine_it_tries_a_temporary_local_one(doctor, monkeypatch, tmp_path):
    monkeypatch.delenv("TOOLBAY_URL")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("TOOLBAY_PROT", "1")
    (tmp_path / "url").write_text(f"http://127.0.0.1:{free_port()}")
    (tmp_path / "toolbay.db").write_bytes(b"not a database" * 100)
    found = doctor("--data-dir", tmp_path)
    assert [found[check][0] for check in ("settings", "engine", "server", "session")] == [
        "warn",
        "warn",
        "warn",
        "ok",
    ]
    assert failures(found) == {"store"}


def test_a_wrong_key_and_a_full_disk_fail(doctor, monkeypatch):
    monkeypatch.setenv("TOOLBAY_API_KEY", "wrong")
    monkeypatch.setenv("TOOLBAY_DISK__MIN_FREE_MB", str(10**12))
    assert failures(doctor()) == {"session", "disk"}


def test_a_sandbox_that_shows_no_isolation_is_credited_with_none(session, bay):
    seen = {"first": "/sbin/init", "interfaces": "lo eth0", "Uid": "0", "CapEff": "01ff", "socket": "yes"}
    assert {finding.status for finding in isolation(seen, session.info, bay.ready())} == {"warn"}


def test_a_database_that_the_server_would_refuse_fails():
    url = postgres().new_database()
    query(url, "CREATE DATABASE doctor_latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    finding = check_postgres(re.sub(r"/test_\d+", "/doctor_latin", url))
    assert (finding.status, "UTF8" in finding.detail) == ("fail", True)


def test_postgresql_is_checked_and_its_password_is_not_shown():
    assert check_postgres(postgres().new_database()).status == "ok"
    for url in (f"postgresql://me:hidden@127.0.0.1:{free_port()}/none", "postgres:hidden"):
        finding = check_postgres(url)
        assert (finding.status, "hidden" in finding.detail) == ("fail", False)
