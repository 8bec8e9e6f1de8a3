import os

import httpx
import pytest

from toolbay.client import ConfigurationError, Toolbay
from toolbay.client.connection import proxy_for
from toolbay.client.discovery import DEFAULT_URL, find_key, find_url


@pytest.fixture(autouse=True)
def saved(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("TOOLBAY_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "toolbay").mkdir()
    return tmp_path / "toolbay"


def test_an_argument_wins_over_the_environment_and_that_over_the_saved_files(saved, monkeypatch):
    def found(url=None, key=None):
        return str(find_url(url)), find_key(key, find_url(url))

    assert found() == (DEFAULT_URL, None)
    (saved / "url").write_text("http://127.0.0.1:9000\n")
    (saved / "api_key").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    assert found() == ("http://127.0.0.1:9000", "saved")
    monkeypatch.setenv("TOOLBAY_URL", "https://example.com/toolbay/\r")
    monkeypatch.setenv("TOOLBAY_API_KEY", "set\n")
    assert found() == ("https://example.com/toolbay", "set")
    assert found("http://example.com", "given") == ("http://example.com", "given")


@pytest.mark.parametrize(
    ("url", "key"),
    [("http://localhost:1", "saved"), ("http://[::1]", "saved"), ("http://127.0.0.1.example.com", None)],
)
def test_the_saved_key_stays_on_this_machine(saved, url, key):
    (saved / "api_key").write_text("saved")
    assert find_key(None, httpx.URL(url)) == key


@pytest.mark.parametrize(
    "url", ["example.com:8750", "ftp://example.com", "http://", "http://a:b", "http://a:99999"]
)
def test_a_bad_url_names_its_variable(monkeypatch, url):
    monkeypatch.setenv("TOOLBAY_URL", url)
    with pytest.raises(ConfigurationError, match="TOOLBAY_URL"):
        Toolbay()


def test_a_missing_or_damaged_key_is_explained_and_not_shown(local_server):
    with Toolbay(local_server.url) as bay, pytest.raises(ConfigurationError, match="TOOLBAY_API_KEY"):
        bay.list_sessions()
    with pytest.raises(ConfigurationError) as caught:
        Toolbay(api_key="hidden\nvalue")
    assert "hidden" not in str(caught.value)


def test_the_environments_proxy_is_for_other_machines(monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.example.com:3128")
    monkeypatch.setenv("no_proxy", "near.example.com")
    hosts = ["far.example.com", "near.example.com:8750", "127.0.0.1"]
    assert [proxy_for(httpx.URL(f"http://{host}")) for host in hosts] == [
        "http://proxy.example.com:3128",
        None,
        None,
    ]
