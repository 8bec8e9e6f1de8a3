import os
import re
import subprocess
import sys

from tests.support import ROOT
from tests.support.box import Box
from tests.support.server import API_KEY

EXAMPLE = ROOT / "examples" / "best_of_n.py"


def test_only_the_fork_whose_tests_pass_is_kept(local_server):
    def sessions():
        return {item["id"]: item for item in local_server.http.get("/v1/sessions").json()["items"]}

    before = sessions()
    env = os.environ | {"TOOLBAY_URL": local_server.url, "TOOLBAY_API_KEY": API_KEY}

    done = subprocess.run([sys.executable, EXAMPLE], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert dict(re.findall(r"^([a-z ]+): (OK|FAILED)", done.stdout, re.MULTILINE)) == {
        "original": "FAILED",
        "lower middle": "FAILED",
        "both middles": "OK",
        "mean of all": "FAILED",
    }
    [kept] = [Box(local_server.http, item) for id_, item in sessions().items() if id_ not in before]
    assert f"Kept {kept.id}" in done.stdout
    assert kept.session["labels"] == {"fix": "both middles"}
    assert "Ran 2 tests" in kept.sh("python3 -m unittest")
    kept.delete()
