"""What is said when bubblewrap can't make a sandbox."""

import os
import sys

import pytest

from toolbay.backends import bubblewrap
from toolbay.backends.errors import BackendUnavailable
from toolbay.cli.doctor import machine
from toolbay.schemas.settings.root import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux")


@pytest.fixture
def restriction(tmp_path, monkeypatch):
    """The file of AppArmor's setting, on a machine whose bwrap fails as it does on Ubuntu 24.04."""
    for name in ("bwrap", "rg"):
        (tmp_path / name).write_text(
            "#!/bin/sh\necho bwrap: setting up uid map: Permission denied >&2; exit 1"
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(bubblewrap, "_APPARMOR_RESTRICTION", tmp_path / "restriction")
    return tmp_path / "restriction"


def test_apparmors_restriction_is_named_with_a_profile_for_this_bwrap(restriction, tmp_path):
    restriction.write_text("1\n")
    with pytest.raises(BackendUnavailable, match=r"uid map.*AppArmor restricts.*apparmor_parser"):
        bubblewrap.probe()

    finding = next(machine.check(Settings(backend="local", data_dir=tmp_path), None))
    assert (finding.status, "AppArmor restricts" in finding.detail) == ("fail", True)
    assert f"profile bwrap {tmp_path}/bwrap flags=(unconfined) {{ userns, }}" in finding.fix


@pytest.mark.parametrize("setting", [None, "0\n"])
def test_apparmor_is_not_blamed_where_it_restricts_nothing(restriction, setting):
    if setting:
        restriction.write_text(setting)
    with pytest.raises(BackendUnavailable, match=r"uid map.*kernel") as refusal:
        bubblewrap.probe()
    assert "AppArmor" not in str(refusal.value)
