import os

import pytest

from toolbay.core.errors import StartupError
from toolbay.schemas.settings.root import load_settings, unknown_variables


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TOOLBAY_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def config(tmp_path):
    return tmp_path / "toolbay.toml"


def test_flags_win_over_variables_and_variables_over_the_file(config, monkeypatch):
    config.write_text('host = "a"\nport = 1\nallow_bridge = true\n[limits]\npids = 64\nmemory_mb = 128')
    monkeypatch.setenv("TOOLBAY_HOST", "b")
    monkeypatch.setenv("TOOLBAY_PORT", "2")
    monkeypatch.setenv("TOOLBAY_LIMITS__PIDS", "99")
    settings = load_settings(config, {"port": 3})
    assert (settings.allow_bridge, settings.host, settings.port) == (True, "b", 3)
    assert (settings.limits.memory_mb, settings.limits.pids) == (128, 99)


def test_the_limits_of_tools_are_settings(monkeypatch):
    monkeypatch.setenv("TOOLBAY_POLICY__MAX_OUTPUT_LINES", "7")
    monkeypatch.setenv("TOOLBAY_POLICY__ROOTS", '["/srv"]')
    policy = load_settings(None, {}).policy
    assert (policy.max_output_lines, policy.roots) == (7, ["/srv"])


def test_an_empty_variable_is_unset(monkeypatch):
    monkeypatch.setenv("TOOLBAY_API_KEY", "")
    assert load_settings(None, {}).api_key is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_on_windows(config, encoding):
    config.write_bytes('# café\r\n[policy]\r\nroots = ["/café"]\r\n'.encode(encoding))
    assert load_settings(config, {}).policy.roots == ["/café"]


def test_a_file_in_a_legacy_encoding_is_not_guessed_at(config):
    config.write_bytes('[policy]\nblocked_paths = ["/秘密"]\n'.encode("gbk"))
    with pytest.raises(StartupError, match=r"not valid UTF-8 at byte 28\. Save it as UTF-8"):
        load_settings(config, {})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("prot = 1", r"prot is not a setting \(did you mean port\?\)"),
        ("[limits]\nmemory = 1", "limits.memory is not a setting"),
        ("port = 70000", "port: .*65535"),
        ("port = ", "not valid TOML.*"),
        ('tls_certificate = "missing.pem"', "tls_certificate: .*file"),
        ('api_key = "two words"', "api_key: a key is"),
    ],
)
def test_a_mistake_is_named_in_one_line(config, text, complaint):
    config.write_text(text)
    with pytest.raises(StartupError, match=complaint) as caught:
        load_settings(config, {})
    assert "\n" not in str(caught.value)


def test_a_mistyped_variable_is_pointed_out(monkeypatch):
    monkeypatch.setenv("TOOLBAY_ALOW_BRIDGE", "1")
    monkeypatch.setenv("TOOLBAY_URL", "http://example.com")
    assert list(unknown_variables()) == ["TOOLBAY_ALOW_BRIDGE is not a setting (did you mean allow_bridge?)."]
